package gateway

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/postern-sh/postern/internal/lab"
)

func TestABurstIntoASandboxTakesFewTripsAndLeavesNoSocket(t *testing.T) {
	t.Parallel()
	const clients, each = 16, 20
	var trips atomic.Int32
	var failing atomic.Bool
	r := newRig(t, "", func(c *Config) {
		open := c.Inside.Sockets
		c.Inside.Sockets = func(family, kind, most int) ([]int, error) {
			if trips.Add(1); failing.Load() {
				return nil, unix.EMFILE
			}
			return open(family, kind, most)
		}
	})
	go lab.Accept(r.Listen(t, "127.0.0.1:3000"), lab.Echo)
	port, err := r.Publish(0, 3000)
	lab.Must(t, err)
	visit := func() error {
		conn, err := lab.Node.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err
		}
		return errors.Join(exchange(conn, banner), conn.Close())
	}
	spare := func() int {
		r.stock.mu.Lock()
		defer r.stock.mu.Unlock()
		return len(r.stock.spare)
	}

	if lab.Must(t, visit()); spare() != 0 {
		t.Errorf("a lone connection left %d sockets", spare())
	}
	var burst errgroup.Group
	burst.SetLimit(clients)
	for range clients * each {
		burst.Go(visit)
	}
	if lab.Must(t, burst.Wait()); trips.Load() > clients*each/2 {
		t.Errorf("%d trips for %d connections", trips.Load(), clients*each)
	}
	lab.Eventually(t, "the spare sockets to go", func() bool { return spare() == 0 })

	failing.Store(true)
	wantReset(t, visit())
	failing.Store(false)
	lab.Must(t, visit())
}
