package transfer

import (
	"container/heap"
	"context"
	"io"
	"os"
	"sync/atomic"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/rfile"
	"tabletd/internal/sstable"
	"tabletd/internal/tracing"
	"tabletd/internal/visibility"
)

// maxKnownLabels bounds the labels whose syntax a worker remembers, and their length.
const maxKnownLabels = 1024

// Target is where an import's files go.
type Target struct {
	// Table gives the groups, block size and compression.
	Table config.Table
	// MaxScannedBytes is the largest cell that a scan can return.
	MaxScannedBytes int
	// Store makes a synced file of what write writes, if anything.
	Store func(ctx context.Context, write func(io.Writer) error) (catalog.File, error)
}

// importing is the state of one Rewrite.
type importing struct {
	*Sources
	Target
	// taken counts the cells of the files that are accounted for, written or not.
	taken, badLabels, oversized atomic.Int64
}

// Rewrite stores what the files hold of each tablet's rows, and returns each tablet's
// references, the newest first.
func (s *Sources) Rewrite(ctx context.Context, tablets []Tablet, target Target) ([][]catalog.Ref, error) {
	job, in := s.dir.job, &importing{Sources: s, Target: target}
	pieces := plan(tablets, s.byName, cap(job.Workers))
	written := make([]catalog.Ref, len(pieces))
	err := job.each(ctx, len(pieces), func(ctx context.Context, i int, tick func()) error {
		return tracing.Step(ctx, "rewrite files", func(ctx context.Context) (err error) {
			written[i], err = in.writePiece(ctx, pieces[i], tick)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	// Reading by rows trusts the indexes, which some codecs leave without a checksum.
	if taken := in.taken.Load(); s.whole && taken != job.Expected.Load() {
		return nil, s.dir.named("", refusef("its files hold %d cells, and their indexes say %d: `tabletd dump` finds the damaged one", taken, job.Expected.Load()))
	}
	if n := in.badLabels.Load(); n > 0 {
		job.Warnf("cells with a malformed visibility label (%d in all) are stored, and as in Accumulo no scan shows them", n)
	}
	if n := in.oversized.Load(); n > 0 {
		job.Warnf("cells larger than general.server.message.size.max (%d in all) are stored: raise that, or the scans that meet them fail", n)
	}
	refs := make([][]catalog.Ref, len(tablets))
	for i, ref := range written {
		if ref.Size > 0 {
			refs[pieces[i].tablet] = append(refs[pieces[i].tablet], ref)
		}
	}
	return refs, nil
}

// pieceWriter writes one output.
type pieceWriter struct {
	*importing
	piece
	meter
	opened   []*rfile.File
	grouping *grouping
	out      *sstable.Writer
	dropped  int64
	// wellFormed has the verdicts on recent labels.
	wellFormed map[string]bool
}

// writePiece returns a reference with no size if the piece has no cells.
func (in *importing) writePiece(ctx context.Context, p piece, tick func()) (catalog.Ref, error) {
	w := &pieceWriter{
		importing: in, piece: p, meter: meter{ctx: ctx, job: in.dir.job, tick: tick},
		grouping: newGrouping(in.Table.Groups), wellFormed: map[string]bool{},
	}
	var handles []*os.File
	defer func() {
		for _, file := range handles {
			_ = file.Close() // only read
		}
	}()
	for _, f := range p.files {
		file, _, opened, err := in.dir.openRFile(f.Name)
		if err != nil {
			return catalog.Ref{}, err
		}
		handles, w.opened = append(handles, file), append(w.opened, opened)
	}
	var info sstable.Info
	stored, err := in.Store(ctx, func(to io.Writer) (err error) {
		w.out = sstable.NewWriter(to, sstable.WriterOptions{BlockBytes: in.Table.BlockBytes, Uncompressed: in.Table.Uncompressed})
		for group := 0; group < w.grouping.len() && err == nil; group++ {
			err = w.writeGroup(group)
		}
		if err == nil && w.written > 0 {
			info, err = w.out.Finish()
		}
		return err
	})
	// A file that is still being copied can look damaged, or hold other cells than were planned for.
	for i, file := range handles {
		before := in.byName[p.files[i].Name].stat
		if now, err := file.Stat(); err == nil && (!os.SameFile(before, now) || now.Size() != before.Size() || !now.ModTime().Equal(before.ModTime())) {
			return catalog.Ref{}, in.dir.named(p.files[i].Name, refusef("it changed during the import"))
		}
	}
	if err != nil {
		return catalog.Ref{}, err
	}
	in.taken.Add(w.written + w.dropped)
	tracing.Annotate(ctx, tracing.Volume.String(string(stored.Volume)), tracing.Entries.Int64(info.Entries), tracing.Bytes.Int64(info.Bytes))
	return catalog.Ref{File: stored, Size: info.Bytes, Bytes: info.Bytes, Rows: catalog.Rows(p.rows)}, w.report()
}

func (w *pieceWriter) writeGroup(group int) error {
	if err := w.out.StartSection(w.grouping.describe(group)); err != nil {
		return err
	}
	dropped := func(key *cell.Key) {
		if w.tick(); w.grouping.of(key.Family) == group {
			w.dropped++
		}
	}
	var live streams
	for rank, file := range w.opened {
		for i, from := range file.Info().Groups {
			if !w.grouping.feeds(from, group) {
				continue
			}
			s := &stream{file: w.files[rank], reader: file.GroupReader(i, w.rows), rank: rank}
			if s.advance(dropped) {
				live = append(live, s)
			} else if err := s.reader.Err(); err != nil {
				return w.dir.named(s.file.Name, err)
			}
		}
	}
	for heap.Init(&live); len(live) > 0; {
		s := live[0]
		if err := w.noteRead(); err != nil {
			return err
		}
		if w.grouping.of(s.head.Key.Family) == group {
			if err := w.add(s.head); err != nil {
				return err
			}
		}
		if !s.advance(dropped) {
			if heap.Pop(&live); s.reader.Err() != nil {
				return w.dir.named(s.file.Name, s.reader.Err())
			}
		} else if len(live) > 1 {
			heap.Fix(&live, 0)
		}
	}
	return nil
}

func (w *pieceWriter) add(e *cell.Entry) error {
	k := &e.Key
	if len(k.Visibility) > 0 && !w.isWellFormed(k.Visibility) {
		w.badLabels.Add(1)
	}
	if len(k.Row)+len(k.Family)+len(k.Qualifier)+len(k.Visibility)+len(e.Value) > w.MaxScannedBytes {
		w.oversized.Add(1)
	}
	w.written++
	return w.out.AddEntry(e)
}

func (w *pieceWriter) isWellFormed(label []byte) bool {
	good, known := w.wellFormed[string(label)]
	if known {
		return good
	}
	if good = visibility.Validate(label) == nil; len(label) <= maxKnownLabels {
		if len(w.wellFormed) == maxKnownLabels {
			clear(w.wellFormed)
		}
		w.wellFormed[string(label)] = good
	}
	return good
}
