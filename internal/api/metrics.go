package api

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/postern-sh/postern/internal/node"
)

// metrics serves figures of the whole node. None has a label for a sandbox or a host, of which
// there is no end.
func (a *routes) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stats, err := a.node.Stats(CallerFrom(r.Context()))
		if err != nil {
			WriteError(w, err)
			return
		}
		now := prometheus.NewRegistry()
		now.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(stats, out) }))
		promhttp.HandlerFor(prometheus.Gatherers{registry, now}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

func collect(stats node.Stats, out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("postern_"+name, help, nil, labels), kind, float64(value))
	}
	for state, count := range stats.Sandboxes {
		emit(prometheus.GaugeValue, "sandboxes", "Sandboxes on this node.", count, prometheus.Labels{"state": state})
	}
	for verdict, count := range map[string]int64{"allowed": stats.Allowed, "refused": stats.Refused} {
		emit(prometheus.CounterValue, "events_total", "Events recorded.", count, prometheus.Labels{"verdict": verdict})
	}
	emit(prometheus.GaugeValue, "connections", "TCP connections open.", stats.Connections, nil)
	emit(prometheus.GaugeValue, "flows", "UDP and ping flows open.", stats.Flows, nil)
	emit(prometheus.CounterValue, "sent_bytes_total", "Bytes from sandboxes, counted when a connection or request ends.", stats.Sent, nil)
	emit(prometheus.CounterValue, "received_bytes_total", "Bytes to sandboxes, counted when a connection or request ends.", stats.Received, nil)
	emit(prometheus.CounterValue, "events_dropped_total", "Events that the log had no room for.", stats.Dropped, nil)
}
