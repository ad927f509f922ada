package manager

import (
	"bytes"
	"context"
	"slices"

	"tabletd/cell"
	"tabletd/internal/guard"
	"tabletd/internal/tserver"
	"tabletd/iterator"
)

// A batch of a view ends at either limit.
const (
	viewBatchEntries = 1024
	viewBatchBytes   = 512 << 10
)

// viewScanner scans a view as of its first read.
type viewScanner struct {
	manager *Manager
	spec    tserver.ScanSpec
	life    context.Context
	stop    context.CancelFunc
	err     error

	// What follows belongs to fill, which may outlive a failed Next.
	progress guard.Progress
	stack    iterator.Iterator
	sought   bool // whether the stack is within spec.Ranges[0]
}

func (m *Manager) scanView(spec tserver.ScanSpec) tserver.Scanner {
	spec.Ranges = joinRanges(spec.Ranges)
	life, stop := context.WithCancel(context.Background())
	return &viewScanner{manager: m, spec: spec, life: life, stop: stop}
}

func (*viewScanner) PinnedBytes() int64 { return 0 }

func (s *viewScanner) Close() { s.stop() }

func (s *viewScanner) Next(ctx context.Context) ([]cell.Entry, error) {
	if s.err != nil {
		return nil, s.err
	}
	defer context.AfterFunc(ctx, s.stop)()
	var batch []cell.Entry
	s.err = guard.Run(s.life, s.manager.host.Limits().ScanStallTimeout, &s.progress, func() (err error) {
		batch, err = s.fill()
		return err
	})
	if s.err != nil {
		s.stop()
		return nil, s.err
	}
	return batch, nil
}

func (s *viewScanner) fill() (batch []cell.Entry, err error) {
	if s.stack == nil {
		v := s.manager.snapshotView(s.spec.Table)
		env := iterator.Env{Context: s.life, Scope: iterator.Scan, TableID: string(s.spec.Table), Authorizations: s.spec.Authorizations}
		s.stack, err = s.manager.registry.Build(env, nil, s.spec.Iterators, func() (iterator.Iterator, error) {
			return &viewSource{view: v, columns: s.spec.Columns, progress: &s.progress}, nil
		})
		if err != nil {
			return nil, err
		}
	}
	for size := 0; len(s.spec.Ranges) > 0 && len(batch) < viewBatchEntries && size < viewBatchBytes; {
		if !s.sought {
			if err := s.stack.Seek(s.spec.Ranges[0], cell.Families{}); err != nil {
				return nil, err
			}
		}
		e, err := s.stack.Next()
		if err != nil {
			return nil, err
		}
		s.progress.Tick()
		if s.sought = e != nil; !s.sought {
			s.spec.Ranges = s.spec.Ranges[1:]
			continue
		}
		batch = append(batch, cell.Entry{Key: *e.Key.Clone(), Value: bytes.Clone(e.Value)})
		size += len(e.Key.Row) + len(e.Key.Qualifier) + len(e.Value)
	}
	return batch, nil
}

// joinRanges sorts ranges and joins those that overlap, in place.
func joinRanges(ranges []cell.Range) []cell.Range {
	ranges = slices.DeleteFunc(ranges, func(r cell.Range) bool {
		_, holdsKeys := r.Intersect(cell.Range{})
		return !holdsKeys
	})
	startsBefore := func(a, b cell.Range) bool {
		if a.Start == nil || b.Start == nil {
			return b.Start != nil
		}
		c := a.Start.Compare(b.Start)
		return c < 0 || c == 0 && a.StartInclusive && !b.StartInclusive
	}
	slices.SortFunc(ranges, func(a, b cell.Range) int {
		switch {
		case startsBefore(a, b):
			return -1
		case startsBefore(b, a):
			return 1
		}
		return 0
	})
	joined := ranges[:min(1, len(ranges))]
	for _, r := range ranges[len(joined):] {
		last := &joined[len(joined)-1]
		if _, overlaps := last.Intersect(r); !overlaps {
			joined = append(joined, r)
		} else if last.Stop != nil && !r.AfterStop(last.Stop) {
			last.Stop, last.StopInclusive = r.Stop, r.StopInclusive
		}
	}
	return joined
}
