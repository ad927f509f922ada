package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/cell"
	"tabletd/internal/cells"
	"tabletd/internal/stress/rig"
	"tabletd/thrift/admin"
)

const (
	phaseAtRest    = "no move"
	phaseFollowed  = "half the rate, with a standby"
	metricHeld     = "longest write ms"
	metricWorstLag = "longest lag ms"
	metricLagP50   = "p50 lag ms"
	metricLagP99   = "p99 lag ms"

	// During hand-overs each connection writes steadyCells, at most once in steadyEvery.
	steadyCells, steadyEvery = 100, 10 * time.Millisecond
	restBetweenMoves         = 500 * time.Millisecond

	lagEvery = 50 * time.Millisecond
)

func handOver(s *sheet) {
	trials := s.onEachSize("handover")
	s.describe(fmt.Sprintf("A tablet of %d cells or %d is moved back and forth, with the default throttle and compactions, while %d connections to a third server each write %d cells every %v. "+
		"Each figure is the longest write that overlaps a move, copy included, or the rest before it.", trials[0].Cells, trials[1].Cells, connections, steadyCells, steadyEvery),
		metricHeld, metricP50, metricSeconds, metricFiles)
	for i, t := range trials {
		s.atMost(250, s.row(phaseMove+", "+tabletSizes[i], t, phaseMove).Max(metricHeld), "ms", "longest write during any move, "+tabletSizes[i])
		s.row(phaseAtRest+", "+tabletSizes[i], t, phaseAtRest)
	}
}

func runHandOver(r *run) error {
	return r.onCluster([]string{noBalancing, oneTablet}, func(c *clusterRun) error {
		return c.withTable(c.Servers[2], 1+connections, nil, map[string]*rig.Server{string(anyRow): c.Servers[0]}, func(t *cells.Table) error {
			set := cells.Set{Count: r.Cells}
			if _, err := t.Ingest(c.ctx, set, connections); err != nil {
				return err
			}
			var stop atomic.Bool
			var writers errgroup.Group
			var log cells.Log
			writers.Go(func() (err error) {
				feed := cells.Feed{Set: cells.Set{First: set.Count, Count: cells.Endless}, Workers: connections, Size: steadyCells, Every: steadyEvery, Stop: &stop}
				log, err = (&cells.Table{Name: t.Name, Clients: t.Clients[1:]}).Write(c.ctx, feed)
				return err
			})
			spans, err := c.moveBackAndForth(t)
			stop.Store(true)
			if err := errors.Join(err, writers.Wait()); err != nil {
				return err
			}
			for phase, spans := range spans {
				for i, span := range spans {
					sample, took := c.outcome[phase][i], log.During(span).Milliseconds()
					if len(took) == 0 {
						return errors.New("a move met no write")
					}
					sample[metricHeld], sample[metricP50] = results.Percentile(took, 100), results.Percentile(took, 50)
				}
			}
			set.Count += log.Cells
			return c.want(t, set)
		})
	})
}

// moveBackAndForth returns when each sample of each phase was taken.
func (c *clusterRun) moveBackAndForth(t *cells.Table) (map[string][]cells.Call, error) {
	spans := map[string][]cells.Call{}
	timed := func(phase string, do func() error) (results.Sample, error) {
		start := time.Now()
		sample, err := c.measure(phase, 0, do)
		spans[phase] = append(spans[phase], cells.Call{Start: start, End: time.Now()})
		return sample, err
	}
	for move := range 2 * c.Rounds {
		to := c.Servers[1-move%2]
		if _, err := timed(phaseAtRest, func() error { time.Sleep(restBetweenMoves); return nil }); err != nil {
			return nil, err
		}
		sample, err := timed(phaseMove, func() error { return c.move(t, to) })
		if err != nil {
			return nil, err
		}
		_, bytes, err := c.filesOf(t, to)
		if err != nil {
			return nil, err
		}
		sample[metricFiles] = float64(bytes) / peer.MiB
	}
	return spans, nil
}

