package itest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"tabletd/internal/faultfs"
)

const (
	// sweepSample is how many cases of each operation run unless TABLETD_SWEEP=all.
	sweepSample = 12
	// sweepWorkers run cases side by side, since each mostly waits for a retry.
	sweepWorkers = 12
	// powerCuts is how many ways of losing unsynced data are tried at each step.
	powerCuts = 2
	// stallEvery makes one step in so many stall.
	stallEvery = 4
	// outage is how long a lasting fault goes on if the operation waits for a
	// repair. It is twice the time after which a stalled attempt is abandoned.
	outage = 400 * time.Millisecond
)

// sweptOperation is something that a server does to table t, which starts with
// two tablets, three files each, and more writes in memory.
type sweptOperation struct {
	name string
	// prepare runs without faults.
	prepare func(*rig)
	// run may be repeated. It ends by itself, at the latest once the disk is repaired.
	run func(*rig) error
	// shapes are the split points that t may have: the first before, the last after.
	shapes []string
	// whole, if set, requires that it happened wholly or, unless it is done, not at all.
	whole func(r *rig, done bool)
	// check runs once run has succeeded. It undoes what prepare broke.
	check func(*rig)
}

const sweptRows = 20

var sweptOperations = []sweptOperation{{
	name: "write",
	run: func(r *rig) (err error) {
		for first := 0; first < sweptRows; first += 4 { // more than fills a segment
			err = errors.Join(err, r.tryChange("t", first, first+4))
		}
		return err
	},
}, {
	name:  "minc",
	run:   func(r *rig) error { return r.flushOnce("t") },
	check: func(r *rig) { r.wantEachTablet("open", 4) },
}, {
	name: "spill",
	prepare: func(r *rig) {
		r.breakMincs("t")
		wantError(r.t, r.flushOnce("t"), rigFaultMessage)
	},
	run: func(r *rig) error {
		// A smaller budget makes the memory that the table holds too much.
		if err := r.Proxy.SetProperty(r.ctx, r.Credential, "tserver.memory.maps.max", "16K"); err != nil {
			return err
		}
		eventually(r.t, "the table spills", func() bool { return r.spills("t") > 0 })
		return nil
	},
	check: func(r *rig) {
		r.wantEachTablet("open", 3)
		r.wantData()
		succeeds(r.t, "the table is repaired", func() error { return r.Proxy.RemoveTableProperty(r.ctx, r.Credential, "t", rigFaultProperty) })
	},
}, {
	name: "minc of spills",
	prepare: func(r *rig) {
		r.breakMincs("t")
		r.set("", "tserver.memory.maps.max=16K")
		eventually(r.t, "the table spills", func() bool { return r.spills("t") > 0 })
	},
	run: func(r *rig) error {
		if err := r.Proxy.RemoveTableProperty(r.ctx, r.Credential, "t", rigFaultProperty); err != nil {
			return err
		}
		return r.flushOnce("t")
	},
	check: func(r *rig) { r.wantEachTablet("open", 4) },
}, {
	name: "majc",
	run:  func(r *rig) error { return r.compact("t", nil, nil) },
	check: func(r *rig) {
		for _, tablet := range r.tablets("t") {
			if tablet.Files > 2 { // one, and perhaps the flush that follows a recovery
				r.t.Fatalf("after a majc: %v", tablet)
			}
		}
	},
}, {
	name: "split",
	run: func(r *rig) error {
		return r.Admin.Split(r.ctx, r.Credential, "t", byteRows(rowName(3), rowName(6)), 0)
	},
	shapes: []string{rowName(9), rowName(3) + " " + rowName(6) + " " + rowName(9)},
}, {
	name:   "merge",
	run:    func(r *rig) error { return r.Proxy.MergeTablets(r.ctx, r.Credential, "t", nil, nil) },
	shapes: []string{rowName(9), ""},
}, {
	name:  "unload",
	run:   func(r *rig) error { return r.unload("t") },
	check: func(r *rig) { r.wantEachTablet("unloaded", 4) },
}, {
	name:  "offline",
	run:   func(r *rig) error { return r.Proxy.OfflineTable(r.ctx, r.Credential, "t", true) },
	check: func(r *rig) { r.wantEachTablet("offline", 4) },
}, {
	name: "shutdown",
	run:  (*rig).halt,
	check: func(r *rig) {
		if logs := r.stored(rigLogs); len(logs) > 0 {
			r.t.Fatalf("a clean shutdown left %q", logs)
		}
	},
}, {
	name: "recovery",
	prepare: func(r *rig) {
		image := r.killed()
		must(r.t, r.halt())
		*r = *image.powerCut(0).stopped(r.t)
	},
	run: func(r *rig) error {
		if r.node == nil {
			if err := r.boot(); err != nil {
				return err
			}
		}
		return r.flushOnce("t")
	},
	check: func(r *rig) { r.wantEachTablet("open", 4) },
}}

