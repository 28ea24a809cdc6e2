package relay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/dial"
	"github.com/postern-sh/postern/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

type totals chan [2]int64

func (totals) Peeked([]byte, error) bool    { return false }
func (totals) DialFailed(error)             {}
func (c totals) Ended(sent, received int64) { c <- [2]int64{sent, received} }

// socketPair returns the two ends of a TCP connection.
func socketPair(t *testing.T) (*net.TCPConn, int) {
	l := lab.Node.Listen(t, "127.0.0.1:0")
	near := lab.Node.Connect(t, "tcp", l.Addr().String())
	far, err := l.Accept()
	lab.Must(t, err)
	defer far.Close()
	fd, err := dial.Descriptor(far)
	lab.Must(t, err)
	return near.(*net.TCPConn), fd
}

func newRelay(t *testing.T) *Relay {
	r, err := New()
	lab.Must(t, err)
	t.Cleanup(r.Close)
	return r
}

func joined(t *testing.T, r *Relay) (client, origin *net.TCPConn, c *Conn, ended totals) {
	client, clientFD := socketPair(t)
	origin, originFD := socketPair(t)
	c, ended = new(Conn), make(totals, 1)
	lab.Must(t, c.Init(r, clientFD, ended))
	c.Join(originFD)
	c.Open(nil)
	return client, origin, c, ended
}

func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return data
}

// More streams stall here than there are pipes, so splicing, copying and both kinds of backlog mix.
func TestStreamsArriveWholeAndApart(t *testing.T) {
	r := newRelay(t)
	var streams sync.WaitGroup
	stream := func(from, to *net.TCPConn, data []byte) {
		streams.Go(func() {
			_, _ = from.Write(data)
			_ = from.CloseWrite()
		})
		streams.Go(func() {
			time.Sleep(100 * time.Millisecond) // a slow reader
			if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, data) {
				t.Errorf("got %d of %d bytes, and %v", len(got), len(data), err)
			}
		})
	}
	for i := range 2 * maxPipes {
		client, origin, c, ended := joined(t, r)
		lab.Must(t, unix.SetsockoptInt(c.client.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 1<<(i%4*8)))
		up, down := noise(i, i*i*100), noise(100+i, 3<<20+i)
		stream(client, origin, up)
		stream(origin, client, down)
		streams.Go(func() {
			if got := <-ended; got != [2]int64{int64(len(up)), int64(len(down))} {
				t.Errorf("counted %v", got)
			}
		})
	}
	streams.Wait()
	lab.Eventually(t, "the pipes to be closed", func() bool {
		r.pipes.mu.Lock()
		defer r.pipes.mu.Unlock()
		return r.pipes.open == 0
	})
}

func TestAResetIsPassedOnAfterTheBytesBeforeIt(t *testing.T) {
	r := newRelay(t)
	for range 20 {
		client, origin, _, _ := joined(t, r)
		_, _ = origin.Write([]byte("too large"))
		_ = origin.SetLinger(0)
		origin.Close()
		if got, err := io.ReadAll(client); string(got) != "too large" || !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("got %q and %v", got, err)
		}
	}
}

func TestUrgentDataDoesNotStallOrEndAStream(t *testing.T) {
	client, origin, _, _ := joined(t, newRelay(t))
	data := noise(1, 1<<20)
	go func() {
		_, _ = client.Write(data)
		raw, _ := client.SyscallConn()
		_ = raw.Write(func(fd uintptr) bool { return unix.Send(int(fd), []byte{0}, unix.MSG_OOB) == nil })
		_, _ = client.Write(data)
		_ = client.CloseWrite()
	}()
	if got, err := io.ReadAll(origin); err != nil || !bytes.Equal(got, bytes.Repeat(data, 2)) {
		t.Fatalf("got %d bytes and %v", len(got), err)
	}
}

func TestTheBytesOfACutStreamReachNoOther(t *testing.T) {
	r := newRelay(t)
	client, origin, c, _ := joined(t, r)
	// With this the socket takes less than its buffer's size suggests, and the rest stays in the pipe.
	lab.Must(t, unix.SetsockoptInt(c.client.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 1))
	go func() { _, _ = origin.Write(make([]byte, 64<<20)) }()
	lab.Eventually(t, "bytes to wait in a pipe", func() bool {
		_, _ = client.Read(make([]byte, 1<<18))
		time.Sleep(time.Millisecond)
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.origin.piped > 0
	})
	c.Reset()
	if _, err := io.Copy(io.Discard, client); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("got %v, want a reset", err)
	}

	client, origin, _, _ = joined(t, r)
	data := noise(2, 4<<20)
	go func() {
		_, _ = origin.Write(data)
		origin.Close()
	}()
	if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d bytes and %v", len(got), err)
	}
}
