package inspect

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
)

func TestBatchedWritesArriveWholeBeforeTheClose(t *testing.T) {
	want := make([]byte, 5*copyBufferSize+1)
	_, _ = rand.Read(want)
	for _, size := range []int{9, copyBufferSize, len(want)} {
		near, far := net.Pipe()
		go func() {
			c := newBatchConn(near)
			defer c.Close()
			for piece := range slices.Chunk(want, size) {
				_, _ = c.Write(piece)
			}
		}()
		if got, err := io.ReadAll(far); !bytes.Equal(got, want) || err != nil {
			t.Errorf("in writes of %d: got %d bytes and %v", size, len(got), err)
		}
	}
}

func TestAPeerThatDoesNotReadHoldsUpNoClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
		near, _ := net.Pipe()
		c := newBatchConn(near)
		go func() {
			if n, err := c.Write(make([]byte, 1<<20)); n > batchCost || err == nil {
				t.Errorf("wrote %d bytes, with %v", n, err)
			}
		}()
		synctest.Wait()
		_ = c.Close()
	})
}