func standbyLag(s *sheet) {
	t := trial{Kind: "standby_lag", Variant: variantPrivate, Cells: s.size(ingestCells), Rounds: cmp.Or(s.runs, usualRuns)}
	s.describe(fmt.Sprintf("%d cells are written to one tablet as fast as they go, and then to another, which has a standby, at half that rate. "+
		"tabletd_standby_lag_seconds is read every %v.", t.Cells, lagEvery), metricRate, metricWorstLag, metricLagP99, metricLagP50, metricScrapes, metricServerCPU)
	s.attempt(t, 0)
	peak, followed := s.row("peak, with no standby", t, phaseIngest), s.row(phaseFollowed, t, phaseFollowed)
	s.atMost(1000, followed.Max(metricWorstLag), "ms", "longest lag")
	s.atLeast(0.48, ratio(followed, peak, metricRate), results.Times, "rate kept up meanwhile, against the peak")
}

func runStandbyLag(r *run) error {
	return r.onCluster([]string{noBalancing}, func(c *clusterRun) error {
		owner, set := c.Servers[0], cells.Set{Count: r.Cells}
		onOwner := map[string]*rig.Server{string(anyRow): owner}
		for range r.Rounds {
			var peak results.Sample
			err := c.withTable(owner, connections, nil, onOwner, func(t *cells.Table) (err error) {
				if peak, err = c.measure(phaseIngest, set.Count, func() error {
					_, err := t.Write(c.ctx, cells.Feed{Set: set, Workers: connections})
					return err
				}); err != nil {
					return err
				}
				return c.want(t, set)
			})
			if err == nil {
				err = c.withTable(owner, connections, nil, onOwner, func(t *cells.Table) error { return c.follow(t, owner, set, peak[metricRate]/2) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// follow writes a set at a rate to a table that it gives a standby.
func (c *clusterRun) follow(t *cells.Table, owner *rig.Server, set cells.Set, rate float64) error {
	root, change := t.Clients[0], &admin.ConfigChange{ToSet: map[string]string{"table.standby.count": "1"}}
	if err := root.Admin.UpdateConfig(c.ctx, root.Credential, &admin.ConfigScope{Table: &t.Name}, change); err != nil {
		return err
	}
	if _, err := c.AwaitStandbys(c.ctx, t.Name, 1); err != nil {
		return err
	}
	var lags []float64
	sample, err := c.measure(phaseFollowed, set.Count, func() error {
		writing, done := context.WithCancel(c.ctx)
		var watcher errgroup.Group
		watcher.Go(func() error {
			for due := time.Tick(lagEvery); writing.Err() == nil; <-due {
				metrics, err := owner.Metrics(c.ctx)
				if err != nil {
					return err
				}
				lags = append(lags, 1000*metrics["tabletd_standby_lag_seconds"])
			}
			return nil
		})
		// By a schedule, so that a slow call is made up for.
		var sent atomic.Int64
		start := time.Now()
		_, err := cells.Feed{Set: set, Workers: connections}.Run(c.ctx, func(writer int, batch []cell.Mutation) error {
			before := sent.Add(int64(len(batch))) - int64(len(batch))
			time.Sleep(time.Until(start.Add(time.Duration(float64(before) / rate * float64(time.Second)))))
			return t.Clients[writer].Write(c.ctx, t.Name, batch)
		})
		done()
		return errors.Join(err, watcher.Wait())
	})
	if err != nil {
		return err
	}
	sample[metricScrapes], sample[metricWorstLag] = float64(len(lags)), results.Percentile(lags, 100)
	sample[metricLagP99], sample[metricLagP50] = results.Percentile(lags, 99), results.Percentile(lags, 50)
	if !(sample[metricWorstLag] > 0) {
		return errors.New("no reading showed any lag: raise -scale")
	}
	return c.want(t, set)
}
