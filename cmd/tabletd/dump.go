package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"tabletd/cell"
	"tabletd/internal/cli"
	"tabletd/internal/rfile"
	"tabletd/internal/sstable"
	"tabletd/internal/status"
	"tabletd/internal/transfer"
	"tabletd/volume"
)

type dumpCommand struct {
	File    string      `arg:"" help:"An RFile, or one of tabletd's own files, on this machine."`
	Begin   cli.Escaped `placeholder:"ROW" help:"The first row to print."`
	End     cli.Escaped `placeholder:"ROW" help:"The last row to print."`
	Summary bool        `help:"Describe the file from its index, instead of printing cells."`
	Verify  bool        `help:"Read and check the whole file, and then describe it."`
	JSON    bool        `name:"json" help:"Print one JSON object for each cell, a line each, or one for the description."`
}

func (*dumpCommand) Help() string {
	return "It needs no server, and prints all that is stored: deletes, old versions, and cells of any label. " +
		"It exits with 1 if it finds damage."
}

// sortedFile is an open file of either format.
type sortedFile interface {
	each(ctx context.Context, rows cell.Extent, visit func(*cell.Entry) error) error
	describe(ctx context.Context) (*fileView, error)
	verify(ctx context.Context) error
}

func (c *dumpCommand) Run(ctx context.Context, out io.Writer) error {
	describes := c.Summary || c.Verify
	switch {
	case c.File == "":
		return usageError(errors.New("the file's name is empty text"))
	case describes && (c.Begin != nil || c.End != nil):
		return usageError(errors.New("--summary and --verify are of the whole file, and take no --begin or --end"))
	case c.End != nil && bytes.Compare(c.Begin, c.End) > 0:
		return usageError(errors.New("--begin sorts after --end"))
	}
	object, err := openCounted(c.File)
	if err != nil {
		return err
	}
	defer func() { _ = object.file.Close() }() // only read
	file, err := openSorted(c.File, object)
	if err != nil {
		return err
	}
	withProgress := func(work func() error) error { return cli.WithProgress(ctx, c.File, object.progress, work) }
	if describes {
		return c.describe(ctx, out, file, withProgress)
	}
	work := func() error { return c.printCells(ctx, out, file) }
	// On a terminal, or through a pipe to one, the cells would run into the bar.
	if info, err := os.Stdout.Stat(); err != nil || !info.Mode().IsRegular() {
		return work()
	}
	return withProgress(work)
}

func (c *dumpCommand) describe(ctx context.Context, out io.Writer, file sortedFile, withProgress func(func() error) error) error {
	if c.Verify {
		if err := withProgress(func() error { return file.verify(ctx) }); err != nil {
			return err
		}
	}
	view, err := file.describe(ctx)
	if err != nil {
		return err
	}
	view.Verified = c.Verify
	if c.JSON {
		return cli.WriteJSON(out, view)
	}
	var text bytes.Buffer
	view.writeText(&text)
	_, err = text.WriteTo(out)
	return err
}

func (c *dumpCommand) printCells(ctx context.Context, out io.Writer, file sortedFile) error {
	buffered := bufio.NewWriterSize(out, 64<<10)
	show := cli.CellPrinter(buffered, c.JSON)
	printed := false
	err := file.each(ctx, cell.Extent{PrevEndRow: transfer.RowBefore(c.Begin), EndRow: c.End}, func(e *cell.Entry) error {
		if bytes.Compare(e.Key.Row, c.Begin) < 0 {
			return nil
		}
		printed = true
		return show(e)
	})
	if printed && errors.Is(err, rfile.ErrCorrupt) {
		err = cli.Advise(err, "The output is incomplete, and some of its cells may be wrong.")
	}
	return cmp.Or(err, buffered.Flush())
}

// countedFile is a volume.Object that knows how much of it has been read.
type countedFile struct {
	file      *os.File
	size      int64
	readBytes atomic.Int64
}

func openCounted(path string) (*countedFile, error) {
	info, err := os.Stat(path) // first, since opening a pipe can wait for ever
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory: name one file in it", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a pipe or a device, and a file is read from its end: save it first", path)
	}
	file, err := os.Open(path)
	return &countedFile{file: file, size: info.Size()}, err
}

func (f *countedFile) ReadAt(b []byte, offset int64) (int, error) {
	f.readBytes.Add(int64(len(b)))
	return f.file.ReadAt(b, offset)
}

func (f *countedFile) Size() int64 { return f.size }

// Close leaves the file open for its next reader.
func (f *countedFile) Close() error { return nil }

func (f *countedFile) progress(context.Context) string {
	return cli.BytesBar(min(f.readBytes.Load(), f.size), f.size)
}

// openSorted tells the format from the bytes, since files get renamed.
func openSorted(path string, object *countedFile) (sortedFile, error) {
	if sstable.HasMagic(object) {
		const cacheBytes = 32 << 20
		open := func(context.Context) (volume.Object, error) { return object, nil }
		return ownFile{sstable.NewCache(cacheBytes, 1).File(path, object.size, open), path}, nil
	}
	file, err := rfile.Open(object, object.size)
	if errors.Is(err, rfile.ErrNotRFile) {
		return nil, fmt.Errorf("%s, of %s, is neither an RFile nor a whole sorted file of tabletd's", path, status.Bytes(object.size))
	} else if err != nil {
		return nil, sstable.Named(path, err)
	}
	return accumuloFile{file, path}, nil
}

type accumuloFile struct {
	*rfile.File
	path string
}

func (f accumuloFile) each(_ context.Context, rows cell.Extent, visit func(*cell.Entry) error) error {
	r := f.Reader(rows)
	for e := r.Next(); e != nil; e = r.Next() {
		if err := visit(e); err != nil {
			return err
		}
	}
	if r.Err() != nil {
		return sstable.Named(f.path, r.Err())
	}
	return nil
}

func (f accumuloFile) verify(ctx context.Context) error {
	return f.each(ctx, cell.Extent{}, func(*cell.Entry) error { return nil })
}

type ownFile struct {
	*sstable.File
	path string
}

func (f ownFile) each(ctx context.Context, rows cell.Extent, visit func(*cell.Entry) error) (err error) {
	cursor := f.Cursor(ctx, sstable.CursorOptions{Rows: rows, NoCache: true})
	defer cursor.Close()
	cursor.Seek(cell.Bounds{})
	var e cell.Entry
	var key, scratch []byte
	for key, e.Value = cursor.Next(); key != nil; key, e.Value = cursor.Next() {
		if scratch, err = cell.DecodeKey(&e.Key, key, scratch); err != nil {
			return sstable.Named(f.path, err)
		}
		if err := visit(&e); err != nil {
			return err
		}
	}
	return cursor.Err()
}

func (f ownFile) verify(ctx context.Context) error { return f.Verify(ctx) }
