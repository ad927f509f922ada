// Package compact writes one sorted file from a tablet's data: the step that
// mincs, spills and majcs share.
//
// Invariants:
//   - However Write ends, it leaves a complete, synced file or none.
//   - An iterator's output that is out of order, or outside the tablet, is an error.
//
// It holds no locks.
package compact

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"tabletd/cell"
	"tabletd/internal/config"
	"tabletd/internal/source"
	"tabletd/internal/sstable"
	"tabletd/internal/tracing"
	"tabletd/iterator"
	"tabletd/minc"
	"tabletd/volume"
)

// Stack builds a table's iterators over a source.
type Stack func(source func() (iterator.Iterator, error)) (iterator.Iterator, error)

// Job describes a file to write.
type Job struct {
	Rows cell.Extent
	// Input returns a new cursor on all that goes into the file.
	Input func() cell.Cursor
	// Stack is nil for a spill, which copies every entry as it is.
	Stack Stack
	// Table gives the groups, block size and compression.
	Table config.Table
	// Full drops delete markers: the input is all of the tablet's files.
	Full bool
	// Choose returns where the file goes. It is called after the first stack is
	// built, so that a bad context or iterator is reported before a bad chooser.
	Choose   func() (v volume.Volume, name string, err error)
	Progress func()
	Counts   *Counts
}

// Counts is how far a job has got. Others may read it while the job runs.
type Counts struct {
	Read, Written atomic.Int64
	Group         atomic.Pointer[string]
}

// countEvery spares the counters an atomic add for each entry.
const countEvery = 1024

type run struct {
	Job
	ctx           context.Context
	name          string
	object        volume.ObjectWriter
	file          *sstable.Writer
	read, written int64
}

// Write runs a job. If no entry comes out, there is no file and Entries is 0.
func Write(ctx context.Context, job Job) (info sstable.Info, err error) {
	r := &run{Job: job, ctx: ctx}
	defer func() {
		if r.object != nil {
			// It does nothing after a commit. What it fails to remove, the caller's
			// clean-up finds.
			_ = r.object.Abort()
		}
	}()
	if job.Stack == nil {
		err = r.copyRaw()
	} else {
		err = r.writeGroups()
	}
	if err != nil || r.written == 0 {
		return sstable.Info{}, err
	}
	if info, err = r.file.Finish(); err == nil {
		err = tracing.Step(ctx, "sync file", func(context.Context) error { return r.object.Commit() })
	}
	return info, r.ioError(err)
}

func (r *run) ioError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write %s: %w", r.name, err)
}

func (r *run) startSection(group string, families cell.Families) error {
	if r.file == nil {
		v, name, err := r.Choose()
		if err != nil {
			return err
		}
		r.name = name
		object, err := v.Create(r.ctx, name)
		if err != nil {
			return r.ioError(err)
		}
		r.object = object
		r.file = sstable.NewWriter(object, sstable.WriterOptions{
			BlockBytes: r.Table.BlockBytes, Uncompressed: r.Table.Uncompressed, Raw: r.Stack == nil,
		})
	}
	r.Counts.Group.Store(&group)
	return r.ioError(r.file.StartSection(group, families))
}

// noteRead is the only source of progress: were output to count, an iterator that
// makes up entries for ever would never look stalled.
func (r *run) noteRead() {
	r.Progress()
	if r.read++; r.read%countEvery == 1 {
		r.Counts.Read.Store(r.read)
		r.Counts.Written.Store(r.written)
	}
}

func (r *run) copyRaw() error {
	if err := r.startSection("", cell.Families{}); err != nil {
		return err
	}
	input := r.Input()
	defer input.Close()
	input.Seek(cell.Bounds{})
	for key, value := input.Next(); key != nil; key, value = input.Next() {
		if r.noteRead(); r.ctx.Err() != nil {
			return context.Cause(r.ctx)
		}
		if err := r.file.Add(key, value); err != nil {
			return r.ioError(err)
		}
		r.written++
	}
	return input.Err()
}

// writeGroups runs the stack once for each locality group, the default one last.
func (r *run) writeGroups() error {
	sources := source.NewSet(r.ctx, source.Options{
		KeepDeletes: !r.Full, FailOnDelete: r.Table.FailOnDelete, Progress: r.noteRead,
	}, r.Input)
	defer sources.Close()
	stack, err := r.Stack(sources.New)
	if err != nil {
		return err
	}
	var others cell.Families
	for _, group := range r.Table.Groups {
		if err := r.writeGroup(stack, group.Name, cell.Families{Names: group.Families, Only: true}); err != nil {
			return err
		}
		others.Names = append(others.Names, group.Families...)
	}
	return r.writeGroup(stack, "", others)
}

func (r *run) writeGroup(stack iterator.Iterator, name string, families cell.Families) error {
	if err := r.startSection(name, families); err != nil {
		return err
	}
	if err := stack.Seek(r.Rows.Range(), families); err != nil {
		return err
	}
	for {
		e, err := stack.Next()
		if e == nil || err != nil {
			return err
		}
		if r.ctx.Err() != nil {
			return context.Cause(r.ctx)
		}
		if !r.Rows.Contains(e.Key.Row) {
			return badOutput(&e.Key, "the table's iterators returned a row outside the tablet")
		}
		switch err := r.file.AddEntry(e); {
		case err == nil:
			r.written++
		case errors.Is(err, sstable.ErrOrder):
			return badOutput(&e.Key, "the table's iterators returned a key out of order")
		default:
			return r.ioError(err)
		}
	}
}

func badOutput(key *cell.Key, problem string) error {
	return &minc.Error{Reason: minc.ReasonIterator, Err: &iterator.Error{Key: key.Clone(), Err: errors.New(problem)}}
}
