package standby

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/logrecord"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
)

// Offer is what a server could make of a tablet whose source is gone.
type Offer struct {
	// Through is the sequence number up to which it has the tablet's writes, as of Epoch.
	// That is 0 if it has them from the tablets that this one came from.
	Epoch, Through uint64
	// CurrentAt is when it last had all that the source had acknowledged, by its own clock.
	CurrentAt time.Time
	// Lossless says that it lacks nothing: it has every file, and no log is lost.
	Lossless bool
}

// Succession is an Offer with what it is made of. Its files stay until it is released.
type Succession struct {
	Offer
	// Parts cover the tablet, in row order.
	Parts  []Part
	keeper *Keeper
	holds  []catalog.File
}

// Part is some rows of a tablet, as one replica has them.
type Part struct {
	Rows cell.Extent
	// Record has the files, which may reach beyond Rows, and is read-only.
	Record *catalog.Tablet
	// Replay gives the writes that those lack, in order. They too may be of other rows.
	Replay func(func(header logrecord.Header, cells []byte) error) error
}

// Succeed prepares to take over a tablet, from its ready replica or, if it has just been
// split or merged, from those of the tablets that it came from.
func (k *Keeper) Succeed(ctx context.Context, record *catalog.Tablet) (*Succession, error) {
	if err := k.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	meta := k.Catalog.Meta()
	latest := record.Clone()
	latest.Files = meta.CopiedTo(k.Home, record.Files)
	s := &Succession{keeper: k}
	for _, ref := range latest.Files {
		s.holds = append(s.holds, ref.File)
	}
	found := k.readyFor(record, s)
	covered := cover(record.Rows.Extent(), found)
	if covered == nil {
		s.Release()
		v := k.view(record.ID)
		return nil, errors.Join(fmt.Errorf("its replica is %s, and only a ready one can take over", cmp.Or(v.State, "missing")), v.Flaw)
	}
	s.CurrentAt = covered[0].At
	for _, c := range covered {
		s.Parts = append(s.Parts, c.part(c.rows, c.Record))
		if s.Through = max(s.Through, c.Through); c.At.Before(s.CurrentAt) {
			s.CurrentAt = c.At
		}
	}
	own := covered[0]
	if own.Record.ID == record.ID {
		s.Epoch = own.Record.Epoch
	}
	// The pool may have all the latest files, though the source died before that was written down.
	if logIsUseless := s.Through <= record.FlushedSeq; (logIsUseless || own.Record.ID == record.ID && own.Record.Epoch == record.Epoch) && k.has(ctx, latest.Files) {
		s.Parts, s.Epoch, s.Through = []Part{own.part(record.Rows.Extent(), latest)}, record.Epoch, max(s.Through, record.FlushedSeq)
		if logIsUseless {
			s.Parts[0].Replay = func(func(logrecord.Header, []byte) error) error { return nil }
		}
		s.Lossless = meta.HomeOf(&catalog.Tablet{Logs: record.Logs}) == "" && logIsUseless
	}
	return s, nil
}

// has reports whether files are durably in the pool, once any removal that is under way has ended.
func (k *Keeper) has(ctx context.Context, refs []catalog.Ref) bool {
	return !slices.ContainsFunc(refs, func(ref catalog.Ref) bool {
		return ref.Volume == k.Home && k.Store.Pool.Obtain(ctx, ref, nil) != nil
	}) && k.Store.Pool.Sync() == nil
}

// candidate is a ready replica, and the rows that it is to stand for.
type candidate struct {
	replica.View
	replica *replica.Replica
	rows    cell.Extent
}

func (c candidate) part(rows cell.Extent, record *catalog.Tablet) Part {
	return Part{rows, record, func(fn func(logrecord.Header, []byte) error) error {
		return c.replica.Replay(c.View, record.FlushedSeq, fn)
	}}
}

// readyFor returns the ready replicas of a tablet and of gone ones that had rows of it,
// the best first, and has s hold their files.
func (k *Keeper) readyFor(record *catalog.Tablet, s *Succession) (found []candidate) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, f := range k.mu.followers {
		v := f.replica.View()
		if v.State != replica.Ready || v.Record.Table != record.Table || id != record.ID && k.Catalog.Tablet(id) != nil {
			continue
		}
		if _, overlaps := v.Record.Rows.Extent().Intersect(record.Rows.Extent()); overlaps {
			found, s.holds = append(found, candidate{View: v, replica: f.replica}), append(s.holds, v.Files...)
		}
	}
	k.mu.successions[s] = struct{}{}
	// Sequence numbers rise along a tablet's line of descent.
	slices.SortFunc(found, func(a, b candidate) int { return cmp.Or(cmp.Compare(b.Through, a.Through), b.At.Compare(a.At)) })
	if i := slices.IndexFunc(found, func(c candidate) bool { return c.Record.ID == record.ID }); i >= 0 {
		return found[i : i+1]
	}
	return found
}

// cover shares rows out, in order, each to the first candidate that has it. It returns
// nil if some are left.
func cover(rows cell.Extent, candidates []candidate) []candidate {
	for i, c := range candidates {
		var overlaps bool
		if c.rows, overlaps = c.Record.Rows.Extent().Intersect(rows); !overlaps {
			continue
		}
		covered := []candidate{c}
		if !sameBound(c.rows.PrevEndRow, rows.PrevEndRow) {
			before := cover(cell.Extent{PrevEndRow: rows.PrevEndRow, EndRow: c.rows.PrevEndRow}, candidates[i+1:])
			if covered = append(before, c); before == nil {
				return nil
			}
		}
		if !sameBound(c.rows.EndRow, rows.EndRow) {
			after := cover(cell.Extent{PrevEndRow: c.rows.EndRow, EndRow: rows.EndRow}, candidates[i+1:])
			if covered = append(covered, after...); after == nil {
				return nil
			}
		}
		return covered
	}
	return nil
}

func sameBound(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// Release lets the files go, unless the catalog has them by now. It does not wait.
func (s *Succession) Release() {
	k := s.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.mu.successions, s)
	signal.Nudge(k.garbage)
}
