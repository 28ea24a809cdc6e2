package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/postern-sh/postern/internal/lab"
)

const revokesPerTurn = 20

func clusterRows() []row {
	return []row{{
		name: "cluster-revoke", unit: "ms", setup: clusterRevokes,
		about: "From asking one node for a project's revoke until its streams are reset on all three, with etcd's three members on the same machine",
	}}
}

func clusterRevokes(b *bench) []contender {
	ctx, h := context.Background(), lab.NewHost(b).TCP(7000, nil)
	nodes, rule := lab.NewEtcd(b, nil).NewCluster(b, "a", "b", "c").Nodes, []byte(`{"allow": ["`+h.AddrPort(7000)+`"]}`)
	nodes[0].CLI("project", "set", "web").OK(b)
	var boxes []*lab.Namespace
	for _, n := range nodes {
		boxes = append(boxes, n.Box("box-"+n.Name, "--project", "web"))
	}
	var all []float64
	return []contender{{"postern", func() sample {
		for i := range revokesPerTurn {
			n := nodes[i%len(nodes)]
			_, err := n.MergeProject(ctx, "web", rule)
			lab.Must(b, err)
			all = append(all, timeToCut(b, boxes, h.AddrPort(7000), func() error {
				_, err := n.RevokeProject(ctx, "web", rule)
				return err
			}))
		}
		return sample{value: median(all[len(all)-revokesPerTurn:]), note: fmt.Sprintf("worst of %d: %s ms", len(all), figure(slices.Max(all)))}
	}}}
}

// timeToCut opens a stream from each sandbox, and returns the milliseconds from revoke's start to the last one's end.
func timeToCut(b *bench, boxes []*lab.Namespace, address string, revoke func() error) float64 {
	cuts := make(chan time.Time, len(boxes))
	for _, box := range boxes {
		conn, err := box.Dial("tcp", address)
		lab.Must(b, err)
		lab.Must(b, greet(conn, []byte{originMark}))
		go func() {
			_, _ = io.Copy(io.Discard, conn)
			cuts <- time.Now()
			_ = conn.Close()
		}()
	}
	start, longest := time.Now(), time.Duration(0)
	lab.Must(b, revoke())
	for range boxes {
		longest = max(longest, (<-cuts).Sub(start))
	}
	return longest.Seconds() * 1000
}
