package backup

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/sstable"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

// endTimeout bounds the call that frees the server's pins. They expire without it.
const endTimeout = 5 * time.Second

// TakeOptions says what to back up.
type TakeOptions struct {
	Options
	Server     admin.TabletAdmin
	Credential []byte
	// Replace lets the backup take the place of one that it does not continue.
	Replace bool
}

// taking is a backup being taken.
type taking struct {
	TakeOptions
	dir      directory
	session  *admin.Backup
	lastCall time.Time
	meter    meter
	report   Report

	next manifest
	// intact are the pieces of the previous backup that were whole when it was taken.
	intact map[string]piece
}

// Take copies a running server into a directory that is empty or has a backup of
// it. After an error the previous backup is still whole, and another call goes on
// where this one stopped. With ErrDamage, the report says what is wrong.
func Take(ctx context.Context, o TakeOptions) (*Report, error) {
	t := &taking{TakeOptions: o, dir: o.directory(), lastCall: time.Now()}
	var err error
	if t.session, err = o.Server.BeginBackup(ctx, o.Credential); err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
		defer cancel()
		_ = o.Server.EndBackup(ctx, o.Credential, t.session.ID) // the copy is no worse for a failure
	}()
	t.next = manifest{Instance: t.session.InstanceId, Run: catalog.RunID(t.session.Run), Taken: time.UnixMilli(t.session.TakenMs).UTC()}
	t.report.Warnings = t.session.Warnings

	// A destination that is refused does not even get a lock.
	if _, err := t.vetDestination(ctx); err != nil {
		return nil, err
	}
	if err := o.FS.MkdirAll(o.Dir); err != nil {
		return nil, err
	}
	lock, err := o.FS.Lock(filepath.Join(o.Dir, "LOCK"))
	if errors.Is(err, volume.ErrLocked) {
		return nil, fmt.Errorf("%s is in use by another backup: %w", o.Dir, err)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }() // it holds no data
	if err := t.prepare(ctx); err != nil {
		return nil, err
	}
	if err := t.copyAll(ctx); err != nil {
		return nil, err
	}
	return t.commit(ctx)
}

// vetDestination returns the previous manifest, or nil if there is none to keep.
func (t *taking) vetDestination(ctx context.Context) (*manifest, error) {
	previous, err := t.dir.readManifest(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		name, err := datadir.FirstEntry(t.FS, t.Dir, manifestName+".new")
		if name != "" {
			err = fmt.Errorf("%s is not a backup and is not empty: it has %s; nothing was changed: choose an empty or new directory", t.Dir, name)
		}
		return nil, err
	case errors.Is(err, errDamagedManifest) && t.Replace:
		return nil, nil
	case errors.Is(err, errDamagedManifest):
		return nil, fmt.Errorf("%w; %w", err, ErrNotItsBackup)
	case err != nil || t.Replace:
		return previous, err
	case previous.Instance != t.next.Instance:
		return nil, fmt.Errorf("%s has a backup of instance %s, and the server is instance %s; %w", t.Dir, previous.Instance, t.next.Instance, ErrNotItsBackup)
	case previous.Run != t.next.Run && runNumber(previous.Run) >= runNumber(t.next.Run):
		return nil, fmt.Errorf("%s has a backup of run %s, and the server is at run %s: its data directory is an older copy, or has diverged; %w",
			t.Dir, previous.Run, t.next.Run, ErrNotItsBackup)
	}
	return previous, nil
}

func runNumber(id catalog.RunID) uint64 {
	counter, _, _ := strings.Cut(string(id), "-")
	number, _ := strconv.ParseUint(counter, 10, 64) // no run comes before all others
	return number
}

// prepare claims the destination, and clears out what interrupted backups have left
// that cannot be of use. So however many there were, they keep one backup's worth.
func (t *taking) prepare(ctx context.Context) error {
	previous, err := t.vetDestination(ctx)
	if err == nil && previous == nil {
		previous = &manifest{Instance: t.next.Instance}
		err = t.dir.writeManifest(previous)
	}
	if err != nil {
		return err
	}
	t.intact = previous.byName()
	for _, p := range previous.Damage {
		delete(t.intact, p.Name)
	}
	if err := t.FS.MkdirAll(t.dir.piecesPath()); err != nil {
		return err
	}
	t.meter = meter{report: t.Progress, stage: "copying"}
	sizes := map[int64]int{}
	for _, p := range t.session.Pieces {
		sizes[p.Size]++
		t.meter.total += p.Size
	}
	t.report.RemovedBytes, err = t.dir.prune(previous, sizes)
	return err
}

func (t *taking) copyAll(ctx context.Context) error {
	released := false
	for _, listed := range t.session.Pieces {
		if !released && datadir.LogOf(listed.Name) == "" {
			if err := t.Server.ReleaseBackupLogs(ctx, t.Credential, t.session.ID); err != nil {
				return err
			}
			released = true
		}
		done := t.meter.done + listed.Size
		if err := t.take(ctx, piece{Name: listed.Name, Size: listed.Size}); err != nil {
			return fmt.Errorf("copy %s: %w", listed.Name, err)
		}
		t.meter.add(done - t.meter.done)
	}
	return nil
}

