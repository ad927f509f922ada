package offline

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"

	"tabletd/cell"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/internal/logrecord"
	"tabletd/internal/wal"
)

// recordBytes is more than one of the tests' writes takes in a log.
const recordBytes = 200

// repair takes a disk with one damaged log through check, salvage and a start.
// It returns the plan, and how many writes were lost.
func repair(t *testing.T, d *disk, log string) (plan *Plan, lost int) {
	t.Helper()
	problem := d.wantProblem(t, DamagedLog, log)
	before := d.on(d.Clone()).start(t)
	if got := before.inError(); len(problem.Losses) > 0 && !slices.Equal(got, keysOf(problem.Tablets)) {
		t.Fatalf("%q fail to load, and the check named %q", got, keysOf(problem.Tablets))
	}
	before.stop()

	var original map[string]string
	if _, err := d.ReadDir(log); err == nil {
		original = d.contents(t, log)
	}
	dry := d.salvage(t, SalvageOptions{Options: Options{FS: readOnly(t, d.Mem)}, DryRun: true})
	plan = d.salvage(t, SalvageOptions{})
	if len(plan.Logs) != 1 || !slices.Equal(plan.Logs[0].Losses, problem.Losses) || !reflect.DeepEqual(plan.Tablets, dry.Tablets) {
		t.Fatalf("the plan is %+v, the dry run's %+v, and the check found %+v", plan, dry, problem)
	}
	d.wantClean(t)
	if again := d.salvage(t, SalvageOptions{}); !reflect.DeepEqual(again, new(Plan)) {
		t.Fatalf("a second salvage does %+v", again)
	}
	lost = d.believe(plan)
	after := d.start(t)
	after.wantModel()
	after.write("stuck", 1)
	after = after.kill().start(t)
	after.wantModel()
	after.stop()
	if kept := plan.Logs[0].KeptAs; (kept == "") != (original == nil) || kept != "" && !maps.Equal(after.disk.contents(t, kept), original) {
		t.Fatalf("%q is not the original", kept)
	}
	return plan, lost
}

func TestSalvageAfterAFlipOrACut(t *testing.T) {
	r := seeded(t)
	for i := range 10 {
		d := killed(t)
		log := d.list(t, "/data/wal", "")[r.IntN(2)]
		// The first segment of the first log may have been released.
		segments := d.list(t, log, ".seg")
		segment := segments[len(segments)-1-r.IntN(5)]
		used := bytes.TrimRight(d.read(t, segment), "\x00")
		offset, flip := r.IntN(len(used)), i%2 == 0
		t.Run(fmt.Sprintf("flip=%v,offset=%d", flip, offset), func(t *testing.T) {
			mayLose := 1
			if flip {
				d.flip(t, segment, offset)
			} else {
				d.put(t, segment, used[:offset])
				mayLose += (len(used)-offset)/(recordBytes*3/4) + 1
			}
			plan, lost := repair(t, d, log)
			if lost > mayLose {
				t.Errorf("%d writes were lost, and at most %d were damaged", lost, mayLose)
			}
			covers := func(l wal.Loss) bool {
				return l.File == segment && l.Offset <= int64(offset) && int64(offset) < l.Offset+l.Bytes && (!flip || l.Bytes < recordBytes)
			}
			if !slices.ContainsFunc(plan.Logs[0].Losses, covers) {
				t.Errorf("the losses are %+v, and the damage is in %s", plan.Logs[0].Losses, segment)
			}
		})
	}
}

