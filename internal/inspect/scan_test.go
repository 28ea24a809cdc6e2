package inspect

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const testValue = "sk-aab/aab+aac0123456789"

func testGuard() *guard { return newGuard([]Secret{{Env: "KEY", Value: testValue}}) }

// inPieces yields data in reads of at most size bytes.
func inPieces(data []byte, size int) io.Reader {
	var pieces []io.Reader
	for piece := range slices.Chunk(data, size) {
		pieces = append(pieces, bytes.NewReader(piece))
	}
	return io.MultiReader(pieces...)
}

// A kind is a way for an origin to send a message.
type kind struct {
	status int
	header http.Header
	encode func(message []byte) []byte
}

var (
	plainBody = kind{http.StatusOK, nil, bytes.Clone}
	webSocket = kind{http.StatusSwitchingProtocols, nil, func(m []byte) []byte { return wsFrame(0x81, m) }}
	framed    = map[string]kind{
		"websocket": webSocket,
		"fragments": {http.StatusSwitchingProtocols, nil, func(m []byte) []byte { return fragments(m, 3) }},
		"close":     {http.StatusSwitchingProtocols, nil, func(m []byte) []byte { return wsFrame(0x88, m) }},
		"grpc": {http.StatusOK, http.Header{"Content-Type": {"application/grpc+proto"}}, func(m []byte) []byte {
			return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(m))), m...)
		}},
		"eventstream": {http.StatusOK, http.Header{"Content-Type": {"application/vnd.amazon.eventstream"}}, func(m []byte) []byte {
			return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(m)+16)), make([]byte, 12), m)
		}},
	}
)

func (k kind) through(t *testing.T, g *guard, body io.Reader) ([]byte, error) {
	r := &response{Response: &http.Response{StatusCode: k.status, Header: k.header.Clone(), ContentLength: -1}, body: body}
	if err := g.protect(r, &http.Request{}); err != nil {
		t.Fatal(err)
	}
	return io.ReadAll(r.body)
}

var errSilent = errors.New("the origin waits")

// passedOf returns what the client has while the origin, having sent this much, waits for it.
func (k kind) passedOf(t *testing.T, g *guard, sent []byte) string {
	got, err := k.through(t, g, io.MultiReader(bytes.NewReader(sent), iotest.ErrReader(errSilent)))
	if !errors.Is(err, errSilent) {
		t.Fatalf("%q ended with %v", sent, err)
	}
	return string(got)
}

func TestNoByteOfAValuePassesWhereverItIsSplit(t *testing.T) {
	kinds := maps.Clone(framed)
	kinds["body"] = plainBody
	for _, value := range []string{testValue, "short", `pass "phrase", {with} é`, strings.Repeat("long/", 60)} {
		g := newGuard([]Secret{{Env: "KEY", Value: value}})
		for name, k := range kinds {
			for i, n := range g.needles {
				if len(n.text) > 100 && (name == "close" || i > 0) { // too long for the frame, or to try in every spelling
					continue
				}
				wire := k.encode([]byte("bad key " + n.text + " given"))
				// The value starts where this differs from a message with other bytes in its place.
				other, start := k.encode([]byte("bad key "+strings.Repeat("\x00", len(n.text))+" given")), 0
				for wire[start] == other[start] {
					start++
				}
				wantCut := func(body io.Reader) {
					if got, err := k.through(t, g, body); len(got) > start || !errors.As(err, new(*leakError)) {
						t.Fatalf("%s: got %q and %v", name, got, err)
					}
				}
				for at := range wire {
					wantCut(io.MultiReader(bytes.NewReader(wire[:at]), bytes.NewReader(wire[at:])))
				}
				wantCut(inPieces(wire, 1))
			}
		}
	}
}

func TestACompressedValueIsHeldLikeAPlainOne(t *testing.T) {
	gzipped := kind{status: http.StatusOK, header: http.Header{"Content-Encoding": {"gzip"}}}
	for at := range testValue {
		var wire bytes.Buffer
		w := gzip.NewWriter(&wire)
		fmt.Fprint(w, "bad key ", testValue[:at])
		w.Flush()
		fmt.Fprint(w, testValue[at:])
		w.Close()
		if got, err := gzipped.through(t, testGuard(), inPieces(wire.Bytes(), 1)); len(got) > len("bad key ") || err == nil {
			t.Errorf("got %q and %v", got, err)
		}
	}
}

func TestWhatWaitsDoesNotDependOnTheValue(t *testing.T) {
	other := newGuard([]Secret{{Env: "KEY", Value: "ghp_SomethingElseAndLonger0123456789"}})
	for at := range testValue {
		for _, sent := range []string{"guess " + testValue[:at], strings.Repeat("x", 1000) + testValue[:at]} {
			if right, wrong := plainBody.passedOf(t, testGuard(), []byte(sent)), plainBody.passedOf(t, other, []byte(sent)); right != wrong {
				t.Errorf("a right guess passes %q, and a wrong one %q", right, wrong)
			}
		}
	}
}

