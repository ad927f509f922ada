package itest

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path"
	"testing"

	"tabletd/internal/backup"
	"tabletd/internal/faultfs"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

const backupDir = "/backup"

// vault is another machine's disk, which keeps a rig's backup.
type vault struct {
	t    *testing.T
	mem  *faultfs.Mem
	disk *faultfs.FS
	// ledgers are what the tables of the last finished backup may hold.
	ledgers map[string]*ledger

	allowDamage, replace bool
	// begun, if set, runs once the next backup has its pins.
	begun func()
}

func newVault(t *testing.T) *vault { return vaultOn(t, faultfs.NewMem()) }

func vaultOn(t *testing.T, mem *faultfs.Mem) *vault {
	return &vault{t: t, mem: mem, disk: faultfs.Wrap(mem)}
}

func (v *vault) options() backup.Options {
	return backup.Options{FS: v.disk, Dir: backupDir, AllowDamage: v.allowDamage}
}

// watchedServer calls begun between the start of a backup and its first read.
type watchedServer struct {
	admin.TabletAdmin
	begun func()
}

func (s watchedServer) BeginBackup(ctx context.Context, credential []byte) (*admin.Backup, error) {
	defer s.begun()
	return s.TabletAdmin.BeginBackup(ctx, credential)
}

// tryTake expects each write acknowledged before the call, and none sent after the backup began.
func (v *vault) tryTake(r *rig) (*backup.Report, error) {
	ledgers := map[string]*ledger{}
	for table, l := range r.ledgers {
		ledgers[table] = l.copy()
	}
	c, begun := r.connect(), v.begun
	v.begun = nil
	report, err := backup.Take(r.ctx, backup.TakeOptions{
		Options: v.options(), Credential: c.Credential, Replace: v.replace,
		Server: watchedServer{c.Admin, func() {
			for table, l := range ledgers {
				l.allowLaterWrites(r.ledgers[table])
			}
			if begun != nil {
				begun()
			}
		}},
	})
	if err == nil {
		v.ledgers = ledgers
	}
	return report, err
}

func (v *vault) take(r *rig) *backup.Report {
	v.t.Helper()
	return result(v.tryTake(r)).of(v.t)
}

// restored returns a stopped rig on a new disk, with the original's settings but for its volumes.
func (v *vault) restored(original *rig) (*rig, *backup.Report) {
	v.t.Helper()
	o := v.options()
	disk := v.mem.Clone()
	o.FS = disk
	report := result(backup.Restore(v.t.Context(), o, rigDir)).of(v.t)
	site := maps.Clone(original.site)
	delete(site, "instance.volumes")
	delete(site, "tserver.wal.volume")
	// What a restore reports as done survives a power cut.
	return diskImage{disk, site, v.ledgers}.powerCut(1).stopped(v.t), report
}

// restore returns a server that has started from the backup.
func (v *vault) restore(original *rig) *rig {
	v.t.Helper()
	r, _ := v.restored(original)
	must(v.t, r.boot())
	return r
}

// pieces returns the path of each piece, by name, as docs/formats/backup.md says to find it.
func (v *vault) pieces() map[string]string {
	v.t.Helper()
	var manifest struct {
		Backup struct {
			Pieces []struct{ Name, SHA256 string }
		}
	}
	must(v.t, json.Unmarshal(readAllOf(v.t, v.mem, backupDir+"/tabletd-backup.json"), &manifest))
	paths := map[string]string{}
	for _, p := range manifest.Backup.Pieces {
		paths[p.Name] = path.Join(backupDir, "pieces", p.SHA256)
	}
	return paths
}

// keepUnchanged returns a check that all of the disk is still the same.
func (v *vault) keepUnchanged() (check func()) {
	read := func() (files []string) {
		for _, path := range filesUnder(v.mem, "/") {
			files = append(files, path, string(readAllOf(v.t, v.mem, path)))
		}
		return files
	}
	before := read()
	return func() {
		v.t.Helper()
		wantSame(v.t, read(), before)
	}
}

func readAllOf(t *testing.T, disk volume.FS, path string) []byte {
	t.Helper()
	file := result(disk.OpenFile(path, os.O_RDONLY)).of(t)
	defer func() { must(t, file.Close()) }()
	return result(io.ReadAll(io.NewSectionReader(file, 0, result(file.Size()).of(t)))).of(t)
}

func writeAllOf(t *testing.T, disk volume.FS, path string, contents []byte) {
	t.Helper()
	file := result(disk.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)).of(t)
	must(t, errorOf(file.WriteAt(contents, 0)))
	must(t, file.Close())
}

func flipByteOf(t *testing.T, disk volume.FS, path string, offset int) {
	t.Helper()
	contents := readAllOf(t, disk, path)
	contents[offset] ^= 1
	writeAllOf(t, disk, path, contents)
}

// mixedRig has a table in files and in the log, and a broken one in a spill and in the log.
func mixedRig(t *testing.T, properties ...string) *rig {
	t.Helper()
	r := newRig(t, append(properties, spillBudget)...)
	r.table("broken")
	r.breakMincs("broken")
	r.spillOnce("broken", 0)
	r.table("t", noMajcs)
	for range 2 {
		r.change("t", 0, 10)
		r.flush("t")
	}
	r.change("t", 0, 10)
	r.change("broken", 0, 10)
	return r
}
