package replica

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/logrecord"
	"tabletd/volume"
)

const replicasDir = "replicas"

// Store is the replicas and the pool of one private volume.
type Store struct {
	fs   volume.FS
	dir  string
	home catalog.VolumeID
	Pool *Pool
}

// NewStore does no I/O.
func NewStore(fsys volume.FS, dir string, home catalog.VolumeID) *Store {
	return &Store{fs: fsys, dir: filepath.Join(dir, replicasDir), home: home, Pool: newPool(fsys, dir)}
}

// List returns the tablets that have something on disk.
func (s *Store) List() (ids []catalog.TabletID, _ error) {
	entries, err := s.fs.ReadDir(s.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if n, err := strconv.ParseUint(e.Name, 16, 64); err == nil && e.IsDir && catalog.TabletID(n).String() == e.Name {
			ids = append(ids, catalog.TabletID(n))
		}
	}
	return ids, err
}

// Replica returns one that is Absent until it is loaded or begun. It does no I/O. There
// must be only one for a tablet.
func (s *Store) Replica(id catalog.TabletID) *Replica {
	return &Replica{store: s, log: log{fs: s.fs, dir: filepath.Join(s.dir, id.String())}}
}

// View is a replica at one moment.
type View struct {
	State State
	// Record is read-only. It is nil if nothing is known of the tablet.
	Record *catalog.Tablet
	// Through is the sequence number up to which a ready one has the tablet's writes.
	Through uint64
	// At is when a ready one last had all that its source had acknowledged, or when
	// another came to be as it is.
	At       time.Time
	LogBytes int64
	// Flaw is why it is Broken.
	Flaw error
	// Files are all that it may need, and is read-only. They go beyond Record's while it
	// learns, and while it is unknown which manifest is on disk.
	Files []catalog.File
}

// Replica is one tablet's. It is safe for concurrent use.
type Replica struct {
	store *Store
	turn  sync.Mutex
	log   log
	// stored is the record of the ready manifest, while that is known to be durable.
	stored *catalog.Tablet
	// onDisk are the files of every manifest that may be on disk.
	onDisk []catalog.File

	mu   sync.Mutex
	view View
}

// View does not wait for I/O.
func (r *Replica) View() View {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.view
}

func (r *Replica) change(edit func(*View)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.view)
}

// show replaces the view, with the turn held.
func (r *Replica) show(v View) {
	if v.Record != nil {
		v.Files = withFiles(nil, v.Record)
	}
	r.onDisk, v.LogBytes = v.Files, r.log.bytes()
	r.change(func(view *View) { *view = v })
}

func withFiles(files []catalog.File, record *catalog.Tablet) []catalog.File {
	files = slices.Clone(files)
	for _, ref := range record.Files {
		if !slices.Contains(files, ref.File) {
			files = append(files, ref.File)
		}
	}
	return files
}

// Load reads what is on disk. It cannot fail: a replica that is not ready becomes a
// tombstone, and one that is incomplete becomes Broken.
func (r *Replica) Load() {
	r.turn.Lock()
	defer r.turn.Unlock()
	m, err := readManifest(r.store.fs, r.log.dir)
	v := View{State: m.State, Record: m.Record, At: m.At}
	switch {
	case err == nil && m.State == Tombstoned:
	case err == nil && m.State == Ready:
		err = r.check(&v)
	case err == nil || errors.Is(err, os.ErrNotExist):
		r.show(v)
		_ = r.tombstone() // it holds in memory
		return
	}
	if err != nil {
		v = View{State: Broken, Record: m.Record, At: time.Now(), Flaw: err}
	}
	r.show(v)
}

