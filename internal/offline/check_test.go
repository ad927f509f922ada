package offline

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

func TestCheckPassesAKilledServerAndRefusesARunningOne(t *testing.T) {
	d := killed(t)
	if r := d.wantClean(t); r.Tables != 2 || r.Tablets != 4 || r.Files != 6 || r.Logs != 2 {
		t.Errorf("got %+v", r)
	}
	d.start(t).wantModel()
	if _, err := Check(t.Context(), d.options()); !errors.Is(err, volume.ErrLocked) {
		t.Errorf("check: %v", err)
	}
	if _, err := d.trySalvage(t, SalvageOptions{}); !errors.Is(err, volume.ErrLocked) {
		t.Errorf("salvage: %v", err)
	}
}

func TestOrphansMeetTheFateThatCheckGivesThem(t *testing.T) {
	d := killed(t)
	run := catalog.RunID(filepath.Base(d.list(t, "/data/wal", "")[1]))
	want := []Orphan{
		{"/data/" + datadir.FileName(false, "1", run, 999), Removed},
		{"/data/" + datadir.FileName(false, "1", "000009-stranger", 1), Unknown},
		{"/data/files/old.tsf.damaged-1", Kept},
		{"/data/wal/000009-stranger", Unknown},
	}
	for _, o := range want {
		d.put(t, o.Path, []byte("x"))
	}
	// Any run may have ended during a minc of "stuck".
	isLeftover := func(o Orphan) bool {
		return o.Fate == Removed && strings.HasPrefix(o.Path, "/data/files/"+stuckID+"_")
	}
	before := d.wantClean(t).Orphans
	if got := slices.DeleteFunc(slices.Clone(before), isLeftover); !slices.Equal(got, want) || len(got) == len(before) {
		t.Fatalf("got %v, want %v and what mincs left", before, want)
	}
	d.start(t).stop()
	isNewLeftover := func(o Orphan) bool { return isLeftover(o) && !slices.Contains(before, o) }
	if got := slices.DeleteFunc(d.wantClean(t).Orphans, isNewLeftover); !slices.Equal(got, want[1:]) {
		t.Fatalf("after a run: got %v, want %v", got, want[1:])
	}
}

func TestCheckFindsDamageToTheCatalog(t *testing.T) {
	d := killed(t)
	journal := d.list(t, "/data/catalog", ".log")[0]
	d.flip(t, journal, len(d.read(t, journal))/2)
	if p := d.wantProblem(t, DamagedCatalog, dataDir); !strings.Contains(p.Message, "damaged") {
		t.Error(p.Message)
	}
	d.removeAll(t, "/data/catalog")
	d.wantProblem(t, DamagedCatalog, dataDir)
}

func TestCheckFindsBadReferences(t *testing.T) {
	for want, spoil := range map[string]func(*catalog.Tablet){
		"outside its tablet":   func(r *catalog.Tablet) { r.Files[0].Rows = catalog.Rows{} },
		"read twice":           func(r *catalog.Tablet) { r.Files = append(r.Files, r.Files[0]) },
		"after a flushed file": func(r *catalog.Tablet) { r.Files[1].Raw = true },
		"bytes":                func(r *catalog.Tablet) { r.Files[0].Size++ },
		"does not say where":   func(r *catalog.Tablet) { r.Logs = append(r.Logs, "000009-stranger") },
	} {
		d := killed(t)
		dir, err := datadir.Open(t.Context(), datadir.Options{FS: d.Mem, Path: dataDir})
		must(t, err)
		tablet := dir.Catalog.Locate(dir.Catalog.Meta().TableNamed("plain").ID, []byte("a"))
		must(t, (&instance{Dir: dir}).edit(t.Context(), tablet.ID, spoil))
		must(t, dir.Close())
		if got := d.check(t).Problems; len(got) != 1 || !strings.Contains(got[0].Message, want) || !slices.Equal(keysOf(got[0].Tablets), []string{"plain a"}) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func TestWhatMayBeIntactIsNotGivenUp(t *testing.T) {
	d := killed(t)
	file, log := d.filesOf(t, "plain")[0], d.list(t, "/data/wal", "")[0]
	denying := faultfs.Wrap(d.Mem)
	denying.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Path == file || strings.HasPrefix(op.Path, log) {
			return faultfs.Fault{Err: fs.ErrPermission}
		}
		return faultfs.Fault{}
	})
	o := Options{FS: denying, DataDir: dataDir}
	r, err := Check(t.Context(), o)
	if must(t, err); len(r.Problems) != 2 || r.Problems[0].Kind != Unreadable || r.Problems[1].Kind != Unreadable {
		t.Errorf("got %+v", r.Problems)
	}
	if plan := d.salvage(t, SalvageOptions{Options: o}); len(plan.Logs) > 0 || len(plan.Unrepaired) != 1 {
		t.Errorf("got %+v", plan)
	}
	_, err = d.trySalvage(t, SalvageOptions{Options: o, DropFiles: []string{file}})
	wantError(t, err, "may be intact")
	_, err = d.trySalvage(t, SalvageOptions{DropFiles: []string{file}})
	wantError(t, err, "is intact")
	_, err = d.trySalvage(t, SalvageOptions{DropLogs: []string{filepath.Base(log)}})
	wantError(t, err, "need not be dropped")
	d.start(t).wantModel()
}
