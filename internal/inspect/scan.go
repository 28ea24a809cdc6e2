package inspect

import (
	"bytes"
	"errors"
	"io"
	"strings"
)

const (
	// minSuspect is the shortest start of a value that is ever held back.
	minSuspect = 8
	// maxHeld bounds what waits behind a suspect piece of a stream.
	maxHeld = 1 << 20
)

// A scanner looks for a guard's needles in a stream that comes in pieces.
type scanner struct {
	*guard
	// tail is the end of the stream so far: too short for the longest needle.
	tail []byte
}

// scan takes the next piece. It fails if a needle ends in it, and reports as suspect a stream that
// now ends in more than half of one.
//
// Holding back any shorter start would stall honest streams, and would let a sandbox that can
// choose a stream's last bytes guess a value letter by letter, by watching for the stall.
func (s *scanner) scan(piece []byte) (suspect bool, err error) {
	keep := max(s.longest-1, 0)
	s.tail = append(s.tail, piece[:min(len(piece), keep)]...)
	for _, n := range s.needles {
		if text := []byte(n.text); bytes.Contains(s.tail, text) || bytes.Contains(piece, text) {
			return false, n.found()
		}
	}
	if len(piece) > keep {
		s.tail = append(s.tail[:0], piece[len(piece)-keep:]...)
	} else if extra := len(s.tail) - keep; extra > 0 {
		s.tail = append(s.tail[:0], s.tail[extra:]...)
	}
	return s.suspect(), nil
}

func (s *scanner) suspect() bool {
	for _, n := range s.needles {
		for length := max(len(n.text)/2+1, minSuspect); length < len(n.text) && length <= len(s.tail); length++ {
			if end := s.tail[len(s.tail)-length:]; end[0] == n.text[0] && strings.HasPrefix(n.text, string(end)) {
				return true
			}
		}
	}
	return false
}

// A scannedReader passes a stream on as it comes, but for a suspect piece, which waits for the next.
type scannedReader struct {
	source io.Reader
	scan   func([]byte) (suspect bool, err error)
	// atEnd is the last check, made before the end of the stream is let through.
	atEnd func() error
	held  bytes.Buffer
	err   error
}

func (r *scannedReader) Read(p []byte) (int, error) {
	if r.held.Len() > 0 {
		return r.held.Read(p)
	}
	for r.err == nil {
		n, suspect := r.next(p)
		switch {
		case r.err != nil && !errors.Is(r.err, io.EOF):
			r.held.Reset()
		case !suspect && r.held.Len() == 0:
			return n, r.err
		default:
			r.held.Write(p[:n])
			if !suspect {
				return r.held.Read(p)
			}
		}
	}
	return 0, r.err
}

// next reads and scans one piece, and sets r.err if it is the last.
func (r *scannedReader) next(p []byte) (n int, suspect bool) {
	n, r.err = r.source.Read(p)
	suspect, err := r.scan(p[:n])
	if err == nil && errors.Is(r.err, io.EOF) {
		suspect, err = false, r.atEnd()
	}
	if err == nil && suspect && r.held.Len() > maxHeld {
		err = &leakError{"it keeps repeating most of a secret's value"}
	}
	if err != nil {
		r.err = err
	}
	return n, suspect
}
