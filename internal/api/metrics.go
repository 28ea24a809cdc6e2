package api

import (
	"io"
	"net/http"

	"github.com/VictoriaMetrics/metrics"

	"github.com/postern-sh/postern/internal/node"
)

// metrics serves figures of the whole node. None has a label for a sandbox or a host, of which
// there is no end. Prometheus's own client library would add a millisecond to every run.
func (a *routes) metrics() http.Handler {
	metrics.ExposeMetadata(true)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stats, err := a.node.Stats(CallerFrom(r.Context()))
		if err != nil {
			WriteError(w, err)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeStats(w, stats)
		metrics.WriteProcessMetrics(w)
		metrics.WriteFDMetrics(w)
	})
}

func writeStats(w io.Writer, stats node.Stats) {
	set := metrics.NewSet()
	gauge := func(name string, value int64) { set.NewGauge("postern_"+name, nil).Set(float64(value)) }
	counter := func(name string, value int64) { set.NewCounter("postern_" + name).AddInt64(value) }
	for state, count := range stats.Sandboxes {
		gauge(`sandboxes{state="`+state+`"}`, count)
	}
	gauge("connections", stats.Connections)
	gauge("flows", stats.Flows)
	counter(`events_total{verdict="allowed"}`, stats.Allowed)
	counter(`events_total{verdict="refused"}`, stats.Refused)
	counter("events_dropped_total", stats.Dropped)
	counter("sent_bytes_total", stats.Sent)
	counter("received_bytes_total", stats.Received)
	set.WritePrometheus(w)
}
