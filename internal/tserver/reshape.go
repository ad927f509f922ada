package tserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
)

// estimateTimeout bounds the reading of one file's index behind a gate, whose own limit
// bounds that of all. Past either, sizes are shared out evenly.
const estimateTimeout = 2 * time.Second

var errCompacting = errors.New("a user's compaction has yet to reach these tablets; wait for it, or cancel it")

// SplitPoints checks rows, and returns them in order, each once.
func (s *Server) SplitPoints(id catalog.TableID, rows [][]byte) ([][]byte, error) {
	settings, err := s.Settings(id)
	if err != nil {
		return nil, err
	}
	points := make([][]byte, len(rows))
	for i, row := range rows {
		if int64(len(row)) > settings.MaxEndRowBytes {
			return nil, fmt.Errorf("%w: a split point of %d bytes is longer than table.split.endrow.size.max of %d", ErrInvalid, len(row), settings.MaxEndRowBytes)
		}
		points[i] = append([]byte{}, row...) // never nil, which would mean unbounded
	}
	slices.SortFunc(points, bytes.Compare)
	return slices.CompactFunc(points, bytes.Equal), nil
}

// Split adds split points, skipping those that exist. Each tablet splits in one
// commit, whatever becomes of the others.
func (s *Server) Split(ctx context.Context, id catalog.TableID, rows [][]byte, wait time.Duration) error {
	points, err := s.SplitPoints(id, rows)
	if err != nil {
		return err
	}
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		var tablets []*hosted
		pointsOf := map[*hosted][][]byte{}
		for _, point := range points {
			if record := s.catalog.Locate(id, point); record != nil && record.Rows.EndRow != nil && bytes.Equal(record.Rows.EndRow, point) {
				if err := s.confirm(ctx, record.ID); err != nil {
					return nil, err
				}
				continue
			}
			h, err := s.locate(ctx, id, point)
			if err != nil {
				return nil, err
			}
			if h.rows.EndRow != nil && bytes.Equal(h.rows.EndRow, point) {
				continue // it was added just now
			}
			if pointsOf[h] == nil {
				tablets = append(tablets, h)
			}
			pointsOf[h] = append(pointsOf[h], point)
		}
		return tablets, forAll(tablets, tabletsAtOnce, func(h *hosted) error {
			return s.reshape(ctx, opSplit, []*hosted{h}, shape{points: pointsOf[h]})
		})
	})
}

// Merge joins the tablets that overlap rows.
func (s *Server) Merge(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	if err := s.awaitJoinable(ctx, id, rows, wait); err != nil {
		return err
	}
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		tablets, err := s.findAll(ctx, id, rows)
		if err != nil {
			return nil, err
		}
		if len(tablets) == 1 {
			return nil, s.confirm(ctx, tablets[0].id)
		}
		return tablets, s.reshape(ctx, opMerge, tablets, shape{})
	})
}

// DeleteRows removes rows. As in Accumulo, their start becomes a split point, and
// the tablet that follows them takes over their place.
func (s *Server) DeleteRows(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	reach := DeletionReach(rows)
	if err := s.awaitJoinable(ctx, id, reach, wait); err != nil {
		return err
	}
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		tablets, err := s.findAll(ctx, id, reach)
		if err != nil {
			return nil, err
		}
		change := shape{drop: &rows}
		if rows.PrevEndRow != nil && tablets[0].rows.Contains(rows.PrevEndRow) {
			change.points = [][]byte{rows.PrevEndRow}
		}
		return tablets, s.reshape(ctx, opDeleteRows, tablets, change)
	})
}

// DeletionReach returns the rows whose tablets DeleteRows replaces.
func DeletionReach(rows cell.Extent) cell.Extent {
	if rows.EndRow != nil {
		rows.EndRow = cell.Successor(rows.EndRow)
	}
	return rows
}