func (r *rig) wantEachTablet(state string, files int32) {
	r.t.Helper()
	for _, tablet := range r.tablets("t") {
		if tablet.State != state || tablet.Files != files {
			r.t.Fatalf("want a tablet that is %s with %d files: %v", state, files, tablet)
		}
	}
}

// TestFaultAtEveryStep fails each I/O step of each operation in every way, and
// separately crashes there. It is not parallel, so that it can count goroutines.
func TestFaultAtEveryStep(t *testing.T) {
	before, rng, base := goleak.IgnoreCurrent(), seeded(t), sweepBase(t)
	all := os.Getenv("TABLETD_SWEEP") == "all"
	var cases []sweepCase
	for _, op := range slices.Concat(sweptOperations, sweptTransfers) {
		t.Run(op.name+" without faults", func(t *testing.T) {
			own := op.plan(t, base, rng)
			rng.Shuffle(len(own), func(i, j int) { own[i], own[j] = own[j], own[i] })
			if !all {
				own = own[:min(len(own), sweepSample)]
			}
			cases = append(cases, own...)
		})
	}

	var ran, missed atomic.Int64
	var workers sync.WaitGroup
	slots := make(chan struct{}, sweepWorkers)
	for _, c := range cases {
		slots <- struct{}{}
		workers.Go(func() {
			defer func() { <-slots }()
			t.Run(c.name, func(t *testing.T) {
				if ran.Add(1); !c.run(t) {
					missed.Add(1)
				}
			})
		})
	}
	workers.Wait()
	// Steps vary a little between runs: commits share syncs, and clean-up comes later.
	t.Logf("ran %d cases; in %d the step did not come", ran.Load(), missed.Load())
	if missed.Load() > ran.Load()/3+3 {
		t.Errorf("%d of %d cases injected no fault", missed.Load(), ran.Load())
	}
	succeeds(t, "no goroutine is left", func() error { return goleak.Find(before) })
}

func sweepBase(t *testing.T) diskImage {
	writeSweptImports(t)
	r := newRig(t, "tserver.wal.max.size=4K", "table.compaction.major.ratio=100", "general.import.dirs="+sweptImports())
	r.table("t")
	r.change("t", 0, sweptRows)
	r.split("t", rowName(9))
	for range 2 {
		r.change("t", 0, sweptRows)
		r.flush("t")
	}
	must(t, r.halt())
	return r.killed()
}

type sweepCase struct {
	name string
	// run reports whether the fault was injected.
	run func(*testing.T) bool
}

// ioStep is the nth operation of a kind on files of one sort. Unlike a plain
// count, it stays the same when background work shifts.
type ioStep struct {
	kind faultfs.Kind
	sort string
	nth  int
}

func (s ioStep) String() string {
	return fmt.Sprintf("%v %s #%d", s.kind, strings.ReplaceAll(strings.TrimPrefix(s.sort, rigDir+"/"), "/", "."), s.nth)
}

var numbersInPaths = regexp.MustCompile(`[0-9][-_0-9a-f]*`)

type stepCounter map[ioStep]int

