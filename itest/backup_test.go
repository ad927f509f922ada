package itest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/backup"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

func TestBackupUnderLoadIsOfOneInstant(t *testing.T) {
	t.Parallel()
	r, v, random := newRig(t, spillBudget, "tserver.wal.max.size=64K", "instance.volumes=/v1,/v2", "tserver.wal.volume=/logs"), newVault(t), seeded(t)
	r.table("busy")
	r.table("unsynced", "table.durability=log")
	r.table("broken")
	r.breakMincs("broken")
	r.spillOnce("broken", 0)
	for _, table := range []string{"first", "second"} {
		r.table(table)
		delete(r.ledgers, table)
	}

	var stopped atomic.Bool
	var workers sync.WaitGroup
	var rounds []*atomic.Int64
	repeat := func(work func(c *thrift.Client, i int) error) {
		c, count := r.connect(), new(atomic.Int64)
		rounds = append(rounds, count)
		workers.Go(func() {
			for i := 0; !stopped.Load(); i++ {
				if err := work(c, i); err != nil {
					t.Error(err)
					stopped.Store(true)
				}
				count.Add(1)
			}
		})
	}
	defer workers.Wait()
	defer stopped.Store(true)
	const rows = 3000
	for table, l := range r.ledgers {
		repeat(func(c *thrift.Client, i int) error {
			return l.change(r.ctx, c, table, rowNames(i%(rows/3), rows, rows/3))
		})
	}
	// At any one instant, first is level with second or one ahead.
	repeat(func(c *thrift.Client, i int) error {
		return c.Write(r.ctx, []string{"first", "second"}[i%2], []cell.Mutation{put(rowName(1500), "1")})
	})
	repeat(func(c *thrift.Client, i int) error {
		table := []string{"busy", "first", "busy", "second"}[i%4]
		return errors.Join(
			c.Proxy.AddSplits(r.ctx, c.Credential, table, byteRows(rowName(random.IntN(rows)))),
			c.Proxy.CompactTable(r.ctx, c.Credential, table, nil, nil, nil, true, true, nil, nil),
			c.Proxy.MergeTablets(r.ctx, c.Credential, table, []byte(rowName(random.IntN(rows))), nil))
	})

	var restored []*rig
	for range 6 {
		for _, count := range rounds {
			goal := count.Load() + 2
			eventually(t, "the load goes on", func() bool { return count.Load() >= goal || stopped.Load() })
		}
		v.take(r)
		copied, _ := v.restored(r)
		restored = append(restored, copied)
	}
	stopped.Store(true)
	workers.Wait()
	r.wantData()
	for _, copied := range restored {
		must(t, copied.boot())
		copied.wantData()
		if first, second := copied.onlySum("first"), copied.onlySum("second"); second == 0 || first != second && first != second+1 {
			t.Fatalf("the tables were written in turn, and have %d and %d writes", first, second)
		}
		if copied.spills("broken") == 0 {
			t.Fatal("the broken table has no spill")
		}
		copied.repairMincs("broken")
		copied.flush("broken")
		copied.wantData("broken")
		must(t, copied.halt())
	}
}

func (r *rig) onlySum(table string) (sum int) {
	r.t.Helper()
	cells := result(r.tryScan(table, nil)).of(r.t)
	must(r.t, errorOf(fmt.Sscanf(strings.Join(cells, ""), rowName(1500)+" f:q %d", &sum)))
	return sum
}

// Everything that the backup lists loses its last use on the server before the first byte is read.
func TestBackupPinsWhatItNeedsAndHoldsNoWriter(t *testing.T) {
	t.Parallel()
	r, v := mixedRig(t, "tserver.wal.max.size=16K").crash(), newVault(t)
	r.table("dropped")
	r.change("dropped", 0, 10)
	must(t, r.unload("dropped"))
	r.change("t", 0, 10)
	r.change("broken", 0, 10)
	var listed []string
	v.begun = func() {
		listed = slices.Concat(r.stored(rigFiles), r.stored(rigSpills), slices.DeleteFunc(r.stored(rigLogs), func(path string) bool {
			return strings.HasSuffix(path, "range")
		}))
		r.wantMetricAt(1, "tabletd_wal_anchors")
		r.repairMincs("broken")
		must(t, r.Proxy.DeleteTable(r.ctx, r.Credential, "dropped"))
		// This is several times the length of log at which writes are held.
		for i := range 100 {
			r.change("t", 100*i, 100*i+50)
		}
		r.compactFully("t")
		r.compactFully("broken")
		// The cleaner has been by once a file from after the backup's instant is gone.
		r.compactFully("t")
		later := r.stored(rigFiles)
		r.compactFully("t")
		eventually(t, "an unpinned file is removed", func() bool {
			now := r.stored(rigFiles)
			return slices.ContainsFunc(later, func(path string) bool { return !slices.Contains(now, path) }) && r.status().LogBytes < 64<<10
		})
	}
	v.take(r)
	r.wantMetricAt(0, "tabletd_wal_anchors")
	eventually(t, "what the backup pinned is removed", func() bool {
		return !slices.ContainsFunc(r.stored(rigDir), func(path string) bool { return slices.Contains(listed, path) }) &&
			len(result(r.mem.ReadDir(rigLogs)).of(t)) == 1
	})

	logs := map[string]bool{}
	for name := range v.pieces() {
		if strings.HasPrefix(name, "wal/") {
			logs[filepath.Dir(name)] = true
		}
	}
	wantPrinted(t, len(logs), "2")
	copied := v.restore(r)
	copied.wantTabletStates("dropped", "unloaded")
	must(t, copied.load("dropped"))
	copied.wantData()
}

