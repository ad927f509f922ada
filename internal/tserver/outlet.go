package tserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/merge"
	"tabletd/internal/signal"
	"tabletd/internal/sstable"
	"tabletd/volume"
)

// Outlet is a table's flushed files at one instant, kept until Close.
type Outlet struct {
	// Tablets are in row order.
	Tablets []*catalog.Tablet
	// Elsewhere, in a cluster, opens a file on a volume that this server lacks.
	Elsewhere func(catalog.Ref) func(context.Context) (volume.Object, error)

	server *Server
	sets   []*fileSet
}

// OpenOutlet comes after a flush, or for an offline table waits until its tablets have closed.
func (s *Server) OpenOutlet(ctx context.Context, id catalog.TableID) (*Outlet, error) {
	ctx, cancel := s.withWait(ctx, 0)
	defer cancel()
	for {
		o := &Outlet{server: s, Tablets: s.catalog.Tablets(id, cell.Extent{})}
		for _, t := range o.Tablets {
			o.sets = append(o.sets, s.files.pin(t.Flushed(), uncached))
		}
		ready, err := o.ready(ctx, id)
		if ready {
			return o, nil
		}
		if o.Close(); err != nil {
			return nil, err
		} else if err := signal.Pause(ctx, firstRetryPause, nil); err != nil {
			return nil, fmt.Errorf("%w: its tablets have yet to close, or their files keep changing", err)
		}
	}
}

// ready checks that each file was still listed once it was pinned, and so is safe (K5).
func (o *Outlet) ready(ctx context.Context, id catalog.TableID) (bool, error) {
	s := o.server
	if err := s.catalog.Refresh(ctx); err != nil {
		return false, err
	}
	table, listed := s.catalog.Meta().Tables[id], map[catalog.File]bool{}
	if table == nil || len(o.Tablets) == 0 {
		return false, ErrTableGone
	}
	for _, t := range s.catalog.Tablets(id, cell.Extent{}) {
		for _, ref := range t.Files {
			listed[ref.File] = true
		}
	}
	for _, t := range o.Tablets {
		switch {
		case slices.ContainsFunc(t.Flushed(), func(r catalog.Ref) bool { return !listed[r.File] }):
			return false, nil
		case !table.Offline:
		case s.catalog.Member(t.Owner) != nil:
			return false, nil
		case len(t.Spills()) > 0 || slices.ContainsFunc(t.Logs, func(run catalog.RunID) bool { return run != s.run }):
			return false, fmt.Errorf("%w (tablet %s): it went offline with writes that may be unflushed; onlineTable recovers them", ErrNotLoaded, t.ID)
		}
	}
	return true, nil
}

// Cursor reads one of the Tablets as stored.
func (o *Outlet) Cursor(ctx context.Context, tablet int) cell.Cursor {
	set := o.sets[tablet]
	cursors := set.Cursors(ctx)
	for i, ref := range set.refs {
		if _, err := o.server.volumes.Get(ref.Volume); err != nil && o.Elsewhere != nil {
			file := o.server.files.cache.File(ref.Name, ref.Size, o.Elsewhere(ref))
			cursors[i].Close()
			cursors[i] = soleCursor{file.Cursor(ctx, sstable.CursorOptions{Rows: ref.Rows.Extent(), NoCache: true}), file}
		}
	}
	return merge.New(cursors...)
}

// soleCursor closes its file too.
type soleCursor struct {
	cell.Cursor
	file *sstable.File
}

func (c soleCursor) Close() {
	c.Cursor.Close()
	c.file.Close()
}

// Cells estimates how many there are, from some of the files. It is 0 if none can be read.
func (o *Outlet) Cells(ctx context.Context) int64 {
	const samples = 16
	var total, sampledBytes, sampledCells float64
	err := guard.Run(ctx, estimateTimeout, nil, func() error {
		for i, set := range o.sets {
			total += float64(catalog.TotalBytes(set.refs))
			if len(set.refs) == 0 || sampledBytes > 0 && i%(len(o.sets)/samples+1) != 0 {
				continue
			}
			if info, err := set.handles[len(set.refs)-1].Info(ctx); err == nil {
				sampledBytes, sampledCells = sampledBytes+float64(info.Bytes), sampledCells+float64(info.Entries)
			}
		}
		return nil
	})
	if err != nil || sampledBytes == 0 {
		return 0
	}
	return int64(total / sampledBytes * sampledCells)
}

// Close lets the files go.
func (o *Outlet) Close() {
	for _, set := range o.sets {
		set.Release()
	}
}

// ReadStored returns a part of a file, for a server that cannot reach its volume.
func (s *Server) ReadStored(ctx context.Context, file catalog.File, offset int64, length int) ([]byte, error) {
	part := make([]byte, length)
	err := guard.Run(ctx, s.limits().StallTimeout, nil, func() error {
		object, err := s.files.open(ctx, file)
		if err != nil {
			return err
		}
		defer func() { _ = object.Close() }() // only read
		if n, err := object.ReadAt(part, offset); n < length && errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if n < length {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, sstable.Named(s.files.path(file), err)
	}
	return part, nil
}
