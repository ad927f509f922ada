package rpc

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"tabletd/internal/rpc/wire"
)

// metrics has series only for the methods that were called.
type metrics struct {
	durations *prometheus.HistogramVec
	errors    *prometheus.CounterVec
	methods   sync.Map // name to *methodMetrics
}

type methodMetrics struct {
	duration prometheus.Observer
	errors   prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "tabletd_rpc_duration_seconds",
			Help:    "How long Thrift calls take, without reading the request and sending the reply.",
			Buckets: prometheus.ExponentialBuckets(25e-6, 4, 12),
		}, []string{"method"}),
		errors: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "tabletd_rpc_errors_total",
			Help: "Thrift calls that ended in an exception, declared or not.",
		}, []string{"method"}),
	}
}

func (m *metrics) observe(method string, took time.Duration, outcome wire.Outcome) {
	found, ok := m.methods.Load(method)
	if !ok {
		found = &methodMetrics{m.durations.WithLabelValues(method), m.errors.WithLabelValues(method)}
		m.methods.Store(method, found)
	}
	series := found.(*methodMetrics)
	series.duration.Observe(took.Seconds())
	if outcome != wire.OutcomeOK {
		series.errors.Inc()
	}
}