func TestBackupServesOnlyWhatItLists(t *testing.T) {
	t.Parallel()
	r := mixedRig(t)
	b := result(r.Admin.BeginBackup(r.ctx, r.Credential)).of(t)
	read := func(name string, offset int64, length int32) ([]byte, error) {
		return r.Admin.ReadBackupPiece(r.ctx, r.Credential, b.ID, name, offset, length)
	}
	r.flush("t")
	files := r.listed(rigFiles)
	for _, name := range []string{"", "tabletd-volume.json", "catalog/CURRENT", "files/../LOCK", strings.TrimPrefix(files[len(files)-1], rigDir+"/")} {
		wantRaised[*admin.InvalidArgument](t, errorOf(read(name, 0, 1)), "no piece")
		wantRaised[*admin.InvalidArgument](t, errorOf(r.Admin.ChecksumBackupPiece(r.ctx, r.Credential, b.ID, name)), "no piece")
	}
	for _, bad := range [][2]int32{{-1, 1}, {0, -1}, {0, 4<<20 + 1}} {
		wantRaised[*admin.InvalidArgument](t, errorOf(read("catalog", int64(bad[0]), bad[1])), "length")
	}
	wantPrinted(t, len(result(read("catalog", 1<<62, 10)).of(t)), "0")
	if export := string(result(read("catalog", 0, 4<<20)).of(t)); !strings.Contains(export, `"tokenKey":null`) {
		t.Fatal("the export has the token key")
	}

	log := b.Pieces[0].Name
	must(t, errorOf(read(log, 0, 1)))
	must(t, r.Admin.ReleaseBackupLogs(r.ctx, r.Credential, b.ID))
	r.wantMetricAt(0, "tabletd_wal_anchors")
	wantRaised[*admin.InvalidArgument](t, errorOf(read(log, 0, 1)), "released")

	for range 7 {
		must(t, errorOf(r.Admin.BeginBackup(r.ctx, r.Credential)))
	}
	wantRaised[*admin.Unavailable](t, errorOf(r.Admin.BeginBackup(r.ctx, r.Credential)), "8 backups", "limit")
	must(t, r.Admin.EndBackup(r.ctx, r.Credential, b.ID))
	wantRaised[*admin.Unavailable](t, errorOf(read("catalog", 0, 1)), "unknown backup")
	must(t, errorOf(r.Admin.BeginBackup(r.ctx, r.Credential)))

	// Backups under way do not keep a server from stopping cleanly.
	r.repairMincs("broken")
	r.flush("broken")
	must(t, r.halt())
}

func TestSecondBackupCopiesOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	r, v := mixedRig(t), newVault(t)
	if first := v.take(r); first.CopiedPieces != first.Pieces || first.CopiedBytes != first.Bytes {
		t.Fatalf("the first backup: %+v", first)
	}
	wantPrinted(t, v.take(r).CopiedPieces, "0")

	before := v.pieces()
	r.flush("t")
	wantPrinted(t, v.take(r).CopiedPieces, "2") // the catalog and the new file
	wantPrinted(t, len(v.pieces())-len(before), "1")

	// A copy of the right name and size is not trusted.
	for name, path := range before {
		if strings.HasSuffix(name, ".tsf") {
			flipByteOf(t, v.mem, path, 5)
		}
	}
	wantPrinted(t, v.take(r).CopiedPieces, "3")
	v.restore(r).wantData()

	foreign := []string{backupDir + "/notes.txt", backupDir + "/pieces/notes.txt", backupDir + "/pieces/" + strings.Repeat("a", 64) + ".mine"}
	for _, path := range foreign {
		writeAllOf(t, v.mem, path, []byte("mine"))
	}
	r.compactFully("t")
	if v.take(r).RemovedBytes == 0 {
		t.Fatal("the compacted files were not removed")
	}
	want := slices.Concat(foreign, slices.Collect(maps.Values(v.pieces())), []string{backupDir + "/LOCK", backupDir + "/tabletd-backup.json"})
	wantSame(t, slices.Sorted(slices.Values(filesUnder(v.mem, backupDir))), slices.Sorted(slices.Values(want)))
	v.restore(r).wantData()
}