func TestAWholeMessageNeverWaits(t *testing.T) {
	phrase := newGuard([]Secret{{Env: "KEY", Value: "a {pass} phrase"}})
	for _, g := range []*guard{testGuard(), phrase} {
		wantAll := func(k kind, wire []byte) {
			if got := k.passedOf(t, g, wire); got != string(wire) {
				t.Errorf("of %q only %q passed", wire, got)
			}
		}
		for _, k := range framed {
			wantAll(k, slices.Concat(k.encode([]byte("one")), k.encode([]byte(testValue[:20]))))
		}
		wantAll(plainBody, []byte("data: "+testValue[:20]+"\n\n"))
		if g != phrase {
			wantAll(plainBody, []byte(`[{"text":"sk"}`))
		}
	}
}

func TestPingsCannotPileUpBehindAWord(t *testing.T) {
	wire := append(wsFrame(0x01, []byte("word")), bytes.Repeat(wsFrame(0x89, nil), maxBetween)...)
	if _, err := webSocket.through(t, testGuard(), bytes.NewReader(wire)); !errors.Is(err, errUnreadable) {
		t.Errorf("got %v", err)
	}
}

func holdsNeedle(data []byte) bool {
	return slices.ContainsFunc(testGuard().needles, func(n needle) bool { return bytes.Contains(data, []byte(n.text)) })
}

// FuzzScanner compares the scanner with a search of the whole stream.
func FuzzScanner(f *testing.F) {
	for size := range len(testValue) + 2 {
		for _, text := range []string{"x" + testValue + "y", "sk-aab/" + testValue, testValue[:20] + "!" + testValue[:23], ""} {
			f.Add([]byte(text), uint8(size))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		got, err := plainBody.through(t, testGuard(), inPieces(data, int(size)+1))
		if !bytes.HasPrefix(data, got) || (err != nil) != holdsNeedle(data) || err == nil && len(got) != len(data) || holdsNeedle(got) {
			t.Fatalf("got %q and %v", got, err)
		}
		if at := bytes.Index(data, []byte(testValue)); at >= 0 && len(got) > at {
			t.Fatalf("some of the value passed: %q", got)
		}
	})
}

func wsFrame(opcode byte, payload []byte) []byte {
	head := []byte{opcode, byte(len(payload))}
	if len(payload) > 0xffff {
		head = binary.BigEndian.AppendUint64([]byte{opcode, 127}, uint64(len(payload)))
	} else if len(payload) > 125 {
		head = binary.BigEndian.AppendUint16([]byte{opcode, 126}, uint16(len(payload)))
	}
	return append(head, payload...)
}

// fragments splits a message, with a ping after each part.
func fragments(message []byte, size int) (wire []byte) {
	for part := range slices.Chunk(message, size) {
		wire = append(append(wire, wsFrame(0, part)...), wsFrame(0x89, []byte("?"))...)
	}
	return append(wire, wsFrame(0x80, nil)...)
}

func FuzzFrames(f *testing.F) {
	for _, fragment := range []uint32{0, 6, 124, 125, 0xffff} {
		f.Add([]byte(strings.Repeat(".", int(fragment))+testValue), fragment, uint8(fragment))
		f.Add([]byte(strings.Repeat(".", int(fragment))+testValue[:22]), fragment, uint8(2))
	}
	f.Fuzz(func(t *testing.T, message []byte, fragment uint32, size uint8) {
		wire := fragments(message, int(fragment)+1)
		got, err := webSocket.through(t, testGuard(), inPieces(wire, int(size)+1))
		if (err != nil) != (holdsNeedle(message) || holdsNeedle(wire)) || err == nil && !bytes.Equal(got, wire) {
			t.Fatalf("got %q and %v", got, err)
		}
		for _, k := range framed {
			_, _ = k.through(t, testGuard(), bytes.NewReader(message)) // any bytes, with no panic
		}
	})
}

func TestFramesThatCannotBeReadAreCutOff(t *testing.T) {
	for wire, name := range map[string]string{
		"\xc1\x01x": "websocket", "\x81\x81maskx": "websocket", "\x89\x7e\x01\x00": "websocket",
		"\x01\x00\x00\x00\x01x": "grpc", "text": "grpc", "text too": "eventstream",
	} {
		if got, err := framed[name].through(t, testGuard(), inPieces([]byte(wire), 1)); len(got) > 0 || !errors.Is(err, errUnreadable) {
			t.Errorf("%q: got %q and %v", wire, got, err)
		}
	}
}

func TestBasicCredentialsAreFoundAtAnyOffset(t *testing.T) {
	for _, user := range []string{"", "a", "ab", "abc"} {
		for _, credentials := range []string{user + ":" + testValue, user + testValue + ":x"} {
			if !holdsNeedle([]byte(base64.StdEncoding.EncodeToString([]byte(credentials)))) {
				t.Errorf("missed %q", credentials)
			}
		}
	}
}

func TestHeldBytesAreDroppedWhenTheStreamBreaks(t *testing.T) {
	broken := io.MultiReader(strings.NewReader(testValue[:20]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := plainBody.through(t, testGuard(), broken); len(got) > 0 || err == nil {
		t.Errorf("got %q and %v", got, err)
	}
	if got, err := webSocket.through(t, testGuard(), bytes.NewReader(webSocket.encode([]byte(testValue))[:20])); len(got) > 2 || err == nil {
		t.Errorf("half a frame gave %q and %v", got, err)
	}
}

func TestSecretPrintsWithoutItsValue(t *testing.T) {
	if got := fmt.Sprintf("%v %+v", []Secret{{Value: testValue}}, Secret{Value: testValue}); strings.Contains(got, testValue) {
		t.Error(got)
	}
}