func (c stepCounter) next(op faultfs.Op) ioStep {
	step := ioStep{kind: op.Kind, sort: numbersInPaths.ReplaceAllString(op.Path, "N")}
	c[step]++
	step.nth = c[step]
	return step
}

func (op sweptOperation) begin(t *testing.T, base diskImage) *rig {
	r := base.boot(t)
	r.change("t", 0, sweptRows)
	r.change("t", 5, 15)
	succeeds(t, "the last run is cleaned up", func() error {
		if logs, _ := r.mem.ReadDir(rigLogs); len(logs) != 1 {
			return errors.New("its log is left")
		}
		return nil
	})
	if op.prepare != nil {
		op.prepare(r)
	}
	return r
}

// awaitCleanUp gives the steps that follow an operation in the background time to come.
func (r *rig) awaitCleanUp(enough func() bool) {
	if r.node != nil {
		eventually(r.t, "unused files are removed", func() bool {
			c, err := walkCatalog(r.ctx, r.mem.Clone())
			must(r.t, err)
			return enough() || len(c.garbage) == 0 && len(c.runs) == 1
		})
	}
}

// plan runs the operation once, to learn its steps and take an image at each.
func (op sweptOperation) plan(t *testing.T, base diskImage, rng *rand.Rand) (cases []sweepCase) {
	r := op.begin(t, base)
	var mu sync.Mutex
	counter, images := stepCounter{}, map[ioStep]diskImage{}
	r.disk.Inject(func(io faultfs.Op) faultfs.Fault {
		mu.Lock()
		defer mu.Unlock()
		images[counter.next(io)] = r.killed()
		return faultfs.Fault{}
	})
	must(t, op.run(r))
	r.awaitCleanUp(func() bool { return false })
	r.repairDisk()
	mu.Lock()
	defer mu.Unlock()

	add := func(step fmt.Stringer, how string, run func(*testing.T) bool) {
		cases = append(cases, sweepCase{fmt.Sprintf("%s: %s at %v", op.name, how, step), run})
	}
	crashAt := func(step fmt.Stringer, image diskImage) {
		for cut := range powerCuts + 1 {
			how, seed := "kill", rng.Uint64()
			if cut > 0 {
				how = fmt.Sprintf("power cut %d", cut)
			}
			add(step, how, func(t *testing.T) bool {
				crashed := image
				if cut > 0 {
					crashed = image.powerCut(seed)
				}
				op.finish(crashed.boot(t), seed)
				return true
			})
		}
	}
	for i, step := range slices.SortedFunc(maps.Keys(images), func(a, b ioStep) int { return strings.Compare(a.String(), b.String()) }) {
		if step.kind.Mutates() { // before any other step the disk is as before the next that does
			crashAt(step, images[step])
		}
		for _, f := range faultsFor(step.kind, i%stallEvery == 0) {
			seed := rng.Uint64()
			add(step, f.name, func(t *testing.T) bool { return op.failAt(op.begin(t, base), step, f, seed) })
		}
	}
	crashAt(endStep{}, r.killed())
	t.Logf("%d steps, %d cases", len(images), len(cases))
	return cases
}

type endStep struct{}

func (endStep) String() string { return "the end" }

// sweptFault is a way for a step to fail. A lasting one also fails every later
// step in the same part of the data directory, until the repair.
type sweptFault struct {
	faultfs.Fault
	name           string
	lasting, stall bool
}

func faultsFor(kind faultfs.Kind, stall bool) (faults []sweptFault) {
	add := func(name string, f faultfs.Fault) {
		faults = append(faults, sweptFault{Fault: f, name: name}, sweptFault{Fault: f, name: "lasting " + name, lasting: true})
	}
	add("error before", faultfs.Fault{Err: faultfs.ErrInjected})
	add("panic", faultfs.Fault{Panic: true})
	if kind.Mutates() {
		add("error after", faultfs.Fault{After: true})
	}
	if kind == faultfs.Read || kind == faultfs.Write {
		add("short", faultfs.Fault{Short: true})
	}
	if stall {
		faults = append(faults, sweptFault{name: "stall", stall: true})
	}
	return faults
}

