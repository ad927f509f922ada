package tserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/volume"
)

// newTableName stands in a file's name for the id of a table that has none yet.
const newTableName = "import"

var errIntakeEnded = errors.New("the import has ended")

// Intake owns the files of one import. They bear this run's name, so no cleaner takes
// them while it lasts (K5). Once it is closed and its commits are settled, those that
// no commit has kept are removed.
type Intake struct {
	server *Server
	// Table is empty for a table that the import is to create.
	Table    catalog.TableID
	Settings *Settings

	mu    sync.Mutex
	holds int
	files map[catalog.File]bool
}

// NewIntake takes the table's merged properties.
func (s *Server) NewIntake(id catalog.TableID, properties map[string]string) *Intake {
	return &Intake{server: s, Table: id, Settings: s.newSettings(properties), holds: 1, files: map[catalog.File]bool{}}
}

// Store makes a synced file of what write writes, if it writes anything.
func (in *Intake) Store(ctx context.Context, write func(io.Writer) error) (_ catalog.File, err error) {
	out := &lazyFile{ctx: ctx, intake: in}
	kept := false
	defer func() {
		if out.file.Name == "" || kept {
			return
		}
		if out.object != nil {
			_ = out.object.Abort() // what it leaves, the cleaner removes
		}
		in.server.cleaner.discardUnfinished(out.file, err)
	}()
	if err := write(out); err != nil || out.object == nil {
		return catalog.File{}, err
	}
	if err := out.named(out.object.Commit()); err != nil {
		return catalog.File{}, err
	}
	if kept = in.own(out.file); !kept {
		return catalog.File{}, errIntakeEnded
	}
	return out.file, nil
}

// lazyFile is made by its first write.
type lazyFile struct {
	ctx    context.Context
	intake *Intake
	file   catalog.File
	object volume.ObjectWriter
}

func (f *lazyFile) Write(p []byte) (int, error) {
	if f.object == nil {
		v, err := f.intake.server.chooseVolume(f.ctx, f.intake.Settings)
		if err != nil {
			return 0, err
		}
		f.file = f.intake.name(v.ID)
		object, err := v.Create(f.ctx, f.file.Name)
		if err != nil {
			return 0, f.named(err)
		}
		f.object = object
	}
	n, err := f.object.Write(p)
	return n, f.named(err)
}

func (f *lazyFile) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write %s: %w", f.intake.server.files.path(f.file), err)
}

func (in *Intake) name(on catalog.VolumeID) catalog.File {
	s := in.server
	return catalog.File{Volume: on, Name: datadir.FileName(false, cmp.Or(in.Table, newTableName), s.run, s.files.serial.Add(1))}
}

// own reports false if the intake has ended, as it can while a write hangs.
func (in *Intake) own(file catalog.File) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.holds > 0 {
		in.files[file] = true
	}
	return in.holds > 0
}

// NameCopy names a file that another server is to write for the import, on a volume
// that this run's record lists.
func (in *Intake) NameCopy(on catalog.VolumeID) catalog.File {
	file := in.name(on)
	in.own(file)
	return file
}

// Committing comes before a commit of references, and returns its Settled function.
func (in *Intake) Committing(refs []catalog.Ref) (settled func(applied bool)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.holds++
	return func(applied bool) {
		if applied {
			in.mu.Lock()
			for _, ref := range refs {
				delete(in.files, ref.File)
			}
			in.mu.Unlock()
		}
		in.Close()
	}
}

// Close is called once. It does not wait.
func (in *Intake) Close() {
	in.mu.Lock()
	in.holds--
	var unwanted map[catalog.File]bool
	if in.holds == 0 {
		unwanted, in.files = in.files, nil
	}
	in.mu.Unlock()
	var elsewhere []catalog.File
	for file := range unwanted {
		if _, err := in.server.volumes.Get(file.Volume); err == nil {
			in.server.cleaner.discard(catalog.Ref{File: file})
		} else {
			elsewhere = append(elsewhere, file)
		}
	}
	in.server.catalog.Nominate(elsewhere)
}
