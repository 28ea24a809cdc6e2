package inspect

import (
	"encoding/binary"
	"io"
	"net/http"
	"strings"
)

// Where a stream is made of messages, the peer may wait for an answer to one that ends mid-word. So
// the scanner follows the frames, and nothing waits at the end of a message.

// maxBetween bounds the pings and frame heads that may wait behind an unfinished word.
const maxBetween = 32 << 10

// A frame is what a frame's head says.
type frame struct {
	length uint64
	// final says that it ends a message, and control that it is no part of one.
	final, control bool
}

// A framing reads the start of a frame. whole is false if the head goes on.
type framing func(head []byte) (_ frame, whole bool, _ error)

// framingOf returns nil for a response that is not made of frames.
func framingOf(r *http.Response) framing {
	if r.StatusCode == http.StatusSwitchingProtocols {
		return webSocketFrame
	}
	if r.StatusCode != http.StatusOK {
		return nil
	}
	media := strings.ToLower(r.Header.Get("Content-Type"))
	if end := strings.IndexAny(media, "+; "); end >= 0 {
		media = media[:end]
	}
	switch media {
	case "application/grpc", "application/grpc-web", "application/connect":
		return grpcFrame
	case "application/vnd.amazon.eventstream":
		return eventStreamFrame
	}
	return nil
}

// webSocketFrame follows RFC 6455, 5.2.
func webSocketFrame(h []byte) (f frame, whole bool, _ error) {
	const (
		finalBit, extensionBits, controlBit, maskBit = 0x80, 0x70, 0x08, 0x80
		length16, length64                           = 126, 127
	)
	f.final, f.control = h[0]&finalBit != 0, h[0]&controlBit != 0
	switch {
	case len(h) < 2:
		return f, false, nil
	case h[0]&extensionBits != 0, h[1]&maskBit != 0, f.control && h[1] >= length16:
		return f, false, errUnreadable
	case h[1] < length16:
		f.length = uint64(h[1])
	case h[1] == length16 && len(h) == 4:
		f.length = uint64(binary.BigEndian.Uint16(h[2:]))
	case h[1] == length64 && len(h) == 10:
		f.length = binary.BigEndian.Uint64(h[2:])
	default:
		return f, false, nil
	}
	return f, true, nil
}

// grpcFrame reads a byte of flags and a length. Any other flag means compression, or no gRPC at all.
func grpcFrame(h []byte) (_ frame, whole bool, _ error) {
	const connectEnd, webTrailers = 0x02, 0x80
	if h[0]&^(connectEnd|webTrailers) != 0 {
		return frame{}, false, errUnreadable
	}
	if len(h) < 5 {
		return frame{}, false, nil
	}
	return frame{length: uint64(binary.BigEndian.Uint32(h[1:])), final: true}, true, nil
}

// eventStreamFrame reads the length, itself included, that starts a message of AWS's event streams.
func eventStreamFrame(h []byte) (_ frame, whole bool, _ error) {
	// Four bytes of text would spell more than the longest, which is 128 MiB.
	const shortest, longest = 16, 1 << 27
	if len(h) < 4 {
		return frame{}, false, nil
	}
	length := uint64(binary.BigEndian.Uint32(h))
	if length < shortest || length > longest {
		return frame{}, false, errUnreadable
	}
	return frame{length: length - 4, final: true}, true, nil
}

// A frameScanner joins the payloads of data frames, since a value may be split between fragments.
type frameScanner struct {
	parse framing
	// raw sees every byte, and so covers control frames.
	data, raw scanner
	// frame is the current one, whose length counts down. start is where in the stream it began.
	frame
	head      []byte
	start, at int64
	// word holds the place in the stream of each byte of the message's unfinished word.
	word []int64
}

func (f *frameScanner) scan(piece []byte, last bool) (hold int, err error) {
	err = f.raw.search(piece)
	for err == nil && len(piece) > 0 {
		n := 1
		if f.length == 0 {
			err = f.addToHead(piece[0])
		} else {
			n = int(min(f.length, uint64(len(piece))))
			err = f.addPayload(piece[:n])
		}
		piece, f.at = piece[n:], f.at+int64(n)
		if f.length == 0 && len(f.head) == 0 && f.final && !f.control {
			f.word = f.word[:0]
		}
	}
	switch hold = int(f.at - f.waitsFrom()); {
	case err != nil:
		return 0, err
	case hold-len(f.word) > maxBetween:
		return 0, errUnreadable
	case last && hold > 0:
		return 0, io.ErrUnexpectedEOF
	}
	return hold, nil
}

// waitsFrom returns the place of the first byte that must wait. A head or a control frame is short,
// and passes only whole.
func (f *frameScanner) waitsFrom() int64 {
	switch {
	case len(f.word) > 0:
		return f.word[0]
	case len(f.head) > 0, f.control && f.length > 0:
		return f.start
	}
	return f.at
}

func (f *frameScanner) addToHead(b byte) error {
	if len(f.head) == 0 {
		f.start = f.at
	}
	f.head = append(f.head, b)
	next, whole, err := f.parse(f.head)
	if whole {
		f.frame, f.head = next, f.head[:0]
	}
	return err
}

func (f *frameScanner) addPayload(part []byte) error {
	if f.length -= uint64(len(part)); f.control {
		return nil
	}
	if err := f.data.search(part); err != nil {
		return err
	}
	n := f.data.unfinished()
	for i := max(len(part)-n, 0); i < len(part); i++ {
		f.word = append(f.word, f.at+int64(i))
	}
	f.word = append(f.word[:0], f.word[max(len(f.word)-n, 0):]...)
	return nil
}