func (r *Replica) check(v *View) error {
	if err := r.checkFiles(v.Record); err != nil {
		return err
	}
	if err := r.log.list(); err != nil {
		return err
	}
	v.Through = v.Record.FlushedSeq
	err := r.log.follow(v.Record.Epoch, v.Through, func(b Batch, _ uint64) error {
		v.Through, v.At = b.Through, later(v.At, b.CurrentAt)
		return nil
	})
	if err != nil {
		return err
	}
	return r.log.syncLast()
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (r *Replica) checkFiles(record *catalog.Tablet) error {
	for _, ref := range record.Files {
		if ref.Volume == r.store.home {
			if err := r.store.Pool.Check(ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// Begin comes before the files of a record are fetched. It starts a copy, unless the
// replica is ready.
func (r *Replica) Begin(record *catalog.Tablet) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.View().State == Ready {
		r.change(func(v *View) { v.Files = withFiles(r.onDisk, record) })
		return nil
	}
	r.show(View{State: Copying, Record: record, At: time.Now()})
	if err := r.store.fs.MkdirAll(r.log.dir); err != nil {
		return err
	}
	return manifest{State: Copying, Record: record}.write(r.store.fs, r.log.dir)
}

// Bootstrap makes the replica ready with a record whose files are in the pool, and which
// held all that the source had acknowledged at currentAt. It drops the log that they
// cover, and all of another epoch's, whose sequence numbers may have been used again.
func (r *Replica) Bootstrap(record *catalog.Tablet, currentAt time.Time) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	if err := r.checkFiles(record); err != nil {
		return err
	}
	was, next := r.View(), View{State: Ready, Record: record, Through: record.FlushedSeq, At: currentAt}
	if was.State != Ready {
		if err := r.log.dropAll(); err != nil {
			return err
		}
	} else if was.Record.Epoch == record.Epoch {
		next.Through, next.At = max(was.Through, next.Through), later(was.At, currentAt)
	}
	if err := r.store.Pool.Sync(); err != nil {
		return err
	}
	// A hand-over asks again and again, and holds writers meanwhile.
	if was.State == Ready && reflect.DeepEqual(r.stored, record) {
		r.show(next)
		return nil
	}
	r.stored, r.onDisk = nil, withFiles(r.onDisk, record)
	if err := (manifest{Ready, record, currentAt}).write(r.store.fs, r.log.dir); err != nil {
		return err
	}
	err := r.log.drop(func(f *logFile) bool { return f.epoch != record.Epoch || f.through <= record.FlushedSeq })
	if r.show(next); err == nil {
		r.stored = record
	}
	return err
}

// Append makes a batch durable, and returns how far the replica has got.
func (r *Replica) Append(epoch uint64, b Batch) (through uint64, err error) {
	r.turn.Lock()
	defer r.turn.Unlock()
	switch v := r.View(); {
	case v.State != Ready || v.Record.Epoch != epoch:
		return 0, errors.New("the replica no longer follows that log")
	case b.After > v.Through:
		return 0, fmt.Errorf("writes %d to %d never came", v.Through+1, b.After)
	case b.Through <= v.Through:
		return v.Through, nil
	default:
		b.CurrentAt = later(b.CurrentAt, v.At)
	}
	if err := r.log.append(epoch, b); err != nil {
		return 0, err
	}
	r.change(func(v *View) { v.Through, v.At, v.LogBytes = b.Through, later(v.At, b.CurrentAt), r.log.bytes() })
	return b.Through, nil
}

// Confirm notes, in memory only, a time at which the replica lacked nothing of an epoch.
func (r *Replica) Confirm(epoch uint64, currentAt time.Time) {
	r.change(func(v *View) {
		if v.State == Ready && v.Record.Epoch == epoch {
			v.At = later(v.At, currentAt)
		}
	})
}

// Replay calls fn with each write of a view's log that follows after, in order and
// once. The cells are valid during the call.
func (r *Replica) Replay(of View, after uint64, fn func(header logrecord.Header, cells []byte) error) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	if now := r.View(); now.State != Ready || now.Record != of.Record || now.Through != of.Through {
		return errors.New("the standby has heard from its source again")
	}
	through := after
	err := r.log.follow(of.Record.Epoch, after, func(b Batch, reached uint64) error {
		through = b.Through
		return b.each(reached, fn)
	})
	if err == nil && through < of.Through {
		err = fmt.Errorf("the log in %s is damaged after write %d of %d; a restart of this server gives up the rest", r.log.dir, through, of.Through)
	}
	return err
}

// Tombstone ends a replica, and leaves its files for another copy to use. It does so in
// memory even if it fails.
func (r *Replica) Tombstone() error {
	r.turn.Lock()
	defer r.turn.Unlock()
	return r.tombstone()
}

func (r *Replica) tombstone() error {
	m := manifest{Tombstoned, r.View().Record, time.Now()}
	defer func() { r.show(View{State: Tombstoned, Record: m.Record, At: m.At}) }()
	// The log goes even if this fails, as on a full disk. What is left is a valid prefix, or shows a gap.
	var err error
	if m.Record != nil {
		err = m.write(r.store.fs, r.log.dir)
	}
	dropErr := r.log.dropAll()
	if errors.Is(dropErr, os.ErrNotExist) {
		return nil // the copy failed before it had a directory
	}
	return errors.Join(err, dropErr)
}

// Remove deletes all but its files, which others may share. After an error it is a tombstone.
func (r *Replica) Remove() error {
	r.turn.Lock()
	defer r.turn.Unlock()
	fsys, dir := r.store.fs, r.log.dir
	r.log.files = nil
	r.show(View{State: Tombstoned})
	entries, err := fsys.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		r.show(View{})
		return nil
	}
	// The manifest sorts after the log, and goes before it.
	for i := len(entries) - 1; i >= 0 && err == nil; i-- {
		err = remove(fsys, filepath.Join(dir, entries[i].Name))
	}
	if err == nil {
		err = remove(fsys, dir)
	}
	if err == nil {
		r.show(View{})
	}
	return err
}