func partOf(path string) string {
	part, _, _ := strings.Cut(strings.TrimPrefix(path, rigDir+"/"), "/")
	return part
}

func (op sweptOperation) failAt(r *rig, step ioStep, f sweptFault, seed uint64) bool {
	repaired := make(chan struct{})
	repair := sync.OnceFunc(func() { r.repairDisk(); close(repaired) })
	defer repair()
	if f.stall {
		f.Stall = repaired
		if r.node != nil {
			r.set("", "tserver.compaction.stall.timeout="+fmt.Sprintf("%dms", outage.Milliseconds()/2))
		}
	}
	var mu sync.Mutex
	var reached atomic.Bool
	counter := stepCounter{}
	r.disk.Inject(func(io faultfs.Op) faultfs.Fault {
		mu.Lock()
		defer mu.Unlock()
		if counter.next(io) == step {
			reached.Store(true)
			time.AfterFunc(outage, repair)
			return f.Fault
		}
		if f.lasting && reached.Load() && partOf(io.Path) == partOf(step.sort) {
			return f.Fault
		}
		return faultfs.Fault{}
	})
	err := op.run(r)
	if err == nil && !reached.Load() {
		r.awaitCleanUp(reached.Load)
	}
	if err != nil && !reached.Load() && !f.stall {
		r.t.Fatalf("it failed with no fault: %v", err)
	}
	r.t.Logf("the operation returned: %v", err)
	cut := r.killed().powerCut(seed)
	repair()

	// What was acknowledged under the fault must also survive the loss of power.
	after := cut.boot(r.t)
	op.wantWhole(after, err == nil)
	after.serve()
	after.wantData()

	if r.node == nil {
		eventually(r.t, "every file is closed", func() bool { return r.mem.OpenFiles() == 0 })
		must(r.t, r.boot())
	}
	op.wantWhole(r, err == nil)
	if f.stall {
		succeeds(r.t, "the timeout is reset", func() error {
			return r.Proxy.RemoveProperty(r.ctx, r.Credential, "tserver.compaction.stall.timeout")
		})
	}
	op.finish(r, seed)
	return reached.Load()
}

// serve brings t back, however it was left.
func (r *rig) serve() {
	r.t.Helper()
	succeeds(r.t, "the table is served", func() error { return r.Proxy.OnlineTable(r.ctx, r.Credential, "t", true) })
}

// wantWhole requires that a split or a merge happened wholly or, unless it is done, not at all.
func (op sweptOperation) wantWhole(r *rig, done bool) {
	r.t.Helper()
	if op.whole != nil {
		op.whole(r, done)
	}
	allowed := op.shapes
	if allowed == nil {
		allowed = []string{rowName(9)}
	} else if done {
		allowed = allowed[1:]
	}
	var points []string
	for _, tablet := range r.tablets("t")[1:] {
		points = append(points, string(tablet.PrevEndRow))
	}
	if shape := strings.Join(points, " "); !slices.Contains(allowed, shape) {
		r.t.Fatalf("the split points are %q; want one of %q", shape, allowed)
	}
}

// finish checks a server whose disk works again: it has its data, completes the
// operation, takes writes that survive another power cut, and leaks nothing.
func (op sweptOperation) finish(r *rig, seed uint64) {
	op.wantWhole(r, false)
	r.serve()
	r.wantData()
	succeeds(r.t, "the operation completes", func() error {
		if r.node == nil {
			must(r.t, r.boot())
		}
		return op.run(r)
	})
	if op.check != nil {
		op.check(r)
	}
	if r.node == nil {
		must(r.t, r.boot())
	}
	op.wantWhole(r, true)
	r.serve()
	succeeds(r.t, "writing resumes", func() error { return r.tryChange("t", 8, 12) })
	cut := r.killed().powerCut(seed + 1)
	r.audit()
	cut.boot(r.t).wantData()
}
