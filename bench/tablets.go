package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
)

const (
	phaseSplit    = "split"
	variantSingly = "singly"
)

// idleTime scales how long a server is left alone.
func (s *suite) idleTime(full time.Duration) time.Duration {
	return max(time.Duration(float64(full)*s.scale), time.Second)
}

func splits(s *sheet) {
	s.describe("Splits added to an empty table, in random order.", metricSeconds, metricRate, metricCPU, metricServerCPU, metricPeak)
	of := func(n int, variant string) trial {
		return trial{Kind: "splits", Variant: variant, Tablets: s.size(n) + 1}
	}
	trials := []trial{of(1000, ""), of(10_000, ""), of(100_000, ""), of(100, variantSingly), of(1000, variantSingly)}
	s.race(each(usualRuns, trials...)...)
	rows := make([]results.Samples, len(trials))
	for i, t := range trials {
		how := "in one call"
		if t.Variant == variantSingly {
			how = "one at a time"
		}
		rows[i] = s.row(fmt.Sprintf("%d %s", t.Tablets-1, how), t, phaseSplit)
		if i > 0 && t.Variant == trials[i-1].Variant {
			s.atMost(aboutTen, ratio(rows[i], rows[i-1], metricSeconds), results.Times,
				fmt.Sprintf("time of %d against %d, %s", t.Tablets-1, trials[i-1].Tablets-1, how))
		}
	}
	s.atMost(10, rows[1].Median(metricSeconds), "s", fmt.Sprintf("time of %d in one call", trials[1].Tablets-1))
}