// awaitJoinable waits for the users' compactions that keep the tablets of rows
// from being joined. Like their own callers, it waits for as long as they get on.
func (s *Server) awaitJoinable(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	meta := s.catalog.Meta()
	table, records := meta.Tables[id], s.catalog.Tablets(id, rows)
	if table == nil || len(records) < 2 || wait == 0 {
		return nil
	}
	whole := cell.Extent{PrevEndRow: records[0].Rows.PrevEndRow, EndRow: records[len(records)-1].Rows.EndRow}
	for _, request := range table.Compactions {
		shared, overlaps := request.Rows.Extent().Intersect(whole)
		if !overlaps {
			continue
		}
		s.logger.InfoContext(ctx, "a merge or deleteRows waits for a user's compaction", "table", meta.FullName(table))
		if err := s.AwaitCompaction(ctx, id, request.ID, shared, wait); err != nil && !errors.Is(err, ErrCancelled) {
			return fmt.Errorf("%w: %w", errCompacting, err)
		}
	}
	return nil
}

func (h *hosted) owesCompaction() bool {
	table, record := h.table.record(), h.record()
	return table != nil && record != nil && table.Owed(record) != nil
}

// reshape replaces adjacent tablets with others over the same files (K4). The new
// ones are committed as loaded here, so they serve at once.
func (s *Server) reshape(ctx context.Context, op operation, tablets []*hosted, change shape) error {
	// Left to the commit, each retry would flush, and pile up files behind the compaction.
	if len(tablets) > 1 && slices.ContainsFunc(tablets, (*hosted).owesCompaction) {
		return errCompacting
	}
	t := tablets[0].table
	var known estimates
	var created []*catalog.Tablet
	return s.close(ctx, closing{
		operation: op, tablets: tablets,
		prepare: func(ctx context.Context) error {
			known = s.estimate(ctx, tablets, change)
			return nil
		},
		build: func(e *catalog.Edit) error {
			// A merged tablet has one compaction id: a part would run it twice, or never.
			owes := func(source *catalog.Tablet) bool { return e.Meta.Tables[t.id].Owed(source) != nil }
			if len(e.Tablets) > 1 && slices.ContainsFunc(e.Tablets, owes) {
				return errCompacting
			}
			created = change.apply(e.Tablets, known.lookUp)
			for _, record := range created {
				record.Owner, record.Epoch, record.Logs = s.run, 1, []catalog.RunID{s.run}
			}
			e.Replace(e.Tablets, created)
			return nil
		},
		applied: func() {
			for _, record := range created {
				t.newHosted(record).host(record)
			}
		},
	})
}

// estimates is what files hold of narrower ranges than their references have.
type estimates map[estimateKey]estimate

type estimateKey struct {
	file            catalog.File
	prev, end       string
	hasPrev, hasEnd bool
}

func keyOf(file catalog.File, rows cell.Extent) estimateKey {
	return estimateKey{file, string(rows.PrevEndRow), string(rows.EndRow), rows.PrevEndRow != nil, rows.EndRow != nil}
}

func (e estimates) lookUp(ref catalog.Ref, rows cell.Extent) (estimate, bool) {
	found, ok := e[keyOf(ref.File, rows)]
	return found, ok
}

// estimate reads what a change will ask about. A file that cannot be read is
// left out: it is no reason to refuse a split.
func (s *Server) estimate(ctx context.Context, tablets []*hosted, change shape) estimates {
	var sources []*catalog.Tablet
	var refs []catalog.Ref
	for _, h := range tablets {
		record := h.record()
		if record == nil {
			return nil
		}
		sources, refs = append(sources, record), append(refs, record.Files...)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := estimates{}
	var progress guard.Progress
	err := guard.Run(ctx, estimateTimeout, &progress, func() error {
		set := s.files.pin(refs, uncached)
		defer set.Release()
		readable := map[catalog.File]int{}
		for i, ref := range refs {
			readable[ref.File] = i
		}
		change.apply(sources, func(ref catalog.Ref, rows cell.Extent) (estimate, bool) {
			if i, ok := readable[ref.File]; ok {
				if size, mayHold, err := set.handles[i].Estimate(ctx, rows); err == nil {
					found[keyOf(ref.File, rows)] = estimate{size, mayHold}
				} else {
					delete(readable, ref.File)
				}
				progress.Tick()
			}
			return estimate{}, true
		})
		return nil
	})
	if err != nil {
		return nil
	}
	return found
}
