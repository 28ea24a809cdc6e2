package web

import (
	"bytes"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern-sh/postern/internal/event"
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		// text is for all that comes from a sandbox. Escaping markup is the template's own work.
		"text":     event.Printable,
		"sentence": sentence,
		"target":   event.Target,
		"bytes":    event.Bytes,
		"times":    event.Times,
		"number":   number,
		"count":    count,
		"iso":      func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"chart":    newChart,
	}).ParseFS(files, "pages/*.html"))
})

func execute(name string, data any) []byte {
	var out bytes.Buffer
	if err := templates().ExecuteTemplate(&out, name, data); err != nil {
		panic(err) // a template does not fit its data, which the tests of each page would show
	}
	return out.Bytes()
}

func render(w http.ResponseWriter, status int, name string, data any) {
	body := execute(name, data)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

// sentence makes a message printable and starts it with a capital, unless it starts with a name.
func sentence(message string) string {
	message = event.Printable(message)
	word, _, _ := strings.Cut(message, " ")
	if word == "" || word == "postern" || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz,") != "" {
		return message
	}
	return strings.ToUpper(message[:1]) + message[1:]
}

// number puts commas between thousands.
func number(n int) string {
	digits := strconv.Itoa(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// count returns "1 host" or "2 hosts".
func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

// A slice is as much of a list as one page shows.
type slice[T any] struct {
	Items []T
	Total int
}

func firstOf[T any](all []T, limit int) slice[T] {
	return slice[T]{Items: all[:min(limit, len(all))], Total: len(all)}
}

// Hidden returns how many are left out.
func (s slice[T]) Hidden() int { return s.Total - len(s.Items) }
