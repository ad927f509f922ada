package web

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"tabletd/internal/status"
	"tabletd/internal/tserver"
)

const (
	sampleEvery = 2 * time.Second
	// A chart spans half a minute at the start, and grows to five.
	leastSamples, keptSamples = 16, 151
	// A chart is drawn in a box of this height, with one unit across for each sample.
	chartHeight = 100
)

// history keeps recent totals, so that the charts are full when the page is opened.
type history struct {
	mu      sync.Mutex
	samples []tserver.Totals // oldest first
}

func (h *history) follow(totals func() tserver.Totals) (stop func()) {
	h.add(totals())
	stopped := make(chan struct{})
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for tick := time.Tick(sampleEvery); ; {
			select {
			case <-tick:
				h.add(totals())
			case <-stopped:
				return
			}
		}
	})
	return func() { close(stopped); sampling.Wait() }
}

func (h *history) add(sample tserver.Totals) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == keptSamples {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	h.samples = append(h.samples, sample)
}

type charts struct{ Memory, Spills, Log, Compactions chart }

// chart has lines on one scale, from 0 to their peak.
type chart struct {
	Title, Peak, Span string
	Width             int
	Lines             []line
	// OneOfMany says that the figures beside it are a cluster's, while it is one server's.
	OneOfMany bool
}

// line has a class for its colour, and SVG's points for itself and the area under it.
type line struct{ Class, Points, Area string }

func (h *history) charts(clustered bool) charts {
	h.mu.Lock()
	samples := slices.Clone(h.samples)
	h.mu.Unlock()
	width := max(len(samples), leastSamples) - 1
	span := status.Time(0).Until(status.Time(int64(width) * sampleEvery.Milliseconds()))
	level := func(title string, read func(tserver.Totals) int64) chart {
		var values []float64
		for _, s := range samples {
			values = append(values, float64(read(s)))
		}
		peak := slices.Max(values)
		return chart{title, status.Bytes(peak).String(), span, width, []line{draw("level", values, peak, width)}, clustered}
	}
	rate := func(read func(tserver.Totals) uint64) []float64 {
		values := make([]float64, len(samples))
		for i := 1; i < len(samples); i++ {
			// A deleted table takes its counts with it.
			values[i] = max(float64(read(samples[i]))-float64(read(samples[i-1])), 0) / sampleEvery.Seconds()
		}
		return values
	}
	completed := rate(func(s tserver.Totals) uint64 { return s.CompletedMincs + s.CompletedMajcs })
	failed := rate(func(s tserver.Totals) uint64 { return s.FailedMincs + s.FailedMajcs })
	peak := max(slices.Max(completed), slices.Max(failed))
	lines := []line{draw("level", completed, peak, width)}
	if slices.Max(failed) > 0 {
		lines = append(lines, draw("failed", failed, peak, width))
	}
	return charts{
		Memory:      level("Memory in memtables", func(s tserver.Totals) int64 { return s.MemoryBytes }),
		Spills:      level("Bytes in spills", func(s tserver.Totals) int64 { return s.SpilledBytes }),
		Log:         level("Bytes in the log", func(s tserver.Totals) int64 { return s.LogBytes }),
		Compactions: chart{"Compactions completed and failed", humanize.Commaf(peak) + "/s", span, width, lines, clustered},
	}
}

// draw puts the last value at the right edge.
func draw(class string, values []float64, peak float64, width int) line {
	var points strings.Builder
	left := width + 1 - len(values)
	for i, value := range values {
		if value > 0 {
			value /= peak
		}
		fmt.Fprintf(&points, "%d,%.0f ", left+i, chartHeight*(1-value))
	}
	return line{class, points.String(), fmt.Sprintf("%s%d,%d %d,%d", &points, width, chartHeight, left, chartHeight)}
}
