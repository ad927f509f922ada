package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
	"tabletd/iterator"
	"tabletd/thrift/admin"
)

const (
	// longestBackoffAfter is how many failures take the back-off, which doubles
	// from 100 ms, to its limit of 10 s.
	longestBackoffAfter = 8
	// brokenTablets is four times the minc workers.
	brokenTablets = 16
	segmentBytes  = 64 * peer.MiB

	faultProperty = "table.iterator.minc.fault"
	failedMetric  = "tabletd_minc_failed_total"

	variantBroken = "broken"
	phaseDuring   = "during"
	phaseAfter    = "after"
)

// fault is a way to break a table's mincs.
type fault struct {
	// reason is what the server calls it.
	reason, about string
	properties    map[string]string
}

var (
	erroring  = fault{"iterator", "an iterator that errors", map[string]string{faultProperty: "30," + iterator.FaultClass}}
	noContext = fault{"context", "an invalid context", map[string]string{"table.class.loader.context": "missing"}}
	stalling  = fault{"stalled", "an iterator that stalls", map[string]string{faultProperty: "30," + iterator.FaultClass, faultProperty + ".opt.mode": "stall"}}
	faults    = []fault{erroring, noContext, stalling}
)

func (f fault) apply(ctx context.Context, t *peer.Table) error {
	return t.Configure(ctx, &admin.ConfigChange{ToSet: f.properties, Force: true})
}

// createBroken returns a table with the trial's cells in memory, and a flush that cannot end.
func (r *run) createBroken(name string, tablets int, f fault) (*peer.Table, error) {
	t, err := r.server.Create(r.ctx, name, tablets, 1)
	if err != nil {
		return nil, err
	}
	if err := f.apply(r.ctx, t); err != nil {
		return nil, err
	}
	if _, err := t.Write(r.ctx, cells.Feed{Set: cells.Set{Count: r.Cells}, Workers: 1}); err != nil {
		return nil, err
	}
	return t, t.Flush(r.ctx, false)
}