// imagesBeforeEachChange returns disk as it was before each operation of run that can change it.
func imagesBeforeEachChange(v *vault, run func()) (images []*faultfs.Mem) {
	var mu sync.Mutex
	v.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.Mutates() {
			images = append(images, v.mem.Clone())
		}
		return faultfs.Fault{}
	})
	run()
	v.disk.Inject(nil)
	return images
}

func TestBackupCutShortAnywhereLeavesAWholeOne(t *testing.T) {
	t.Parallel()
	r, v, random := mixedRig(t), newVault(t), seeded(t)
	for _, image := range imagesBeforeEachChange(v, func() { v.take(r) }) {
		vaultOn(t, image.Crash(random.Uint64())).take(r)
	}
	old := result(backup.Verify(r.ctx, v.options())).of(t)
	r.compactFully("t")
	r.split("t", rowName(5))
	r.change("t", 0, 10)
	var whole *backup.Report
	images := imagesBeforeEachChange(v, func() { whole = v.take(r) })
	var found, recopied []int
	for _, image := range images {
		killed := vaultOn(t, image)
		cut := vaultOn(t, image.Crash(random.Uint64()))
		must(t, errorOf(backup.Verify(r.ctx, cut.options())))
		found = append(found, result(backup.Verify(r.ctx, killed.options())).of(t).Tablets-old.Tablets)
		recopied = append(recopied, killed.take(r).CopiedPieces)
		wantSame(t, filesUnder(killed.mem, backupDir), filesUnder(v.mem, backupDir))
	}
	wantPrinted(t, slices.Compact(found), "[0 1]") // the old backup, and then the new
	if recopied = slices.Compact(recopied); len(recopied) != whole.CopiedPieces+1 {
		t.Fatalf("of %d pieces, the backups that resumed copied %v", whole.CopiedPieces, recopied)
	}
}

func TestFailedBackupsDoNotPileUp(t *testing.T) {
	t.Parallel()
	r, v := mixedRig(t), newVault(t)
	pieces := v.take(r).Pieces
	v.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		return faultfs.Fault{Short: op.Kind == faultfs.Write && strings.Contains(op.Path, "tabletd-backup.json")}
	})
	for range 10 {
		r.change("t", 0, 10)
		r.compactFully("t")
		wantError(t, errorOf(v.tryTake(r)), "injected")
		if left := len(filesUnder(v.mem, backupDir+"/pieces")); left > 2*pieces {
			t.Fatalf("a backup of %d pieces has grown to %d", pieces, left)
		}
	}
	v.restore(r).wantData()
}

func TestKilledBackupCommand(t *testing.T) {
	t.Parallel()
	r, dir := mixedRig(t, "general.server.session.idle.max=2s"), filepath.Join(t.TempDir(), "backup")
	command := func() *exec.Cmd {
		c := exec.CommandContext(t.Context(), result(buildProgram()).of(t), "backup", dir, "--server", r.address, "--data-dir", t.TempDir())
		c.Env, c.Stderr = []string{"TABLETD_SHARED_SECRET=" + rigSecret}, t.Output()
		return c
	}
	must(t, command().Run())
	options := backup.Options{FS: volume.Local(), Dir: dir}
	first := result(backup.Verify(r.ctx, options)).of(t)

	r.change("t", 0, 10)
	var reading atomic.Bool
	release := r.hang(func(op faultfs.Op) bool {
		hangs := op.Kind == faultfs.Read && strings.HasPrefix(op.Path, rigSpills)
		reading.CompareAndSwap(false, hangs)
		return hangs
	})
	// The broken table's mincs read the spill too, so a read alone does not show that the command runs.
	awaitHung := func(nth int) {
		eventually(t, "the backup has begun", func() bool { return strings.Count(r.log.String(), "a backup began") == nth })
		eventually(t, "the spill is read", reading.Load)
	}
	interrupted, printed := command(), new(strings.Builder)
	interrupted.Stderr = printed
	must(t, interrupted.Start())
	awaitHung(2)
	must(t, interrupted.Process.Signal(os.Interrupt))
	wantError(t, interrupted.Wait(), "exit status 1")
	wantError(t, errors.New(printed.String()), "stopped by a signal", "earlier backup in the directory is whole")

	reading.Store(false)
	killed := command()
	must(t, killed.Start())
	awaitHung(3)
	wantError(t, command().Run(), "exit status 1") // the directory is locked
	must(t, killed.Process.Kill())
	wantError(t, killed.Wait(), "killed")
	release()
	if after := result(backup.Verify(r.ctx, options)).of(t); !after.Taken.Equal(first.Taken) {
		t.Fatalf("the backup of %v became that of %v", first.Taken, after.Taken)
	}

	r.compactFully("t")
	eventually(t, "the killed backup's pins expire", func() bool { return len(r.stored(rigFiles)) == 1 })
	if !strings.Contains(r.log.String(), "client went quiet") {
		t.Fatal("the server did not say that it gave up")
	}
	must(t, command().Run())
	restored := filepath.Join(t.TempDir(), "data")
	must(t, errorOf(backup.Restore(r.ctx, options, restored)))
	for _, root := range []string{dir, restored} {
		must(t, filepath.Walk(root, func(path string, info os.FileInfo, err error) error {
			if err == nil && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			return err
		}))
	}
	n := start(t, server.Options{DataDir: restored, Properties: r.site})
	for table, l := range r.ledgers {
		must(t, l.compare(n.ctx, n.Client, table))
	}
}

