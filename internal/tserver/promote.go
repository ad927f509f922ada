package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/compact"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/logrecord"
	"tabletd/internal/standby"
	"tabletd/memtable"
	"tabletd/volume"
)

// replayFileBytes bounds the memory in which a log becomes files.
const replayFileBytes = 32 << 20

// Lost reports whether a tablet needs the private volume of a server that is down.
func Lost(c *catalog.Catalog, record *catalog.Tablet) bool {
	return c.SourceOf(record) == nil && c.Meta().HomeOf(record) != ""
}

// Promote makes this server the owner of a lost tablet, and releases the succession.
// What the standby had only in its log becomes spills, so that the tablet loads as any
// other does, whatever its table's settings.
func (s *Server) Promote(ctx context.Context, lost *catalog.Tablet, heir *standby.Succession) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Whoever takes this from the channel decides the spills' fate.
	type inheritance struct {
		record *catalog.Tablet
		spills []catalog.Ref
	}
	result := make(chan inheritance, 1)
	var progress guard.Progress
	err := guard.Run(ctx, s.limits().StallTimeout, &progress, func() error {
		record, spills, err := s.inherit(ctx, lost, heir, progress.Tick)
		result <- inheritance{record, spills}
		return err
	})
	if err != nil {
		go func() {
			s.cleaner.discard((<-result).spills...)
			heir.Release()
		}()
		return err
	}
	got := <-result
	return s.catalog.Commit(ctx, catalog.Change{
		Tablets: []catalog.TabletID{lost.ID},
		Build: func(e *catalog.Edit) error {
			old, self := e.Tablets[0], s.catalog.Member(s.run)
			if self == nil {
				return catalog.ErrEvicted
			} else if !Lost(s.catalog, old) || old.Epoch != lost.Epoch || !slices.EqualFunc(old.Files, lost.Files, catalog.Ref.Same) {
				return errors.New("its server has come back, or another standby has taken over")
			}
			aside := old.Clone()
			if heir.Lossless {
				aside.Logs = nil // or a shared log would wait for a server that is gone for good
			}
			if e.SetAside(aside); len(old.Former) > 0 {
				e.SetAside(Returned(aside))
			}
			record := e.Update(old)
			record.Files, record.FlushedSeq, record.Clock = got.record.Files, got.record.FlushedSeq, got.record.Clock
			record.CompactionID, record.Owner, record.Epoch = got.record.CompactionID, "", old.Epoch+1
			record.MovingTo, record.Former = "", nil
			if record.DropStandby(s.Home()); !heir.Lossless {
				record.Logs = nil
			}
			if !s.Resting(record) {
				record.Owner = s.run
			}
			return CanHost(e.Meta, self, record)
		},
		Settled: func(applied bool) {
			if heir.Release(); !applied {
				s.cleaner.discard(got.spills...)
			}
		},
	})
}

// inherit returns a record with the files and counters that the tablet is to have, and
// the spills that it has written for that, even after an error.
func (s *Server) inherit(ctx context.Context, lost *catalog.Tablet, heir *standby.Succession, progress func()) (_ *catalog.Tablet, spills []catalog.Ref, _ error) {
	var parts []*catalog.Tablet
	clock, compactionID := lost.Clock, lost.CompactionID
	for _, p := range heir.Parts {
		part := &catalog.Tablet{Rows: catalog.Rows(p.Rows)}
		for _, ref := range p.Record.Files {
			if ref, ok := narrow(ref, p.Rows, estimates(nil).lookUp, 1); ok {
				part.Files = append(part.Files, ref)
			}
		}
		w := &replayWriter{progress: progress, place: func(age uint64) (volume.Volume, string) {
			name := datadir.FileName(true, lost.Table, s.run, s.files.serial.Add(1))
			spills = append(spills, catalog.Ref{File: catalog.File{Volume: s.volumes.Log.ID, Name: name}, Rows: part.Rows, Age: age, Raw: true})
			return s.volumes.Log, name
		}, written: func(bytes int64) {
			spill := &spills[len(spills)-1]
			spill.Size, spill.Bytes = bytes, bytes
			part.Files = slices.Insert(part.Files, 0, *spill)
		}}
		err := p.Replay(func(header logrecord.Header, cells []byte) error {
			clock = max(clock, header.Clock)
			return w.add(ctx, header, cells)
		})
		if err = errors.Join(err, w.flush(ctx)); err != nil {
			return nil, spills, err
		}
		parts, compactionID = append(parts, part), min(compactionID, p.Record.CompactionID)
	}
	joined := join(parts)
	// Spills come first. Each part has its own first already, so none of its references passes another.
	files := slices.DeleteFunc(slices.Clone(joined.Files), func(r catalog.Ref) bool { return !r.Raw })
	files = append(files, slices.DeleteFunc(joined.Files, func(r catalog.Ref) bool { return r.Raw })...)
	for _, ref := range files {
		if err := s.files.checkExists(ctx, ref.File); err != nil {
			return nil, spills, err
		}
		progress()
	}
	return &catalog.Tablet{Files: files, FlushedSeq: max(lost.FlushedSeq, heir.Through), Clock: clock, CompactionID: compactionID}, spills, nil
}

// replayWriter puts one tablet's log records into raw files, oldest first.
type replayWriter struct {
	// place says where a file goes whose newest write is age, and written follows its commit.
	place    func(age uint64) (volume.Volume, string)
	written  func(bytes int64)
	progress func()

	cells   *memtable.Table
	scratch memtable.Batch
	bytes   int64
	last    uint64
}

func (w *replayWriter) add(ctx context.Context, header logrecord.Header, cells []byte) error {
	if err := w.scratch.Load(cells); err != nil {
		return fmt.Errorf("log record with sequence number %d: %w", header.Seq, err)
	}
	if w.progress(); w.cells == nil {
		w.cells = memtable.New()
	}
	w.cells.Apply(&w.scratch)
	if w.bytes, w.last = w.bytes+w.scratch.Cost(), header.Seq; w.bytes >= replayFileBytes {
		return w.flush(ctx)
	}
	return context.Cause(ctx)
}

func (w *replayWriter) flush(ctx context.Context) error {
	if w.cells == nil {
		return nil
	}
	snapshot := w.cells.Snapshot()
	defer snapshot.Release()
	w.cells.Release()
	w.cells, w.bytes = nil, 0
	info, err := compact.Write(ctx, compact.Job{
		Input: func() cell.Cursor { return snapshot.Cursor() }, Progress: w.progress, Counts: new(compact.Counts),
		Choose: func() (volume.Volume, string, error) {
			v, name := w.place(w.last)
			return v, name, nil
		},
	})
	if err == nil && info.Entries > 0 {
		w.written(info.Bytes)
	}
	return err
}