func TestSalvageOfMissingParts(t *testing.T) {
	for name, c := range map[string]struct {
		log      int
		remove   func(d *disk, log string) []string
		min, max int
	}{
		"range file":  {1, func(_ *disk, log string) []string { return []string{log + "/range"} }, 0, 0},
		"a segment":   {1, func(d *disk, log string) []string { return d.list(t, log, ".seg")[1:2] }, 20, 30},
		"every file":  {1, func(d *disk, log string) []string { return d.list(t, log, "") }, 120, 120},
		"a whole log": {0, func(_ *disk, log string) []string { return []string{log} }, 60, 60},
	} {
		t.Run(name, func(t *testing.T) {
			d := killed(t)
			log := d.list(t, "/data/wal", "")[c.log]
			for _, path := range c.remove(d, log) {
				d.removeAll(t, path)
			}
			plan, lost := repair(t, d, log)
			if lost < c.min || lost > c.max {
				t.Errorf("%d writes were lost, want %d to %d", lost, c.min, c.max)
			}
			// Logical time counts the writes, as sequence numbers do.
			if got := plan.Tablets[0]; c.log == 0 && (got.FlushedSeq != 10 || got.LastSeq != 70 || !slices.Equal(got.Missing, []Gap{{11, 40, 10, 41}})) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func (d *disk) records(t *testing.T, log string) (payloads [][]byte) {
	must(t, wal.Verify(t.Context(), d.Mem, log, filepath.Base(log), func(p []byte) error {
		payloads = append(payloads, bytes.Clone(p))
		return nil
	}))
	return payloads
}

// A log that has lost its headers also yields carried records, twice and out of
// order, and failed ones whose numbers the next run used again.
func TestSalvageOrdersAndLeavesOutRepeats(t *testing.T) {
	d := killed(t)
	logs := d.list(t, "/data/wal", "")
	first, second := d.records(t, logs[0]), d.records(t, logs[1])
	last, _, err := logrecord.Parse(first[len(first)-1])
	must(t, err)
	_, otherCells, err := logrecord.Parse(second[0])
	must(t, err)
	last.Seq++
	failed := append(last.Append(nil), otherCells...)
	payloads := slices.Concat(first, first[len(first)-8:], [][]byte{failed, {1}})
	r := seeded(t)
	r.Shuffle(len(payloads), func(i, j int) { payloads[i], payloads[j] = payloads[j], payloads[i] })

	place := wal.InDir(d.Mem, logs[0], filepath.Base(logs[0]), false)
	must(t, place.Remove(t.Context()))
	log, err := place.Create(t.Context(), wal.Options{})
	must(t, err)
	for _, p := range payloads {
		_, err := log.Append(t.Context(), cell.DurabilityLog, p, nil)
		must(t, err)
	}
	must(t, log.Close(t.Context()))
	// Half of the repeats are of the flushed table, and the one-byte record is a loss.
	if plan, lost := repair(t, d, logs[0]); lost != 0 || plan.Logs[0].Surplus != 5 || plan.Logs[0].Records != 60 || len(plan.Logs[0].Losses) != 1 {
		t.Errorf("%d writes were lost, with %+v", lost, plan.Logs[0])
	}
}

// damageAFile damages the oldest file of table "stuck", takes its writes out of
// the model, and returns its path and tablet.
func damageAFile(t *testing.T, d *disk, damage func(path string), kind Kind) (path, key string) {
	files := d.filesOf(t, "stuck")
	path = files[len(files)-1]
	damage(path)
	tablets := d.wantProblem(t, kind, path).Tablets
	if len(tablets) != 1 || tablets[0].Table != "stuck" {
		t.Fatalf("the check names %+v", tablets)
	}
	d.forget(keyOf(tablets[0]), 1, 10)
	return path, keyOf(tablets[0])
}

func TestDropFile(t *testing.T) {
	r := seeded(t)
	for _, how := range []string{"flip", "flip", "flip", "cut", "cut", "remove"} {
		d, kind := killed(t), DamagedFile
		if how == "remove" {
			kind = MissingFile
		}
		var original []byte
		path, key := damageAFile(t, d, func(path string) {
			whole := d.read(t, path)
			switch offset := r.IntN(len(whole)); how {
			case "flip":
				d.flip(t, path, offset)
			case "cut":
				d.put(t, path, whole[:offset])
			default:
				d.removeAll(t, path)
				return
			}
			original = d.read(t, path)
		}, kind)
		o := SalvageOptions{DropFiles: []string{path, filepath.Base(path)}}
		plan := d.salvage(t, o)
		if len(plan.Files) != 1 || !slices.Equal(keysOf(plan.Files[0].Tablets), []string{key}) {
			t.Fatalf("%s: got %+v", how, plan)
		}
		if again := d.salvage(t, o); len(again.Files) > 0 || len(again.Unused) != 2 {
			t.Fatalf("%s: a second salvage does %+v", how, again)
		}
		d.wantClean(t)
		s := d.start(t)
		s.wantModel()
		s.stop()
		if kept := plan.Files[0].KeptAs; (kept == "") != (how == "remove") || kept != "" && !bytes.Equal(d.read(t, kept), original) {
			t.Fatalf("%s: %q is not the original", how, kept)
		}
	}
}

func TestAVolumeGoneForGood(t *testing.T) {
	d := build(t, map[string]string{"instance.volumes": "/files", "tserver.wal.volume": "/log"})
	d.wantClean(t)
	d.site = map[string]string{}
	var files, logs []string
	for _, p := range d.check(t).Problems {
		if p.Kind != MissingVolume {
			t.Fatalf("got %+v", p)
		} else if datadir.WriterOf(p.Path) != "" {
			files = append(files, p.Path)
		} else {
			logs = append(logs, p.Path)
		}
	}
	for _, o := range []SalvageOptions{{DropFiles: files}, {DropLogs: logs}} {
		_, err := d.trySalvage(t, o)
		wantError(t, err, "give the server's --config")
	}

	d.removeAll(t, "/log")
	d.site["instance.volumes"] = "/files"
	if plan := d.salvage(t, SalvageOptions{}); len(plan.Logs) > 0 || len(plan.Unrepaired) != 2 {
		t.Fatalf("got %+v", plan)
	}
	if lost := d.believe(d.salvage(t, SalvageOptions{DropLogs: logs})); lost != 180 {
		t.Errorf("%d writes were lost", lost)
	}
	d.on(d.Clone()).start(t).wantModel()

	d.removeAll(t, "/files")
	d.salvage(t, SalvageOptions{DropFiles: files})
	clear(d.rows)
	clear(d.site)
	d.wantClean(t)
	s := d.start(t)
	s.write("plain", 1)
	s.wantModel()
}

func TestNothingChangesUnlessThePlanIsAnnounced(t *testing.T) {
	d := killed(t)
	log := d.list(t, "/data/wal", "")[1]
	d.flip(t, d.list(t, log, ".seg")[1], 1000)
	errMute := errors.New("mute")
	if err := Salvage(t.Context(), SalvageOptions{Options: d.options()}, func(*Plan) error { return errMute }); !errors.Is(err, errMute) {
		t.Fatal(err)
	}
	d.wantProblem(t, DamagedLog, log)
}

// Before each step of a salvage of two logs and a file, the process is killed,
// the power is cut, or the step fails.
func TestSalvageIsSafeToInterrupt(t *testing.T) {
	r := seeded(t)
	damaged := killed(t)
	damaged.Mem = damaged.Crash(r.Uint64()) // so that a later power cut loses only the salvage's own writes
	file, _ := damageAFile(t, damaged, func(path string) { damaged.flip(t, path, 5) }, DamagedFile)
	originals := map[string]map[string]string{file: damaged.contents(t, file)}
	for _, log := range damaged.list(t, "/data/wal", "") {
		segments := damaged.list(t, log, ".seg")
		// Four records in a row are one of each tablet.
		for i := range 4 {
			damaged.flip(t, segments[len(segments)-2], 1000+i*recordBytes*7/8)
		}
		originals[log] = damaged.contents(t, log)
	}
	o := SalvageOptions{DropFiles: []string{file}}

	var mu sync.Mutex
	var interrupted []*faultfs.Mem
	whole := damaged.on(damaged.Clone())
	watched := faultfs.Wrap(whole.Mem)
	watched.Inject(func(op faultfs.Op) faultfs.Fault {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.Mutates() {
			interrupted = append(interrupted, whole.Clone(), whole.Crash(r.Uint64()))
		}
		return faultfs.Fault{}
	})
	plan := whole.salvage(t, SalvageOptions{Options: Options{FS: watched}, DropFiles: o.DropFiles})
	if lost := damaged.believe(plan); len(plan.Logs) != 2 || lost < 5 {
		t.Fatalf("%d writes were lost, with %+v", lost, plan)
	}
	for step := range len(interrupted) / 2 {
		d, left := damaged.on(damaged.Clone()), step
		failing := faultfs.Wrap(d.Mem)
		failing.Inject(func(op faultfs.Op) faultfs.Fault {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind.Mutates() {
				if left--; left == -1 {
					return faultfs.Fault{Err: faultfs.ErrInjected}
				}
			}
			return faultfs.Fault{}
		})
		_, _ = d.trySalvage(t, SalvageOptions{Options: Options{FS: failing}, DropFiles: o.DropFiles}) // some failures it overcomes
		interrupted = append(interrupted, d.Clone())
	}

	t.Log(len(interrupted), "interruptions")
	for i, mem := range interrupted {
		d := damaged.on(mem)
		startFirst := i%9 == 0 // as an operator may
		if startFirst {
			d.start(t).stop()
		}
		d.salvage(t, o)
		d.wantClean(t)
		if startFirst {
			s := d.start(t)
			s.wantModel()
			s.stop()
		}
		for _, log := range plan.Logs {
			if !startFirst && !slices.EqualFunc(d.records(t, log.Path), whole.records(t, log.Path), bytes.Equal) {
				t.Fatalf("interruption %d: log %s has other records than without it", i, log.ID)
			}
		}
		for path, want := range originals {
			if !maps.Equal(d.contents(t, path+keptMark+"-1"), want) {
				t.Fatalf("interruption %d: %s was not kept", i, path)
			}
		}
	}
}
