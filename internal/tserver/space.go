package tserver

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/volume"
)

// spaceTimeout is how long scrapes wait for one measurement of a volume.
const spaceTimeout = time.Second

var (
	volumeUpDesc   = describe("volume_up", "1 if the volume is mounted and reports its space.", "volume")
	volumeFreeDesc = describe("volume_free_bytes", "Space that the server may still use on the volume's file system.", "volume")
	volumeSizeDesc = describe("volume_size_bytes", "The size of the volume's file system.", "volume")
)

// spaceCollector measures the volumes at each scrape. One that hangs costs one
// goroutine and one wait, however many scrapes follow.
type spaceCollector struct {
	server *Server

	mu      sync.Mutex
	pending map[*datadir.Volume]*measurement
}

// measurement's results are set before done is closed.
type measurement struct {
	deadline time.Time
	done     chan struct{}
	space    volume.Space
	err      error
}

func newSpaceCollector(s *Server) *spaceCollector {
	return &spaceCollector{server: s, pending: map[*datadir.Volume]*measurement{}}
}

func (*spaceCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- volumeUpDesc
	descs <- volumeFreeDesc
	descs <- volumeSizeDesc
}

func (c *spaceCollector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value uint64, uri string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), strings.ToValidUTF8(uri, "\uFFFD"))
	}
	measurements := map[string]*measurement{}
	for _, v := range c.server.volumes.All {
		measurements[v.URI] = c.measure(v)
	}
	var down []string
	for uri, m := range measurements {
		if !m.succeeded() {
			down = append(down, uri)
			continue
		}
		gauge(volumeUpDesc, 1, uri)
		if !m.space.Unlimited {
			gauge(volumeFreeDesc, m.space.FreeBytes, uri)
			gauge(volumeSizeDesc, m.space.TotalBytes, uri)
		}
	}
	for _, configured := range c.server.limits().Volumes {
		if uri, err := volume.CanonicalURI(configured); err == nil && measurements[uri] == nil && !slices.Contains(down, uri) {
			down = append(down, uri) // left out at the start
		}
	}
	for _, uri := range down {
		gauge(volumeUpDesc, 0, uri)
	}
}

// measure starts a measurement, or joins the one under way.
func (c *spaceCollector) measure(v *datadir.Volume) *measurement {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.pending[v]; m != nil {
		return m
	}
	m := &measurement{deadline: time.Now().Add(spaceTimeout), done: make(chan struct{})}
	c.pending[v] = m
	guard.Go(func() (err error) {
		m.space, err = v.Space(context.Background())
		return err
	}, func(err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pending, v)
		m.err = err
		close(m.done)
	})
	return m
}

func (m *measurement) succeeded() bool {
	select {
	case <-m.done:
	case <-time.After(time.Until(m.deadline)):
	}
	select {
	case <-m.done: // even if another volume has used up the time
		return m.err == nil
	default:
		return false
	}
}
