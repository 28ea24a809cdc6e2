package inspect

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const upgradeLines = "Connection: Upgrade\r\nUpgrade: websocket\r\n"

func asksForWebSocket(req *http.Request) bool {
	return req.ProtoMajor == 1 && req.Method == http.MethodGet && req.ContentLength == 0 && namesWebSocket(req.Header) &&
		httpguts.HeaderValuesContainsToken(req.Header["Connection"], "upgrade")
}

func namesWebSocket(h http.Header) bool {
	protocols := h["Upgrade"]
	return len(protocols) == 1 && strings.EqualFold(protocols[0], "websocket")
}

// relayWebSocket copies both ways until the origin has finished. Nothing that the client sent after
// its request has reached the origin before this.
func (x *exchange) relayWebSocket(r *response) error {
	fromClient, client, err := x.reply.upgrade(r)
	if err != nil {
		return err
	}
	x.upload.source = fromClient
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if relay(r.origin.conn, &x.upload) == nil {
			r.origin.halfClose()
		} else if x.upload.broken.Load() {
			r.origin.close()
		}
	}()
	if err = relay(client, r.body); err == nil {
		_ = closeWrite(client)
		_ = client.SetReadDeadline(time.Now().Add(lingerTimeout))
		_ = r.origin.conn.SetWriteDeadline(time.Now().Add(lingerTimeout))
	} else {
		x.reply.abort()
		r.origin.close()
	}
	<-uploaded
	return err
}

func relay(dst net.Conn, src io.Reader) error {
	return stream(dst, src, func() error { return nil })
}

// A frameScanner scans what a WebSocket server sends (RFC 6455, 5.2). It joins the payloads of data
// frames, since a value may be split between fragments.
type frameScanner struct {
	// raw sees every byte, and so covers control frames.
	data, raw scanner
	head      []byte
	// remaining counts the payload bytes still to come in this frame.
	remaining uint64
	control   bool
}

func (f *frameScanner) scan(piece []byte) (suspect bool, err error) {
	suspect, err = f.raw.scan(piece)
	for err == nil && len(piece) > 0 {
		if f.remaining == 0 {
			err = f.addToHead(piece[0])
			piece = piece[1:]
			continue
		}
		n := min(f.remaining, uint64(len(piece)))
		if !f.control {
			_, err = f.data.scan(piece[:n])
		}
		piece, f.remaining = piece[n:], f.remaining-n
	}
	return suspect || f.data.suspect(), err
}

func (f *frameScanner) addToHead(b byte) error {
	const (
		extensionBits, controlBit, maskBit = 0x70, 0x08, 0x80
		length16, length64                 = 126, 127
	)
	f.head = append(f.head, b)
	switch h := f.head; {
	case len(h) < 2:
		return nil
	case h[0]&extensionBits != 0, h[1]&maskBit != 0:
		return errUnreadable
	case h[1] < length16:
		f.remaining = uint64(h[1])
	case h[1] == length16 && len(h) == 4:
		f.remaining = uint64(binary.BigEndian.Uint16(h[2:]))
	case h[1] == length64 && len(h) == 10:
		f.remaining = binary.BigEndian.Uint64(h[2:])
	default:
		return nil
	}
	f.control, f.head = f.head[0]&controlBit != 0, f.head[:0]
	return nil
}
