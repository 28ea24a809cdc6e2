//go:build wasip1

// Wasm is the policy package as a WebAssembly module, for the Worker handler in sdk/typescript.
//
// The host writes JSON at the address that input returns, calls load or decide, and reads the JSON
// reply, whose length they return, at the address that output returns.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/textproto"
	"unsafe"

	"github.com/postern-sh/postern/policy"
	"github.com/postern-sh/postern/policy/dialect"
)

// A module's state is its globals: there is no caller to hold it.
var (
	in, out  []byte
	policies = map[uint32]*policy.Policy{} // by slot; the host reuses slots, and so bounds their number
)

func main() {}

//go:wasmexport input
func input(size uint32) unsafe.Pointer {
	in = make([]byte, size)
	return unsafe.Pointer(unsafe.SliceData(in))
}

//go:wasmexport output
func output() unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(out)) }

// call reads the input into a T, and leaves what f returns as the output.
func call[T any](f func(T) any) uint32 {
	var argument T
	if err := json.Unmarshal(in, &argument); err != nil {
		panic(err) // the host is wrong, and a trap refuses the request
	}
	out, _ = json.Marshal(f(argument)) // replies hold only strings and booleans
	return uint32(len(out))
}

type source struct{ Policy, Config string }

type loaded struct {
	Error string   `json:"error,omitempty"`
	Hint  string   `json:"hint,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

// load compiles a policy into a slot. One that fails leaves the slot as it was.
//
//go:wasmexport load
func load(slot uint32) uint32 {
	return call(func(s source) any {
		config, configErr := dialect.ParseConfig("config", []byte(s.Config))
		spec, specErr := dialect.Parse("policy", []byte(s.Policy))
		p, err := policy.Compile(policy.Layers{Node: config, Sandbox: spec})
		if err := cmp.Or(configErr, specErr, err); err != nil {
			return loaded{Error: err.Error(), Hint: policy.Place{}.Wrap(err).Hint}
		}
		policies[slot] = p
		return loaded{Notes: spec.Notes}
	})
}

type request struct {
	Method, URL string
	Headers     [][2]string
	Body        *[]byte // nil until the host has been asked for it
}

type decision struct {
	Allowed   bool          `json:"allowed"`
	Reason    policy.Reason `json:"reason"`
	Rule      string        `json:"rule"`
	Refusal   *refusal      `json:"refusal,omitempty"`
	BodyLimit int           `json:"bodyLimit,omitempty"` // if set, the body decides: ask again with it
}

// A refusal is the content of a 403.
type refusal struct {
	Type string `json:"type"`
	Body string `json:"body"`
}

func refuse(userAgent, message string) *refusal {
	contentType, body := policy.ErrorFor(userAgent, message)
	if body == nil {
		body = policy.RefusalJSON(message)
	}
	return &refusal{contentType, string(body)}
}

//go:wasmexport decide
func decide(slot uint32) uint32 {
	return call(func(asked request) any {
		r, err := policy.NewRequest(asked.Method, asked.URL)
		if err != nil {
			return decision{Reason: policy.ReasonBadRequest, Refusal: refuse("", "the request's host or URL is not valid")}
		}
		header := textproto.MIMEHeader{}
		for _, h := range asked.Headers {
			header.Add(h[0], h[1])
		}
		var d decision
		r.Header, r.Body = header, func() ([]byte, error) {
			if header.Get("Content-Encoding") != "" {
				return nil, errors.New("the body is encoded")
			}
			if asked.Body == nil {
				d.BodyLimit = policy.MaxJudgedBody
				return nil, errors.New("the body has not been read")
			}
			return *asked.Body, nil
		}
		v := policies[slot].DecideRequest(r)
		if d.Allowed, d.Reason, d.Rule = v.Allowed, v.Reason, v.Rule; !v.Allowed {
			d.Refusal = refuse(header.Get("User-Agent"), policy.Refusal(policy.Host{Name: r.Name, Addr: r.Addr}, r.Port, v))
		}
		return d
	})
}
