package manager

import (
	"context"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/internal/guard"
	"tabletd/internal/tserver"
	"tabletd/iterator"
)

const viewBatchBytes = 128 << 10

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
	spec.Ranges = tserver.JoinRanges(spec.Ranges)
	life, stop := context.WithCancel(context.Background())
	return &viewScanner{manager: m, spec: spec, life: life, stop: stop}
}

func (*viewScanner) PinnedBytes() int64 { return 0 }

func (s *viewScanner) Close() { s.stop() }

func (s *viewScanner) Next(ctx context.Context) (*codec.Entries, error) {
	if s.err != nil {
		return nil, s.err
	}
	defer context.AfterFunc(ctx, s.stop)()
	batch := codec.NewEntries()
	s.err = guard.Run(s.life, s.manager.host.Limits().ScanStallTimeout, &s.progress, func() error { return s.fill(batch) })
	if s.err != nil {
		s.stop()
		return nil, s.err
	}
	if batch.Len() == 0 {
		return nil, nil
	}
	return batch, nil
}

func (s *viewScanner) fill(batch *codec.Entries) (err error) {
	if s.stack == nil {
		v := s.manager.snapshotView(s.spec.Table)
		env := iterator.Env{Context: s.life, Scope: iterator.Scan, TableID: string(s.spec.Table), Authorizations: s.spec.Authorizations}
		s.stack, err = s.manager.registry.Build(env, nil, s.spec.Iterators, func() (iterator.Iterator, error) {
			return &viewSource{view: v, columns: s.spec.Columns, progress: &s.progress}, nil
		})
		if err != nil {
			return err
		}
	}
	for len(s.spec.Ranges) > 0 && batch.Size() < viewBatchBytes {
		if !s.sought {
			if err := s.stack.Seek(s.spec.Ranges[0], cell.Families{}); err != nil {
				return err
			}
		}
		e, err := s.stack.Next()
		if err != nil {
			return err
		}
		s.progress.Tick()
		if s.sought = e != nil; !s.sought {
			s.spec.Ranges = s.spec.Ranges[1:]
			continue
		}
		batch.Add(e)
	}
	return nil
}
