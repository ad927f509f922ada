package tserver

import (
	"context"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/compact"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/tracing"
	"tabletd/internal/wasm"
	"tabletd/iterator"
	"tabletd/volume"
)

// compaction is the writing of one file, for a minc, a spill or a majc.
type compaction struct {
	hosted   *hosted
	settings *Settings
	// table is settings.Table, as a user's configurer has altered it.
	table  config.Table
	scope  iterator.Scope
	inputs []catalog.Ref
	// A spill uses none of the table's configuration.
	spill, full, user bool
	iterators         []iterator.Setting

	started time.Time
	counts  compact.Counts
	// output is guarded by Server.mu.
	output catalog.File
}

// write returns a reference to the file, or none if no entry came out. Until
// that is committed, the file is the caller's to discard.
func (c *compaction) write(ctx context.Context, age uint64, progress func(), input func() cell.Cursor) (refs []catalog.Ref, err error) {
	h, s := c.hosted, c.hosted.server
	c.started = time.Now()
	s.mu.Lock()
	s.mu.compactions[c] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		delete(s.mu.compactions, c)
		s.mu.Unlock()
		if refs == nil && c.output.Name != "" {
			s.cleaner.discardUnfinished(c.output, err)
		}
	}()

	job := compact.Job{
		Rows: h.rows, Input: input, Full: c.full, Progress: progress, Counts: &c.counts,
		Choose: func() (volume.Volume, string, error) { return c.choose(ctx) },
	}
	if !c.spill {
		job.Table = c.table
		job.Stack = func(source func() (iterator.Iterator, error)) (iterator.Iterator, error) {
			sandbox := c.settings.sandbox(ctx, wasm.Tenant{Table: string(h.table.id), Role: wasm.Compactor})
			env := iterator.Env{Context: sandbox, Scope: c.scope, FullMajc: c.full, TableID: string(h.table.id)}
			var stack iterator.Iterator
			err := tracing.Step(ctx, "build iterators", func(context.Context) (err error) {
				stack, err = s.registry.Build(env, c.settings.iteratorProperties, c.iterators, source)
				return err
			})
			if err != nil {
				return nil, err
			}
			return stack, c.settings.Err
		}
	}
	info, err := compact.Write(ctx, job)
	if err != nil || info.Entries == 0 {
		return nil, err
	}
	tracing.Annotate(ctx, tracing.Volume.String(string(c.output.Volume)), tracing.Entries.Int64(info.Entries), tracing.Bytes.Int64(info.Bytes))
	return []catalog.Ref{{File: c.output, Size: info.Bytes, Bytes: info.Bytes, Rows: catalog.Rows(h.rows), Age: age, Raw: c.spill}}, nil
}

func (c *compaction) choose(ctx context.Context) (_ volume.Volume, name string, err error) {
	s := c.hosted.server
	v := s.volumes.Log
	if !c.spill {
		err = tracing.Step(ctx, "choose volume", func(ctx context.Context) (err error) {
			v, err = s.chooseVolume(ctx, c.settings)
			return err
		})
		if err != nil {
			return nil, "", err
		}
	}
	name = datadir.FileName(c.spill, c.hosted.table.id, s.run, s.files.serial.Add(1))
	s.mu.Lock()
	defer s.mu.Unlock()
	c.output = catalog.File{Volume: v.ID, Name: name}
	return v, name, nil
}

// Compactions describes the mincs and majcs that are writing a file, oldest first.
func (s *Server) Compactions() []Compaction {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var all []Compaction
	for c := range s.mu.compactions {
		d := Compaction{
			Table: c.hosted.table.id, Rows: c.hosted.rows, Started: c.started,
			Minor: c.scope == iterator.Minc, Full: c.full, User: c.user, Output: s.files.path(c.output),
			EntriesRead: c.counts.Read.Load(), EntriesWritten: c.counts.Written.Load(),
		}
		if group := c.counts.Group.Load(); group != nil {
			d.Group = *group
		}
		for _, ref := range c.inputs {
			d.Inputs = append(d.Inputs, s.files.path(ref.File))
		}
		if !c.spill {
			own, _ := iterator.Settings(c.settings.iteratorProperties, c.scope) // a bad one fails the compaction
			d.Iterators = append(own, c.iterators...)
		}
		all = append(all, d)
	}
	slices.SortFunc(all, func(a, b Compaction) int { return a.Started.Compare(b.Started) })
	return all
}
