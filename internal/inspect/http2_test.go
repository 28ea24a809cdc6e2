package inspect

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func TestARefusalWaitsForASmallBodyRatherThanResetItsStream(t *testing.T) {
	for _, bodyFollows := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			frames, received := http2.NewFramer(far, far), make(chan []http2.FrameType)
			go func() { // until the connection has been idle for too long
				var kinds []http2.FrameType
				for f, err := frames.ReadFrame(); err == nil; f, err = frames.ReadFrame() {
					kinds = append(kinds, f.Header().Type)
				}
				_, _ = io.Copy(io.Discard, far)
				received <- kinds
			}()
			var head bytes.Buffer
			for pair := range slices.Chunk([]string{":method", "POST", ":scheme", "http", ":authority", "ro.test", ":path", "/", "content-length", "1"}, 2) {
				_ = hpack.NewEncoder(&head).WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: true})
			}
			go func() {
				_ = frames.WriteSettings()
				_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: head.Bytes(), EndHeaders: true})
				if synctest.Wait(); bodyFollows {
					_ = frames.WriteData(1, true, []byte("x"))
				}
			}()
			newMemoryGate(t).serve(t, near, []byte(http2.ClientPreface), Session{})
			if got := <-received; !slices.Contains(got, http2.FrameData) || slices.Contains(got, http2.FrameRSTStream) == bodyFollows {
				t.Errorf("with a body: %v; the client got %v", bodyFollows, got)
			}
		})
	}
}
