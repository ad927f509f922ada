package itest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/faultfs"
)

// storedCatalog is a catalog read from its files by docs/formats/catalog.md,
// without the server's own code for deciding which records count.
type storedCatalog struct {
	// tablets holds each table's, by its name, in row order.
	tablets  map[string][]*catalog.Tablet
	volumes  map[catalog.VolumeID]string
	flushIDs map[string]uint64
	runs     []string
	// garbage is the keys that a sweep should remove.
	garbage []string
}

type markedTablet struct {
	catalog.Tablet
	CreatedBy, RetiredBy string
}

// walkCatalog fails unless the tablets tile each table, and their files exist.
func walkCatalog(ctx context.Context, mem *faultfs.Mem) (*storedCatalog, error) {
	store, err := embedded.OpenReadOnly(mem, rigCatalog)
	if err != nil {
		return nil, err
	}
	items, _, err := store.Read(ctx, "")
	if err := errors.Join(err, store.Close()); err != nil {
		return nil, err
	}
	c := &storedCatalog{tablets: map[string][]*catalog.Tablet{}, volumes: map[catalog.VolumeID]string{}, flushIDs: map[string]uint64{}}
	names, published, tablets := map[catalog.TableID]string{}, map[string]bool{}, map[string]*markedTablet{}
	for _, item := range items {
		var record struct {
			Name, URI string
			Published bool
			FlushID   uint64
		}
		err := json.Unmarshal(item.Value, &record)
		switch kind, id, _ := strings.Cut(item.Key, "/"); kind {
		case "table":
			names[catalog.TableID(id)], c.tablets[record.Name], c.flushIDs[record.Name] = record.Name, nil, record.FlushID
		case "volume":
			c.volumes[catalog.VolumeID(id)] = "/" + strings.TrimLeft(strings.TrimPrefix(record.URI, "file:"), "/")
		case "run":
			c.runs = append(c.runs, id)
		case "op":
			published[id] = record.Published
		case "candidate":
			c.garbage, err = append(c.garbage, item.Key), nil // a list, not a record
		case "tablet":
			tablets[item.Key] = new(markedTablet)
			err = json.Unmarshal(item.Value, tablets[item.Key])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", item.Key, err)
		}
	}
	unnamed := maps.Clone(published)
	for key, t := range tablets {
		delete(unnamed, t.CreatedBy)
		delete(unnamed, t.RetiredBy)
		if name := names[t.Table]; name == "" || t.CreatedBy != "" && !published[t.CreatedBy] || published[t.RetiredBy] {
			c.garbage = append(c.garbage, key)
		} else {
			c.tablets[name] = append(c.tablets[name], &t.Tablet)
		}
	}
	for op := range unnamed {
		c.garbage = append(c.garbage, "op/"+op)
	}
	for name, tablets := range c.tablets {
		slices.SortFunc(tablets, func(a, b *catalog.Tablet) int { return bytes.Compare(a.Rows.PrevEndRow, b.Rows.PrevEndRow) })
		if !tile(tablets) {
			return nil, fmt.Errorf("the %d tablets of table %s leave a gap or overlap", len(tablets), name)
		}
	}
	present := filesUnder(mem, "/")
	for file := range c.files() {
		if !slices.Contains(present, file) {
			return nil, fmt.Errorf("the catalog refers to %s, which is missing", file)
		}
	}
	return c, nil
}

func tile(tablets []*catalog.Tablet) bool {
	var end []byte
	for i, t := range tablets {
		if !bytes.Equal(t.Rows.PrevEndRow, end) || i > 0 && end == nil {
			return false
		}
		end = t.Rows.EndRow
	}
	return len(tablets) > 0 && end == nil
}

func (c *storedCatalog) files() map[string]bool {
	paths := map[string]bool{}
	for _, tablets := range c.tablets {
		for _, t := range tablets {
			for _, ref := range t.Files {
				paths[path.Join(c.volumes[ref.Volume], ref.Name)] = true
			}
		}
	}
	return paths
}

// audit flushes every table, and waits until the server holds and stores nothing
// more than it then needs, and its memory agrees with its disk. It then stops the
// server, which must leave no file open.
func (r *rig) audit() {
	r.t.Helper()
	for _, table := range r.status().Tables {
		succeeds(r.t, "the table flushes", func() error { return r.flushOnce(table.Name) })
	}
	succeeds(r.t, "nothing is held", r.checkNothingHeld)
	succeeds(r.t, "the disk is tidy", r.checkDisk)
	r.wantData()
	must(r.t, r.halt())
	eventually(r.t, "every file is closed", func() bool { return r.mem.OpenFiles() == 0 })
}

func (r *rig) checkNothingHeld() error {
	status, anchors := r.status(), r.metric("tabletd_wal_tablet_anchors")
	if status.MemoryUsedBytes != 0 || status.MemoryReservedBytes != 0 || anchors != 0 {
		return fmt.Errorf("%d bytes are in use, %d reserved, and the log has %v anchors", status.MemoryUsedBytes, status.MemoryReservedBytes, anchors)
	}
	for _, table := range status.Tables {
		if table.MemtableBytes != 0 || table.SpilledBytes != 0 || table.FailingTablets != 0 {
			return fmt.Errorf("a table is not at rest: %v", table)
		}
	}
	return nil
}

func (r *rig) checkDisk() error {
	mem := r.mem.Clone()
	// One segment is current, two may await reuse, and one file holds their range.
	if logs, _ := mem.ReadDir(rigLogs); len(logs) != 1 || len(filesUnder(mem, rigLogs)) > 4 {
		return fmt.Errorf("there are %d logs, with the files %q", len(logs), filesUnder(mem, rigLogs))
	}
	c, err := walkCatalog(r.ctx, mem)
	if err != nil {
		r.t.Fatal(err) // this holds at every moment, so it is not waited for
	}
	if len(c.garbage) > 0 || len(c.runs) != 1 {
		return fmt.Errorf("the catalog has the runs %q and the garbage %q", c.runs, c.garbage)
	}
	needed := c.files()
	for _, file := range filesUnder(mem, "/") {
		if strings.HasSuffix(file, ".tsf") && !needed[file] {
			return fmt.Errorf("nothing refers to %s", file)
		}
	}
	tables := r.status().Tables
	if len(tables) != len(c.tablets) {
		return fmt.Errorf("memory has %d tables, and the disk %d", len(tables), len(c.tablets))
	}
	const form = "%x (%q, %q] %s files=%d spills=%d flush=%d"
	for _, table := range tables {
		var inMemory, onDisk []string
		for _, t := range r.tablets(table.Name) {
			inMemory = append(inMemory, fmt.Sprintf(form, t.ID, t.PrevEndRow, t.EndRow, t.State, t.Files, t.Spills, t.FlushId))
		}
		for _, t := range c.tablets[table.Name] {
			onDisk = append(onDisk, fmt.Sprintf(form, uint64(t.ID), t.Rows.PrevEndRow, t.Rows.EndRow, "open", len(t.Flushed()), len(t.Spills()), t.FlushID))
		}
		if !slices.Equal(inMemory, onDisk) {
			return fmt.Errorf("table %s is\n%q in memory, and\n%q on disk", table.Name, inMemory, onDisk)
		}
	}
	return nil
}