func TestBackupWhileNoDiskTakesWrites(t *testing.T) {
	t.Parallel()
	r, v := mixedRig(t), newVault(t)
	r.failUnder(rigDir, faultfs.Fault{Err: faultfs.ErrInjected})
	wantError(t, r.tryChange("t", 0, 10), "injected")
	wantError(t, r.flushOnce("t"), "injected")
	wantSame(t, v.take(r).Warnings, []string{"the server's log is failing: its last writes with durability log or flush may be missing"})
	v.restore(r).wantData()
}

func TestBackupOfADamagedServer(t *testing.T) {
	t.Parallel()
	r, v := mixedRig(t), newVault(t)
	v.take(r)
	image := r.killed()
	files := r.listed(rigFiles)
	must(t, image.mem.Remove(files[0]))
	flipByteOf(t, image.mem, files[1], 5)
	damaged := image.boot(t)
	damaged.wantTabletStates("t", "error")

	// The earlier backup has both files, and the tablet in error still has its log.
	wantPrinted(t, len(v.take(damaged).Warnings), "2")
	v.restore(r).wantData()

	report, err := newVault(t).tryTake(damaged)
	wantProblems(t, report, err, strings.TrimPrefix(files[0], rigDir+"/"), strings.TrimPrefix(files[1], rigDir+"/"))

	// This image diverges from the one above, so its backup goes on from the original's.
	v = newVault(t)
	v.take(r)
	image = r.killed()
	segment := r.stored(rigLogs)[0]
	flipByteOf(t, image.mem, segment, 100)
	damaged = image.boot(t)
	damaged.wantTabletStates("t", "error")
	log := strings.TrimPrefix(filepath.Dir(segment), rigDir+"/")
	report, err = v.tryTake(damaged)
	wantProblems(t, report, err, log)
	v.restore(r).wantData()

	v.allowDamage = true
	v.take(damaged)
	report, err = backup.Verify(r.ctx, v.options())
	wantProblems(t, report, err, log)
	copied := v.restore(r)
	wantError(t, errorOf(copied.tryScan("t", nil)), "the log is damaged", "salvage")
}

func wantProblems(t *testing.T, report *backup.Report, err error, names ...string) {
	t.Helper()
	if !errors.Is(err, backup.ErrDamage) {
		t.Fatalf("want damage in %q, and got the error %v", names, err)
	}
	var got []string
	for _, p := range report.Problems {
		got = append(got, p.Name)
	}
	wantSame(t, got, names)
}

func TestBackupRefusesADestinationThatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	r, v := mixedRig(t), newVault(t)
	older := r.killed()
	r = r.crash()
	v.take(r)
	restored := v.restore(r)
	restored.change("t", 0, 10)
	unchanged := v.keepUnchanged()
	wantError(t, errorOf(v.tryTake(restored)), "has a backup of instance "+r.status().InstanceId, restored.status().InstanceId)
	wantError(t, errorOf(v.tryTake(older.boot(t))), "older copy, or has diverged")
	unchanged()

	v.replace = true
	if report := v.take(restored); report.CopiedPieces >= report.Pieces {
		t.Fatalf("the restored server's backup shares nothing with the original's: %+v", report)
	}
	v.restore(r).wantData()
	v.replace = false
	wantError(t, errorOf(v.tryTake(r)), "has a backup of instance")

	flipByteOf(t, v.mem, backupDir+"/tabletd-backup.json", 300)
	wantError(t, errorOf(v.tryTake(restored)), "tabletd-backup.json", "damaged")
	v.replace = true
	v.take(restored)

	v = newVault(t)
	must(t, v.mem.MkdirAll(backupDir+"/pieces"))
	writeAllOf(t, v.mem, backupDir+"/pieces/"+strings.Repeat("a", 64), []byte("mine"))
	v.replace, unchanged = true, v.keepUnchanged()
	wantError(t, errorOf(v.tryTake(r)), "is not a backup and is not empty")
	unchanged()
}
