package itest

import (
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/backup"
	"tabletd/internal/offline"
	"tabletd/server"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

// backupV1 is a backup of fixtureV1. Every later release must restore it.
const backupV1 = "testdata/backup-v1"

var writeBackupFixture = flag.String("write-backup-fixture", "", "write a backup in today's format to this new `directory`")

// TestWriteBackupFixture made backupV1, which stays as it is. A new format gets a new directory.
func TestWriteBackupFixture(t *testing.T) {
	if *writeBackupFixture == "" {
		t.Skip("needs -write-backup-fixture")
	}
	n := start(t, server.Options{DataDir: copyOfFixtureV1(t)})
	n.write("sums", put("b", "5"))
	must(t, errorOf(backup.Take(n.ctx, backup.TakeOptions{
		Options: backup.Options{FS: volume.Local(), Dir: *writeBackupFixture}, Server: n.Admin, Credential: n.Credential,
	})))
}

func TestBackupV1Restores(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	defer keepUnchanged(t, backupV1)()
	must(t, errorOf(backup.Restore(t.Context(), backup.Options{FS: volume.Local(), Dir: backupV1}, dir)))
	if checked := result(offline.Check(t.Context(), offline.Options{FS: volume.Local(), DataDir: dir})).of(t); len(checked.Problems)+len(checked.Orphans) > 0 || checked.Logs != 2 {
		t.Fatalf("want two logs, and no problem or orphan: %+v", checked)
	}
	n := start(t, server.Options{DataDir: dir})
	n.wantSplitRows("shop.items", rowName(99), rowName(199))
	n.wantTabletStates("offline", "offline")
	n.wantTabletStates("unloaded", "unloaded")
	n.wantCells("sums", []string{"a f:q 111", "b f:q 5"})
	n.wantCells("shop.items", slices.Concat(numberedCells(2, 151), []string{rowName(150) + " g:open grouped"}, numberedCells(151, 310)))
	wantPrinted(t, len(result(n.tryScan("spilled", nil)).of(t)), "50")
	wantRaised[*admin.Refused](t, n.flushOnce("spilled"), "nowhere")
	wantFixtureSettings(n)
	wantFixtureUser(n)
}

func TestRestoreNamesEachDamagedOrMissingPiece(t *testing.T) {
	t.Parallel()
	r, whole := mixedRig(t), newVault(t)
	wantPrinted(t, whole.take(r).Pieces, "6") // the catalog, two files, a spill, the log's range and a segment
	for name, path := range whole.pieces() {
		for _, harm := range []func(*vault){
			func(v *vault) { must(t, v.mem.Remove(path)) },
			func(v *vault) { flipByteOf(t, v.mem, path, 60) },
			func(v *vault) { writeAllOf(t, v.mem, path, readAllOf(t, v.mem, path)[:60]) },
			func(v *vault) { writeAllOf(t, v.mem, path, append(readAllOf(t, v.mem, path), 0)) },
		} {
			v := vaultOn(t, whole.mem.Clone())
			harm(v)
			unchanged := v.keepUnchanged()
			report, err := backup.Restore(r.ctx, v.options(), rigDir)
			if name == "catalog" {
				wantError(t, err, "catalog", path)
			} else {
				wantProblems(t, report, err, name)
				wantError(t, report.Problems[0], path)
			}
			unchanged()
		}
	}

	// What is left can be had on request.
	whole.allowDamage = true
	for name, path := range whole.pieces() {
		if strings.HasPrefix(name, "spills/") {
			must(t, whole.mem.Remove(path))
		}
	}
	copied := whole.restore(r)
	copied.wantTabletStates("broken", "error")
	copied.wantData("t")
}

func TestRestoreCutShortLeavesNothingThatStarts(t *testing.T) {
	t.Parallel()
	r, v, random := mixedRig(t), newVault(t), seeded(t)
	v.take(r)
	var outcomes []string
	for _, image := range imagesBeforeEachChange(v, func() { must(t, errorOf(backup.Restore(r.ctx, v.options(), rigDir))) }) {
		for i, disk := range []diskImage{{image, r.site, v.ledgers}, {image.Crash(random.Uint64()), r.site, v.ledgers}} {
			left, outcome := disk.stopped(t), "whole"
			if !slices.ContainsFunc(left.stored(rigDir), func(path string) bool { return path != rigDir+"/LOCK" }) {
				outcome = "empty"
			} else if err := left.boot(); err != nil {
				outcome = "refused"
				wantError(t, err, "restore that did not finish")
				wantError(t, errorOf(backup.Restore(r.ctx, vaultOn(t, left.mem).options(), rigDir)), "restore that did not finish")
			} else {
				left.wantData()
			}
			if i == 0 {
				outcomes = append(outcomes, outcome)
			}
		}
	}
	wantSame(t, slices.Compact(outcomes), []string{"empty", "refused", "whole"})
}

func TestRestoreLeavesTheOriginalAlone(t *testing.T) {
	t.Parallel()
	r := mixedRig(t, "instance.volumes=/v1,/v2", "tserver.wal.volume=/logs", "general.volume.chooser="+chooserPrefix+"PreferredVolumeChooser",
		"general.custom.volume.preferred.default=/v1")
	r.set("t", "table.custom.volume.preferred=/v2")
	r.flush("t")
	v := vaultOn(t, r.mem)
	v.take(r)
	token := r.dial("root", rootPassword).Credential
	v = vaultOn(t, r.mem.Clone())
	unchanged := v.keepUnchanged()
	for _, dir := range []string{rigDir, "/v1", backupDir} {
		wantError(t, errorOf(backup.Restore(r.ctx, v.options(), dir)), dir+" is not empty")
	}
	unchanged()

	report := result(backup.Restore(r.ctx, v.options(), "/restored")).of(t)
	wantPrinted(t, len(report.Warnings), "1")
	wantError(t, errors.New(report.Warnings[0]), "table t has table.custom.volume.preferred=/v2")
	unchanged = v.keepUnchanged()
	o := server.Options{FS: v.mem, DataDir: "/restored", Properties: r.site}
	wantError(t, errorOf(tryStart(t, o)), "belongs to instance "+report.Instance, report.NewInstance)
	unchanged()

	// On volumes of its own it serves at once, and flushes once the setting names them.
	o.Properties = maps.Clone(r.site)
	maps.Copy(o.Properties, pairs("instance.volumes=/new", "tserver.wal.volume=/newlogs", "general.custom.volume.preferred.default=/new"))
	n := start(t, o)
	wantError(t, errorOf(n.Proxy.ListTables(n.ctx, token)), "Error ")
	must(t, r.ledgers["t"].change(n.ctx, n.Client, "t", rowNames(0, 10, 1)))
	wantRaised[*admin.Refused](t, n.flushOnce("t"), "/v2")
	n.unset("t", "table.custom.volume.preferred")
	n.compactFully("t")
	for table, l := range r.ledgers {
		must(t, l.compare(n.ctx, n.Client, table))
	}
	eventually(t, "the new volume has just the compacted file", func() bool { return len(filesUnder(v.mem, "/new/files")) == 1 })
}

func copyOfBackupV1(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "backup")
	must(t, os.CopyFS(dir, os.DirFS(backupV1)))
	return dir
}
