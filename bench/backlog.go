package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
	"tabletd/thrift/admin"
)

const (
	metricMostFiles = "most files"
	metricSlowed    = "slowed writes"

	backlogBudget = 2 * peer.MiB
	// filesBound is where writes are held, with the default table.file.max. Two
	// memtables, and each write that was let in, may still become a file.
	filesBound = 45 + 2 + connections
)

func backlog(s *sheet) {
	t := trial{Kind: "backlog", Cells: s.size(ingestCells), Writers: connections}
	s.describe(fmt.Sprintf("%d cells into one tablet whose compactions cannot keep up: the budget is %d MiB, and each compaction rewrites all that it can.",
		t.Cells, backlogBudget/peer.MiB), metricRate, metricMostFiles, metricSlowed, metricP50, metricP99, metricLongest, metricOwing)
	s.race(each(slowRuns, t)...)
	samples := s.row("ingest", t, phaseIngest)
	s.atMost(filesBound, samples.Max(metricMostFiles), "files", "most files of the tablet")
	s.atLeast(1, samples.Min(metricSlowed), "writes", "slowed, or compactions were never behind")
}

func runBacklog(r *run) error {
	t, err := r.startWithTable(map[string]string{"tserver.memory.maps.max": fmt.Sprint(backlogBudget)}, 1, r.Writers)
	if err != nil {
		return err
	}
	if err := t.Configure(r.ctx, &admin.ConfigChange{ToSet: map[string]string{"table.compaction.major.ratio": "1"}}); err != nil {
		return err
	}
	set := cells.Set{Count: r.Cells}
	var sample results.Sample
	var done atomic.Bool
	var group errgroup.Group
	group.Go(func() (err error) {
		defer done.Store(true)
		sample, err = r.measureIngest(phaseIngest, t, set)
		return err
	})
	var most int32
	err = peer.Await(r.ctx, 20*time.Millisecond, func() (bool, error) {
		tablets, err := t.Tablets(r.ctx)
		for _, tablet := range tablets {
			most = max(most, tablet.Files)
		}
		return done.Load(), err
	})
	if err := errors.Join(err, group.Wait()); err != nil {
		return err
	}
	sample[metricMostFiles] = float64(most)
	if sample[metricSlowed], err = r.server.Metric(r.ctx, "tabletd_writes_slowed_total"); err != nil {
		return err
	}
	return r.scan(t, set.Digest())
}
