package tserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/volume"
)

// Imported is a new file, with what its tablet's clock must reach, if its cells were given a time.
type Imported struct {
	catalog.Ref
	Clock int64
}

// Addition is what an import adds to one tablet.
type Addition struct {
	Tablet catalog.TabletID
	// Refs are newest first, and within the tablet's rows.
	Refs  []catalog.Ref
	Clock int64
}

// ShareOut divides files among a table's tablets as they are now, which may not be those
// that the files were written for. It also returns the tablets that get some.
func (s *Server) ShareOut(id catalog.TableID, files []Imported) (additions []Addition, records []*catalog.Tablet, _ error) {
	all := s.catalog.Tablets(id, cell.Extent{})
	if len(all) == 0 {
		return nil, nil, ErrTableGone
	}
	holding := func(row []byte) int {
		return sort.Search(len(all)-1, func(i int) bool { return bytes.Compare(all[i].Rows.EndRow, row) >= 0 })
	}
	shares := make([]Addition, len(all))
	for _, f := range files {
		first, last := 0, len(all)-1
		if f.Rows.PrevEndRow != nil {
			first = holding(cell.Successor(f.Rows.PrevEndRow))
		}
		if f.Rows.EndRow != nil {
			last = holding(f.Rows.EndRow)
		}
		for i := first; i <= last; i++ {
			if ref, ok := narrow(f.Ref, all[i].Rows.Extent(), estimates(nil).lookUp, last-first+1); ok {
				shares[i] = Addition{all[i].ID, append(shares[i].Refs, ref), max(shares[i].Clock, f.Clock)}
			}
		}
	}
	for i, share := range shares {
		if len(share.Refs) > 0 {
			additions, records = append(additions, share), append(records, all[i])
		}
	}
	return additions, records, nil
}

// RefsOf returns all the references of some additions.
func RefsOf(additions []Addition) (refs []catalog.Ref) {
	for _, a := range additions {
		refs = append(refs, a.Refs...)
	}
	return refs
}

// Import adds an intake's files to its table in one commit (K1), unless allowed fails
// by then. Writes that it must follow have been flushed.
func (s *Server) Import(ctx context.Context, in *Intake, files []Imported, allowed func(*catalog.Meta) error) error {
	return s.persist(ctx, 0, func(ctx context.Context) ([]*hosted, error) {
		additions, _, err := s.ShareOut(in.Table, files)
		if err != nil {
			return nil, err
		}
		return nil, s.add(ctx, additions, "", allowed, in.Committing(RefsOf(additions)))
	})
}

// StageImport is this server's share of a joint operation that adds files to tablets.
func (s *Server) StageImport(ctx context.Context, joint catalog.JointID, additions []Addition) error {
	ctx, cancel := s.withWait(ctx, 0)
	defer cancel()
	switch err := s.add(ctx, additions, joint, func(*catalog.Meta) error { return nil }, func(bool) {}); {
	case moved(err):
		return ErrElsewhere
	case errors.Is(err, catalog.ErrUnsettled):
		return errors.New(err.Error()) // whatever becomes of that write, nothing is published
	default:
		return err
	}
}

// add neither closes nor gates a tablet. The files go in as the newest that are
// flushed: a write that is still in memory or in a spill came during the import, and
// counts as later. A running majc's inputs stay adjacent.
func (s *Server) add(ctx context.Context, additions []Addition, joint catalog.JointID, allowed func(*catalog.Meta) error, settled func(bool)) error {
	tablets, ids := make([]*hosted, len(additions)), make([]catalog.TabletID, len(additions))
	for i, a := range additions {
		h, err := s.find(ctx, a.Tablet)
		if err != nil {
			settled(false)
			return err
		}
		tablets[i], ids[i] = h, h.id
	}
	built := false
	return s.catalog.Commit(ctx, catalog.Change{
		Tablets: ids, Joint: joint,
		Build: func(e *catalog.Edit) error {
			if err := allowed(e.Meta); err != nil {
				return err
			}
			for i, h := range tablets {
				if e.Meta.Tables[h.table.id].Offline {
					return ErrOffline
				} else if err := h.owns(e.Tablets[i]); err != nil {
					return err
				}
				additions[i].applyTo(e.Update(e.Tablets[i]))
			}
			built = true
			for i, h := range tablets {
				h.arriving.Store(&additions[i].Refs[0])
				h.AdvanceClock(additions[i].Clock)
				h.noteImport(e.Tablets[i]) // others can see the commit, and write, before it is settled here
			}
			return nil
		},
		Settled: func(applied bool) {
			for i := 0; built && i < len(tablets); i++ {
				tablets[i].endArrival(applied)
			}
			settled(applied)
		},
	})
}

func (a *Addition) applyTo(record *catalog.Tablet) {
	refs := slices.Clone(a.Refs)
	if flushed := record.Flushed(); len(flushed) > 0 {
		for i := range refs {
			refs[i].Age = flushed[0].Age
		}
	}
	record.Files = slices.Insert(record.Files, len(record.Spills()), refs...)
	record.Clock = max(record.Clock, a.Clock)
}

func (h *hosted) endArrival(applied bool) {
	if record := h.record(); applied && record != nil && h.owns(record) == nil {
		h.depth.Store(int32(depthOf(record)))
		h.noteImport(record)
		h.SetFiles(h.pin(record))
		h.review()
	}
	h.arriving.Store(nil)
}

// awaitArrival waits while the catalog shows an import that the tablet does not serve
// yet. So a reader that has seen an import in one tablet finds it in all.
func (h *hosted) awaitArrival(ctx context.Context) error {
	if ref := h.arriving.Load(); ref != nil {
		if record := h.record(); record != nil && slices.ContainsFunc(record.Files, ref.Same) {
			ctx, cancel := h.server.withWait(ctx, 0)
			defer cancel()
			return h.server.catalog.Await(ctx, h.id)
		}
	}
	return nil
}

// VolumeFor returns where a table's next file would go.
func (s *Server) VolumeFor(ctx context.Context, id catalog.TableID) (catalog.VolumeID, error) {
	settings, err := s.Settings(id)
	if err != nil {
		return "", err
	}
	v, err := s.chooseVolume(ctx, settings)
	if err != nil {
		return "", err
	}
	return v.ID, nil
}

// StoreCopy writes a file that another server's [Intake] owns. open's context ends with the call.
func (s *Server) StoreCopy(ctx context.Context, file catalog.File, open func(context.Context) volume.Object) error {
	v, err := s.volumes.Get(file.Volume)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var progress guard.Progress
	err = guard.Run(ctx, s.limits().StallTimeout, &progress, func() error {
		to, err := v.Create(ctx, file.Name)
		if err != nil {
			return err
		}
		defer func() { _ = to.Abort() }() // it does nothing after a commit, and the intake removes the rest
		from := open(ctx)
		if _, err := io.Copy(ticking{to, progress.Tick}, io.NewSectionReader(from, 0, from.Size())); err != nil || ctx.Err() != nil {
			return cmp.Or(err, context.Cause(ctx))
		}
		return to.Commit()
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", v.Path(file.Name), err)
	}
	return nil
}

type ticking struct {
	io.Writer
	tick func()
}

func (t ticking) Write(p []byte) (int, error) {
	t.tick()
	return t.Writer.Write(p)
}