// awaitTablets waits until a condition holds of every tablet.
func (r *run) awaitTablets(t *peer.Table, what string, every time.Duration, holds func(*admin.TabletInfo) bool) error {
	const patience = 3 * time.Minute // more than the default stall timeout
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	if err := peer.Await(ctx, every, func() (bool, error) {
		tablets, err := t.Tablets(ctx)
		return !slices.ContainsFunc(tablets, func(i *admin.TabletInfo) bool { return !holds(i) }), err
	}); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

func (f fault) atLongestBackoff(i *admin.TabletInfo) bool {
	return i.Failure != nil && i.Failure.Reason == f.reason && i.Failure.Attempts >= longestBackoffAfter
}

func repair(s *sheet) {
	waiting := trial{Kind: "repair", Cells: s.size(10_000)}
	hung := trial{Kind: "repair_hung", Cells: waiting.Cells}
	s.describe(fmt.Sprintf("From the call that removes a bad setting until the %d cells are in a file, with nothing else to prompt the flush.", waiting.Cells),
		metricSeconds, metricRetryDue, metricFailures)
	s.race(entrant{[]trial{waiting}, slowRuns}, entrant{[]trial{hung}, usualRuns})
	for _, f := range faults {
		s.atMost(1, s.row(f.about, waiting, f.reason).Max(metricSeconds), "s", "slowest, for "+f.about)
	}
	const about = "an attempt that has just hung"
	s.atMost(1, s.row(about, hung, stalling.reason).Max(metricSeconds), "s", "slowest, for "+about)
}

// runRepair breaks several tables for each fault, so that they share the wait for the back-off.
func runRepair(r *run) error {
	if err := r.start(map[string]string{"tserver.compaction.stall.timeout": "250ms"}); err != nil {
		return err
	}
	all := slices.Repeat(faults, usualRuns)
	tables := make([]*peer.Table, len(all))
	for i, f := range all {
		var err error
		if tables[i], err = r.createBroken(fmt.Sprint("broken", i), 1, f); err != nil {
			return err
		}
	}
	for i, f := range all {
		var failure *admin.Failure
		var due time.Duration
		// The next retry must be too far off to pass for a prompt one.
		if err := r.awaitTablets(tables[i], "the longest back-off", 50*time.Millisecond, func(tablet *admin.TabletInfo) bool {
			if !f.atLongestBackoff(tablet) {
				return false
			}
			failure, due = tablet.Failure, time.Until(time.UnixMilli(tablet.Failure.GetNextRetryMs()))
			return due > 3*time.Second
		}); err != nil {
			return err
		}
		sample, err := r.measureRepair(tables[i], f)
		if err != nil {
			return err
		}
		sample[metricRetryDue], sample[metricFailures] = due.Seconds(), float64(failure.Attempts)
	}
	return nil
}

// runRepairHung repairs while the attempt still hangs, with the default stall timeout.
func runRepairHung(r *run) error {
	if err := r.start(nil); err != nil {
		return err
	}
	t, err := r.createBroken("broken", 1, stalling)
	if err != nil {
		return err
	}
	if err := r.awaitTablets(t, "the attempt", 10*time.Millisecond, func(i *admin.TabletInfo) bool { return i.ReservedBytes > 0 }); err != nil {
		return err
	}
	time.Sleep(100 * time.Millisecond) // an attempt reads its settings after it reserves
	_, err = r.measureRepair(t, stalling)
	return err
}

// measureRepair only watches the flush: asking for one would itself cut the back-off short.
func (r *run) measureRepair(t *peer.Table, f fault) (results.Sample, error) {
	sample, err := r.measure(f.reason, 0, func() error {
		if err := t.Configure(r.ctx, &admin.ConfigChange{ToUnset: slices.Collect(maps.Keys(f.properties))}); err != nil {
			return err
		}
		return r.awaitTablets(t, "the flush", time.Millisecond, func(i *admin.TabletInfo) bool {
			return i.Failure == nil && i.Files > 0 && i.MemtableBytes == 0
		})
	})
	if err != nil {
		return nil, err
	}
	return sample, r.scan(t, cells.Set{Count: r.Cells}.Digest())
}

func idleBroken(s *sheet) {
	t := trial{Kind: "idle_broken", Cells: max(s.size(100_000), 1000), Tablets: brokenTablets, Idle: s.idleTime(20 * time.Second)}
	s.describe(fmt.Sprintf("%d tablets retry a flush through an iterator that errors, at the longest back-off.", t.Tablets),
		metricCore, metricSeconds, metricServerCPU, metricFailures, metricPeak)
	s.race(each(slowRuns, t)...)
	s.atMost(1, s.row("idle", t, phaseIdle).Median(metricCore), "% of a core", "CPU")
}

func runIdleBroken(r *run) error {
	if err := r.start(nil); err != nil {
		return err
	}
	t, err := r.createBroken("broken", r.Tablets, erroring)
	if err != nil {
		return err
	}
	if err := r.awaitTablets(t, "the longest back-off", 100*time.Millisecond, erroring.atLongestBackoff); err != nil {
		return err
	}
	before, err := r.server.Metric(r.ctx, failedMetric)
	if err != nil {
		return err
	}
	sample, err := r.measureIdle()
	if err != nil {
		return err
	}
	after, err := r.server.Metric(r.ctx, failedMetric)
	if err != nil {
		return err
	}
	sample[metricFailures] = after - before
	return r.scan(t, cells.Set{Count: r.Cells}.Digest())
}

// isolationBudget is a tenth of the bytes of so many cells.
func isolationBudget(count int) int { return count * cells.Bytes / 10 }

func isolation(s *sheet) {
	count := max(s.size(10*peer.MemtableBytes/cells.Bytes+1), 100_000)
	control := trial{Kind: "isolation", Cells: count, Writers: connections, Tablets: brokenTablets}
	broken := control
	broken.Variant = variantBroken
	budget := isolationBudget(count)
	s.describe(fmt.Sprintf("Another table, of %d tablets, takes %d cells from three writers: ten times the budget of %d MiB. "+
		"A healthy table has one writer meanwhile, and a new one has four afterwards.", brokenTablets, count, budget/peer.MiB),
		metricRate, metricOtherRate, metricSeconds, metricCPU, metricP99, metricLongest, metricPeak, metricLog, metricSpilled)
	s.race(each(slowRuns, control, broken)...)
	for _, phase := range []string{phaseDuring, phaseAfter} {
		base := s.row(phase+", other table healthy", control, phase)
		s.atLeast(0.9, ratio(s.row(phase+", other table broken", broken, phase), base, metricRate), results.Times,
			"healthy rate "+phase+" the broken table's writes")
	}
	last := s.samples(broken, phaseAfter)
	s.atMost(float64(3*segmentBytes+2*budget)/peer.MiB, last.Max(metricLog), "MiB", "largest log")
	s.atMost(memoryGoalMiB(budget), last.Max(metricPeak), "MiB", "peak resident memory")
}

func runIsolation(r *run) error {
	other, err := r.startWithTable(map[string]string{
		"tserver.memory.maps.max": fmt.Sprint(isolationBudget(r.Cells)),
		"tserver.wal.max.size":    fmt.Sprint(segmentBytes),
	}, r.Tablets, connections-1)
	if err != nil {
		return err
	}
	if r.Variant == variantBroken {
		if err := erroring.apply(r.ctx, other); err != nil {
			return err
		}
	}
	during, duringErr := r.server.Create(r.ctx, phaseDuring, 1, 1)
	after, afterErr := r.server.Create(r.ctx, phaseAfter, 1, connections)
	if err := errors.Join(duringErr, afterErr); err != nil {
		return err
	}

	largestLog := r.watch("tabletd_wal_bytes")
	written, err := r.measureBeside(during, other)
	if err != nil {
		return err
	}
	// Or the control would be slowed by majcs that a broken table never starts.
	if err := errors.Join(during.Flush(r.ctx, true), during.Settle(r.ctx)); err != nil {
		return err
	}
	later := cells.Set{Count: r.Cells / 5}
	sample, err := r.measureIngest(phaseAfter, after, later)
	if err != nil {
		return err
	}
	logBytes, logErr := largestLog()
	spilled, spilledErr := r.server.Metric(r.ctx, "tabletd_spilled_bytes")
	if err := errors.Join(logErr, spilledErr); err != nil {
		return err
	}
	sample[metricLog], sample[metricSpilled] = logBytes/peer.MiB, spilled/peer.MiB
	if r.Variant == variantBroken && spilled == 0 {
		return errors.New("nothing was spilled, so the table was not broken")
	}
	return errors.Join(r.scan(during, written.Digest()), r.scan(after, later.Digest()), r.scan(other, cells.Set{Count: r.Cells}.Digest()))
}

// measureBeside writes to a table for as long as the other takes the trial's cells.
func (r *run) measureBeside(t, other *peer.Table) (written cells.Set, err error) {
	var log cells.Log
	sample, err := r.measure(phaseDuring, 0, func() error {
		var stop atomic.Bool
		group, ctx := errgroup.WithContext(r.ctx)
		group.Go(func() (err error) {
			log, err = t.Write(ctx, cells.Feed{Set: cells.Set{Count: cells.Endless}, Workers: len(t.Clients), Stop: &stop})
			return err
		})
		group.Go(func() error {
			defer stop.Store(true)
			_, err := other.Write(ctx, cells.Feed{Set: cells.Set{Count: r.Cells}, Workers: len(other.Clients)})
			return err
		})
		return group.Wait()
	})
	if err != nil {
		return written, err
	}
	sample[metricRate], sample[metricOtherRate] = float64(log.Cells)/sample[metricSeconds], float64(r.Cells)/sample[metricSeconds]
	addLatencies(sample, log.Milliseconds())
	return cells.Set{Count: log.Cells}, nil
}

// watch polls a metric until the function it returns is asked for the largest value.
func (r *run) watch(metric string) func() (float64, error) {
	var largest float64
	var stop atomic.Bool
	var group errgroup.Group
	group.Go(func() error {
		return peer.Await(r.ctx, 100*time.Millisecond, func() (bool, error) {
			value, err := r.server.Metric(r.ctx, metric)
			largest = max(largest, value)
			return stop.Load(), err
		})
	})
	return func() (float64, error) {
		stop.Store(true)
		err := group.Wait()
		return largest, err
	}
}
