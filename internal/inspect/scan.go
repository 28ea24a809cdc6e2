package inspect

import (
	"bytes"
	"errors"
	"io"
	"strings"
)

// No byte of a value may pass before the rest of it has been seen, so the end of a stream waits if
// it could be the start of one. What waits is the last, unfinished word, whatever its letters are.
// To hold back only a true start of the value would let a sandbox that can choose a stream's last
// bytes guess the value letter by letter, by watching for the stall. Nor does a timer let a word go:
// an origin or the network can pause anywhere.

// endsWord reports whether b is a byte that keys seldom hold, and that messages end in.
func endsWord(b byte) bool {
	return b <= ' ' || b >= 0x7f || strings.IndexByte("\"'`,;()<>[]{}", b) >= 0
}

// endsLine reports whether b is a byte that no value holds, since a header cannot.
func endsLine(b byte) bool { return b < ' ' && b != '\t' || b == 0x7f }

// A scanner looks for a guard's needles in a stream that comes in pieces.
type scanner struct {
	*guard
	// tail is the end of the stream so far, of at most the guard's reach.
	tail []byte
}

// search takes the next piece, and fails if a needle ends in it.
func (s *scanner) search(piece []byte) error {
	s.tail = append(s.tail, piece[:min(len(piece), s.reach)]...)
	for _, n := range s.needles {
		if text := []byte(n.text); bytes.Contains(s.tail, text) || bytes.Contains(piece, text) {
			return n.found()
		}
	}
	if len(piece) > s.reach {
		s.tail = append(s.tail[:0], piece[len(piece)-s.reach:]...)
	} else if extra := len(s.tail) - s.reach; extra > 0 {
		s.tail = append(s.tail[:0], s.tail[extra:]...)
	}
	return nil
}

// unfinished returns the length of the word that the stream ends in, up to the guard's reach.
func (s *scanner) unfinished() (n int) {
	for n < len(s.tail) && !s.ends(s.tail[len(s.tail)-1-n]) {
		n++
	}
	return n
}

func (s *scanner) scan(piece []byte, last bool) (hold int, err error) {
	if err := s.search(piece); err != nil || last {
		return 0, err
	}
	return s.unfinished(), nil
}

// A scannedReader passes a stream on as it comes, but for the end that has to wait.
type scannedReader struct {
	source io.Reader
	// scan takes the next piece, and says how many bytes at the end of the stream so far must wait.
	scan func(piece []byte, last bool) (hold int, err error)
	// atEnd is the last check, made before the end of the stream is let through.
	atEnd func() error
	// queue holds what was scanned and not yet passed on. Its last hold bytes wait.
	queue bytes.Buffer
	hold  int
	err   error
}

// Read returns no bytes if all that came must wait, so that the caller can flush the head.
func (r *scannedReader) Read(p []byte) (int, error) {
	if r.queue.Len() == r.hold && r.err == nil {
		n := r.next(p[:min(len(p), copyBufferSize)])
		if r.queue.Len() == 0 && r.hold == 0 {
			return n, r.err
		}
		r.queue.Write(p[:n])
	}
	n := copy(p, r.queue.Next(min(len(p), r.queue.Len()-r.hold)))
	if r.queue.Len() > r.hold {
		return n, nil
	}
	return n, r.err
}

// next reads and scans one piece. If the stream fails, that piece is dropped, and what waits stays.
func (r *scannedReader) next(p []byte) int {
	n, readErr := r.source.Read(p)
	last := errors.Is(readErr, io.EOF)
	hold, err := r.scan(p[:n], last)
	if err == nil && last {
		err = r.atEnd()
	}
	if err != nil {
		r.err = err
		return 0
	}
	r.hold, r.err = min(hold, r.queue.Len()+n), readErr
	return n
}