// take adds a piece to the manifest, or what is wrong with it on the server.
func (t *taking) take(ctx context.Context, p piece) error {
	p, err := t.fetch(ctx, p)
	if err == nil && datadir.IsSortedFile(p.Name) && t.intact[p.Name] != p {
		err = t.dir.verifySortedFile(ctx, p, func() error { return t.keepAlive(ctx) })
	}
	unreadable, isUnreadable := errors.AsType[*admin.NotFound](err)
	switch {
	case err == nil:
		t.next.Pieces = append(t.next.Pieces, p)
		return nil
	case isUnreadable:
		err = errors.New(unreadable.Msg)
	case !errors.Is(err, sstable.ErrCorrupt):
		return err
	}
	// A sorted file never changes, so an earlier copy is as good as the original was.
	if earlier, ok := t.intact[p.Name]; ok && datadir.IsSortedFile(p.Name) && earlier.Size == p.Size && t.has(ctx, earlier) {
		t.next.Pieces = append(t.next.Pieces, earlier)
		t.report.Warnings = append(t.report.Warnings,
			fmt.Sprintf("%s is missing or damaged on the server (%v); the backup keeps its intact copy, %s", p.Name, err, t.dir.piecePath(earlier)))
		return nil
	}
	if !isUnreadable {
		t.next.Pieces = append(t.next.Pieces, p)
	}
	t.next.Damage = append(t.next.Damage, Problem{p.Name, err.Error()})
	return nil
}

// fetch finds out a piece's checksum, and copies it unless the destination has those very bytes.
func (t *taking) fetch(ctx context.Context, p piece) (piece, error) {
	sum, err := t.Server.ChecksumBackupPiece(ctx, t.Credential, t.session.ID, p.Name)
	if t.lastCall = time.Now(); err != nil {
		return p, err
	}
	if p.SHA256 = hex.EncodeToString(sum); !p.valid() {
		return p, errors.New("this tabletd does not know that kind of piece: use the server's release")
	}
	if t.has(ctx, p) {
		return p, nil
	}
	err = t.dir.write(p, func(w io.Writer) error {
		for offset := int64(0); offset < p.Size; offset += chunkBytes {
			chunk, err := t.Server.ReadBackupPiece(ctx, t.Credential, t.session.ID, p.Name, offset, chunkBytes)
			if t.lastCall = time.Now(); err != nil {
				return err
			}
			if _, err := w.Write(chunk); err != nil {
				return err
			}
			t.meter.add(int64(len(chunk)))
		}
		return nil
	})
	if err == nil {
		t.report.CopiedPieces, t.report.CopiedBytes = t.report.CopiedPieces+1, t.report.CopiedBytes+p.Size
	}
	return p, err
}

// has reads the destination's copy, so that one which has rotted is replaced.
func (t *taking) has(ctx context.Context, p piece) bool {
	return t.dir.read(ctx, p, writerFunc(func([]byte) error { return t.keepAlive(ctx) })) == nil
}

// keepAlive is called as local work gets on, so the pins of a backup whose own
// disk hangs still expire.
func (t *taking) keepAlive(ctx context.Context) error {
	if time.Since(t.lastCall) < time.Duration(t.session.IdleMs)*time.Millisecond/4 {
		return context.Cause(ctx)
	}
	_, err := t.Server.ReadBackupPiece(ctx, t.Credential, t.session.ID, datadir.CatalogExportName, 0, 0)
	t.lastCall = time.Now()
	return err
}

func (t *taking) commit(ctx context.Context) (*Report, error) {
	snapshot, err := t.dir.readCatalog(ctx, &t.next)
	if err != nil {
		return nil, err
	}
	found, err := t.dir.checkComplete(ctx, &t.next, snapshot, t.next.Damage)
	if err != nil {
		return nil, err
	}
	t.next.Damage = append(t.next.Damage, found...)
	r := &t.report
	r.describe(&t.next, snapshot)
	if r.Problems = t.next.Damage; len(r.Problems) > 0 && !t.AllowDamage {
		return r, fmt.Errorf("%w on the server, so no backup was made; an earlier one in %s is as it was", ErrDamage, t.Dir)
	}
	if err := t.FS.SyncDir(t.dir.piecesPath()); err != nil {
		return nil, err
	}
	if err := t.dir.writeManifest(&t.next); err != nil {
		return nil, err
	}
	freed, err := t.dir.prune(&t.next, nil)
	if r.RemovedBytes += freed; err != nil {
		r.Warnings = append(r.Warnings, "the backup is whole, but pieces that it does not need remain: "+err.Error())
	}
	return r, nil
}