func runSplits(r *run) error {
	t, err := r.startWithTable(nil, 1, 0)
	if err != nil {
		return err
	}
	rows := cells.Splits(r.Tablets)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	perCall := len(rows)
	if r.Variant == variantSingly {
		perCall = 1
	}
	if _, err := r.measure(phaseSplit, len(rows), func() error {
		for some := range slices.Chunk(rows, perCall) {
			if err := t.Split(r.ctx, some...); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return t.WantTablets(r.ctx, r.Tablets)
}

func splitPause(s *sheet) {
	small := trial{Kind: "split_pause", Cells: s.size(30_000), Writers: 2, Tablets: max(s.size(100), 5) + 1}
	large := small
	large.Cells = s.size(ingestCells)
	s.describe(fmt.Sprintf("%d splits each cut a sliver off one tablet, while two writers send up to 100,000 cells a second. "+
		"A split's pause is the longest write that overlaps it.", small.Tablets-1),
		metricP99, metricP50, metricLongest, metricSeconds, metricRate)
	s.race(each(slowRuns, small, large)...)
	for _, t := range []trial{small, large} {
		pauses := s.row(fmt.Sprintf("from %d cells", t.Cells), t, phaseSplit)
		s.atMost(100, pauses.Median(metricP99), "ms", fmt.Sprintf("99th percentile of pauses, from %d cells", t.Cells))
	}
}

func runSplitPause(r *run) error {
	const between = 25 * time.Millisecond
	t, err := r.startWithTable(nil, 1, connections)
	if err != nil {
		return err
	}
	// No flush follows, so the first split meets full memtables.
	if _, err := t.Write(r.ctx, cells.Feed{Set: cells.Set{Count: r.Cells}, Workers: connections}); err != nil {
		return err
	}
	var log cells.Log
	var spans []cells.Call
	sample, err := r.measure(phaseSplit, 0, func() error {
		var stop atomic.Bool
		group, ctx := errgroup.WithContext(r.ctx)
		group.Go(func() (err error) {
			steady := cells.Set{First: r.Cells, Count: cells.Endless}
			log, err = t.Write(ctx, cells.Feed{Set: steady, Workers: r.Writers, Size: 100, Every: 2 * time.Millisecond, Stop: &stop})
			return err
		})
		group.Go(func() error {
			defer stop.Store(true)
			// Together the slivers are a hundredth of the rows, so the tablet keeps its size.
			for _, row := range cells.Splits(100 * r.Tablets)[:r.Tablets-1] {
				time.Sleep(between)
				start := time.Now()
				if err := t.Split(ctx, row); err != nil {
					return err
				}
				spans = append(spans, cells.Call{Start: start, End: time.Now()})
			}
			return nil
		})
		return group.Wait()
	})
	if err != nil {
		return err
	}
	// A percentile of all writes would hide the pauses: a held writer sends only one.
	pauses := make([]float64, len(spans))
	for i, span := range spans {
		pauses[i] = slices.Max(append(log.During(span).Milliseconds(), 0))
	}
	addLatencies(sample, pauses)
	sample[metricRate] = float64(log.Cells) / sample[metricSeconds]
	if err := t.WantTablets(r.ctx, r.Tablets); err != nil {
		return err
	}
	return r.scan(t, cells.Set{Count: r.Cells + log.Cells}.Digest())
}

func manyTablets(s *sheet) {
	one := trial{Kind: "load", Cells: s.size(ingestCells), Writers: connections, Tablets: 1}
	many := one
	many.Tablets = s.size(1000)
	restart := trial{Kind: "restart", Cells: s.size(100_000), Tablets: s.size(10_000), Idle: s.idleTime(10 * time.Second)}
	s.describe("Ingest by four writers into even tablets. Then a start after a clean stop, of tablets that share a file, and the idle time after it.",
		metricSeconds, metricRate, metricCPU, metricCore, metricPeak, metricDisk, metricRuns, metricOwing)
	s.race(append(each(usualRuns, one, many), each(slowRuns, restart)...)...)
	base := s.row("ingest into 1", one, phaseIngest)
	spread := s.row(fmt.Sprintf("ingest into %d", many.Tablets), many, phaseIngest)
	s.atLeast(0.7, ratio(spread, base, metricRate), results.Times, fmt.Sprintf("rate into %d tablets against one", many.Tablets))
	name := fmt.Sprintf("start with %d", restart.Tablets)
	s.atMost(5, s.row(name, restart, phaseStart).Median(metricSeconds), "s", name)
	name = fmt.Sprintf("idle with %d", restart.Tablets)
	s.atMost(1, s.row(name, restart, phaseIdle).Median(metricCore), "% of a core", name)
}

func runRestart(r *run) error {
	t, err := r.startWithTable(nil, 1, 1)
	if err != nil {
		return err
	}
	set := cells.Set{Count: r.Cells}
	if _, err := t.Ingest(r.ctx, set, 1); err != nil {
		return err
	}
	if err := t.Split(r.ctx, cells.Splits(r.Tablets)...); err != nil {
		return err
	}
	if err := r.server.Stop(); err != nil {
		return fmt.Errorf("stop: %w", err)
	}
	if err := r.measureStart(0); err != nil {
		return err
	}
	if t, err = r.server.Open(r.ctx, t.Name, 1); err != nil {
		return err
	}
	if err := t.WantTablets(r.ctx, r.Tablets); err != nil {
		return err
	}
	time.Sleep(r.Idle / 10) // the start's own work may outlast it
	if _, err := r.measureIdle(); err != nil {
		return err
	}
	return r.scan(t, set.Digest())
}

func empty(s *sheet) {
	t := trial{Kind: "empty", Idle: s.idleTime(3 * time.Second)}
	s.describe("A first start, and the server a little later.", metricSeconds, metricServerCPU, metricPeak, metricDisk)
	s.race(each(slowRuns, t)...)
	s.row("start", t, phaseStart)
	idle := s.row("idle", t, phaseIdle)
	s.atMost(100, idle.Max(metricDisk), "MiB", "disk")
	s.atMost(100, idle.Max(metricPeak), "MiB", "peak resident memory")
}

func runEmpty(r *run) error {
	if err := r.measureStart(0); err != nil {
		return err
	}
	sample, err := r.measureIdle()
	if err == nil {
		sample[metricDisk], err = diskMiB(r.dataDir)
	}
	return err
}
