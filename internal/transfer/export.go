package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"tabletd/cell"
	"tabletd/internal/config"
	"tabletd/internal/rfile"
	"tabletd/internal/tracing"
)

const (
	listName = "distcp.txt"
	// unfinishedName is the metadata's until all is synced.
	unfinishedName = MetadataName + ".tmp"
	// An export shows every cell whatever its label, so only the server's group may read it.
	dirMode, fileMode = 0o750, 0o640
)

// exporting is the state of one Export.
type exporting struct {
	*Dir
	mu      sync.Mutex
	created []string
}

// Export writes an RFile for each tablet of m that has cells, and adds it to m. It then
// writes m. open returns a cursor on a tablet's cells.
func (d *Dir) Export(ctx context.Context, m *Metadata, groups []config.Group, open func(ctx context.Context, tablet int) cell.Cursor) (err error) {
	entries, err := d.List(ctx)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if name := e.Name(); strings.HasSuffix(name, rfileSuffix) || name == listName || name == MetadataName || name == unfinishedName {
			return d.named("", refusef("it already holds %.100q, and an export overwrites nothing: choose an empty directory", name))
		}
	}
	e := &exporting{Dir: d}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.job.guarded(context.WithoutCancel(ctx), e.removeAll))
		}
	}()
	// The list is made first, which keeps any other export out.
	if err := d.job.guarded(ctx, func(ctx context.Context, _ func()) error {
		return e.writeFile(ctx, listName, os.O_EXCL, func(io.Writer) error { return nil })
	}); err != nil {
		return err
	}
	files := make([]File, len(m.Tablets))
	err = d.job.each(ctx, len(files), func(ctx context.Context, i int, tick func()) error {
		return tracing.Step(ctx, "rewrite files", func(ctx context.Context) (err error) {
			cursor := open(ctx, i)
			defer cursor.Close()
			files[i], err = e.writeTablet(fmt.Sprintf("A%07d%s", i, rfileSuffix), cursor, newGrouping(groups), &meter{ctx: ctx, job: d.job, tick: tick})
			return err
		})
	})
	if err != nil {
		return err
	}
	for i, f := range files {
		if f.Entries > 0 {
			m.Tablets[i].Files = []File{f}
		}
	}
	return d.job.guarded(ctx, func(ctx context.Context, _ func()) error { return e.finish(ctx, m) })
}

// writeFile writes and syncs a file. With O_EXCL the file is new, and the export's to remove.
func (e *exporting) writeFile(ctx context.Context, name string, flag int, write func(io.Writer) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	file, err := e.root.OpenFile(e.join(name), os.O_WRONLY|os.O_CREATE|flag, fileMode)
	if err != nil {
		return e.named(name, err)
	}
	if flag == os.O_EXCL {
		e.note(name)
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	return err
}

func (e *exporting) note(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.created = append(e.created, name)
}

// removeAll removes the metadata first, and the list last.
func (e *exporting) removeAll(_ context.Context, tick func()) (failure error) {
	e.mu.Lock()
	created := slices.Clone(e.created)
	e.mu.Unlock()
	for _, name := range slices.Backward(created) {
		if err := e.root.Remove(e.join(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = fmt.Errorf("the unfinished export could not be removed: %w", e.named(name, err))
		}
		tick()
	}
	return failure
}

// writeTablet makes no file if the tablet has no cells.
func (e *exporting) writeTablet(name string, cursor cell.Cursor, grouping *grouping, m *meter) (File, error) {
	cursor.Seek(cell.Bounds{})
	if key, _ := cursor.Next(); key == nil {
		return File{}, cursor.Err()
	}
	var written rfile.Written
	err := e.writeFile(m.ctx, name, os.O_EXCL, func(to io.Writer) error {
		out, err := rfile.NewWriter(to, rfile.WriterOptions{})
		for group := 0; group < grouping.len() && err == nil; group++ {
			err = copyGroup(out, cursor, grouping, group, m)
		}
		if err == nil {
			written, err = out.Finish()
		}
		return err
	})
	if err != nil {
		return File{}, err
	}
	tracing.Annotate(m.ctx, tracing.Entries.Int64(written.Entries), tracing.Bytes.Int64(written.Bytes))
	return File{Name: name, Bytes: written.Bytes, Entries: written.Entries}, m.report()
}

func copyGroup(out *rfile.Writer, cursor cell.Cursor, grouping *grouping, group int, m *meter) (err error) {
	name, families := grouping.describe(group)
	if families.Only {
		err = out.StartGroup(name, families.Names)
	} else {
		err = out.StartDefaultGroup()
	}
	if err != nil {
		return err
	}
	var entry cell.Entry
	var scratch []byte
	cursor.Seek(cell.Bounds{Families: families})
	for key, value := cursor.Next(); key != nil; key, value = cursor.Next() {
		if err := m.noteRead(); err != nil {
			return err
		}
		if scratch, err = cell.DecodeKey(&entry.Key, key, scratch); err != nil {
			return err
		}
		if entry.Value = value; grouping.of(entry.Key.Family) == group {
			if err := out.Add(&entry); err != nil {
				return err
			}
			m.written++
		}
	}
	return cursor.Err()
}

// finish writes the list, and then the metadata, whose name says that the export is whole.
func (e *exporting) finish(ctx context.Context, m *Metadata) error {
	uri := "file://" + strings.TrimSuffix(filepath.ToSlash(e.Path), "/")
	var list []byte
	for _, t := range m.Tablets {
		for _, f := range t.Files {
			list = fmt.Appendf(list, "%s/%s\n", uri, f.Name)
		}
	}
	err := e.writeFile(ctx, listName, os.O_TRUNC, func(to io.Writer) error {
		_, err := fmt.Fprintf(to, "%s%s/%s\n", list, uri, MetadataName)
		return err
	})
	if err != nil {
		return err
	}
	var withheld []string
	if err := e.writeFile(ctx, unfinishedName, os.O_EXCL, func(to io.Writer) (err error) {
		withheld, err = m.write(to, uri)
		return err
	}); err != nil {
		return err
	}
	if len(withheld) > 0 {
		e.job.Warnf("only tabletd will import these properties, since Accumulo 1.10 would refuse them: %.100q", withheld)
	}
	if err := e.syncDir(e.within); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := e.root.Rename(e.join(unfinishedName), e.join(MetadataName)); err != nil {
		return e.named(MetadataName, err)
	}
	e.note(MetadataName)
	// The directories above may be new too.
	for dir := e.within; ; dir = filepath.Dir(dir) {
		if err := e.syncDir(dir); err != nil || dir == "." {
			return err
		}
	}
}

func (e *exporting) syncDir(within string) error {
	dir, err := e.root.Open(within)
	if err == nil {
		err = errors.Join(dir.Sync(), dir.Close())
	}
	if err != nil {
		return e.named("", err)
	}
	return nil
}
