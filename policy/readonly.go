package policy

import (
	"bytes"
	"encoding/json"
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// The functions here say why a read-only host does not take a request, or return "". What Postern and
// the origin could read in two ways is refused.

const noWrites = "pushing, publishing and other writes are refused"

func notReading(r Request) string {
	switch {
	case !r.TLS:
		return onlyTLS
	case r.header("Upgrade") != nil:
		return "upgrades are refused"
	case r.overridesMethod():
		return noOverride
	case startsPush(r):
		return noWrites
	}
	switch r.Method {
	case "GET", "HEAD", "OPTIONS": //nolint:usestdlibvars // net/http would swell the WebAssembly build
		return ""
	case "POST": //nolint:usestdlibvars // as above
		return notReadingPost(r)
	}
	return noWrites
}

// startsPush spots git's first request of a push. Refusing that one makes git show the reason.
func startsPush(r Request) bool {
	if r.Query == "" {
		return false
	}
	path, _ := widestReading(r.Path)
	if !strings.Contains(path, "info/") || !strings.Contains(path, "/refs") {
		return false
	}
	query, ok := widestReading(r.Query)
	return !ok || strings.Contains(query, "git-receive-pack")
}

func notReadingPost(r Request) string {
	// No reading POST has a query, which could carry a second operation or a _method. And a server that
	// ends the path early would route the request by what comes before the harmless suffix.
	if path, _ := widestReading(r.Path); r.Query != "" || strings.ContainsAny(path, ";?#") || strings.ContainsFunc(path, isControl) {
		return noWrites
	}
	switch {
	case strings.HasSuffix(r.Path, "/git-upload-pack"):
		if !r.hasType("application/x-git-upload-pack-request") {
			return "a fetch must have git's own content type"
		}
		return ""
	case strings.HasSuffix(r.Path, "/info/lfs/objects/batch"):
		return judgeBody(r, notDownload)
	case r.Path == "/graphql" && r.Name == "api.github.com":
		return judgeBody(r, notQueries)
	}
	switch r.Path {
	case "/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits", "/-/npm/v1/security/audits/quick":
		return ""
	}
	return noWrites
}

// hasType reports whether the request has one content type, in UTF-8, and it is one of types.
// A nil Header is a question about a request, and is assumed to be right.
func (r Request) hasType(types ...string) bool {
	values := r.header("Content-Type")
	if len(values) != 1 {
		return r.Header == nil && r.Body == nil
	}
	media, params, err := mime.ParseMediaType(values[0])
	charset, given := params["charset"]
	return err == nil && slices.Contains(types, media) && (!given || strings.EqualFold(charset, "utf-8"))
}

type jsonObject map[string]json.RawMessage

func judgeBody(r Request, judge func(jsonObject) string) string {
	// Under a form's content type, the same bytes could hold another operation.
	if !r.hasType("application/json", "application/vnd.git-lfs+json") {
		return "the body must have a JSON content type"
	}
	if r.Body == nil {
		return ""
	}
	body, err := r.Body()
	if err != nil || len(body) > MaxJudgedBody {
		return "the body is larger than 1 MiB, cut short, or encoded in an unknown way"
	}
	object, ok := plainObject(body)
	if !ok {
		return "the body must be one JSON object in UTF-8, with no key given twice"
	}
	return judge(object)
}

// plainObject reads a JSON object on whose keys all parsers agree. They differ on which of two equal
// keys wins, and Go's also matches keys in any letter case, Unicode's included.
func plainObject(body []byte) (_ jsonObject, ok bool) {
	if !utf8.Valid(body) || !json.Valid(body) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil, false
	}
	object, seen := jsonObject{}, map[string]bool{}
	for decoder.More() {
		token, _ := decoder.Token() // the body is valid
		key, _ := token.(string)
		folded := lowerASCII(key)
		var value json.RawMessage
		if !isToken(key) || seen[folded] || decoder.Decode(&value) != nil {
			return nil, false
		}
		object[key], seen[folded] = value, true
	}
	return object, true
}

func (o jsonObject) text(key string) string {
	var s string
	_ = json.Unmarshal(o[key], &s) // anything but a string stays "", which is refused
	return s
}

func notDownload(batch jsonObject) string {
	if batch.text("operation") != "download" {
		return "Git LFS may only download"
	}
	return ""
}

// maxGraphQLTokens bounds the parser's recursion. The largest queries of gh have a few thousand.
const maxGraphQLTokens = 50_000

func notQueries(request jsonObject) string {
	for key := range request {
		// Any other key may name a stored document, which could be a mutation.
		if key != "query" && key != "variables" && key != "operationName" {
			return "a GraphQL request may have only query, variables and operationName"
		}
	}
	text := request.text("query")
	doc, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: text}, maxGraphQLTokens)
	if err != nil || len(doc.Operations) == 0 || hasOddLineEnd(text) {
		return "the GraphQL document cannot be read"
	}
	for _, operation := range doc.Operations {
		if operation.Operation != ast.Query {
			return "a GraphQL document may hold only queries"
		}
	}
	return ""
}

// hasOddLineEnd spots characters at which only some parsers end a comment.
func hasOddLineEnd(text string) bool {
	return strings.ContainsFunc(strings.ReplaceAll(text, "\r\n", "\n"), func(r rune) bool {
		return isControl(r) && r != '\n' && r != '\t' || r == '\u0085' || r == '\u2028' || r == '\u2029'
	})
}
