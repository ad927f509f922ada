//go:build cluster

package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
)

var sweepCases = flag.String("sweep", "", "run all the cases of the sweep of moves that match this `expression`, in place of a sample")

const (
	sampleCases = 6
	// Cases mostly wait, so several clusters share them.
	sampleClusters, sweepClusters = 2, 6
	// stepTries is how many moves a step has to come in. Those of the log depend on timing.
	stepTries = 3

	// The throttle makes a file of bulkBytes three pieces, and its burst lets them pass at once.
	smallPieces = "tserver.copy.rate.max=256K"
	bulkBytes   = 80 << 10

	briefPause = 300 * time.Millisecond
	// Writers rest for longer once the steps are over, which leaves the servers their CPU.
	writerPause, lateWriterPause = 20 * time.Millisecond, 150 * time.Millisecond
)

// followingSteps come for as long as a replica follows a log, so only the first few count.
var followingSteps = regexp.MustCompile(`(pollCopies|\.log) #([3-9]|\d\d+)$`)

// copyFiles matches the steps on a disk. The other side cannot tell those apart, so it is struck at the rest.
var copyFiles = regexp.MustCompile(`^\w+ \w+/`)

const (
	source = "source"
	target = "target"

	killed      = "killed"
	pausedBrief = "paused briefly"
	pausedLong  = "paused past its lease"
)

// moveCase is a move, and what befalls it. With no step it is a clean one.
type moveCase struct {
	toStandby           bool
	step, victim, fault string
}

func (m moveCase) String() string {
	return fmt.Sprintf("%s, %s %s before %s", map[bool]string{false: "first copy", true: "to a standby"}[m.toStandby], m.victim, m.fault, m.step)
}

func TestAKillOrAPauseAtEveryStepOfAMove(t *testing.T) {
	t.Parallel()
	random, clusters := rand.New(rand.NewPCG(seed(t), 0)), sampleClusters
	if *sweepCases != "" {
		clusters = sweepClusters
	}
	var plan sync.Once
	var queue chan moveCase
	var steps, planned int
	var ran, missed atomic.Int64
	t.Cleanup(func() {
		t.Logf("of %d cases over %d steps, %d ran, and in %d the step did not come", planned, steps, ran.Load(), missed.Load())
		if ran.Load() <= missed.Load() {
			t.Error("the steps of a clean move do not come again")
		}
	})
	for i := range clusters {
		t.Run(fmt.Sprint("cluster", i), func(t *testing.T) {
			w := startSweep(t, i)
			plan.Do(func() {
				var cases []moveCase
				cases, steps = w.plan(random)
				queue, planned = make(chan moveCase, len(cases)), len(cases)
				for _, m := range cases {
					queue <- m
				}
				close(queue)
			})
			if queue == nil {
				t.Fatal("a clean move has failed")
			}
			for m := range queue {
				came, began := false, time.Now()
				for try := 0; try < stepTries && !came; try++ {
					t.Log(m)
					_, came = w.run(m)
				}
				if t.Logf("came: %v, in %v", came, time.Since(began).Round(time.Millisecond)); came {
					ran.Add(1)
				} else {
					missed.Add(1)
				}
			}
		})
	}
}

// sweep is one cluster's share.
type sweep struct {
	*steppingCluster
	moves int
	// residents has a table on each server, and residentFiles their files.
	residents     []*tally
	residentFiles [][]catalog.Ref
}

// startSweep gives each server a tablet with a file that it wrote, and one that came by copy.
func startSweep(t *testing.T, number int) *sweep {
	w := &sweep{steppingCluster: startStepping(t, shortLease, noBalancing, smallPieces), moves: number}
	for i, s := range w.Servers {
		y := w.newTally(w.Servers[(i+1)%rig.Size], "resident_"+s.Name)
		for range 2 {
			w.await(s, "write", y.add(100))
			w.await(s, "flush", flush(y.table))
			must(t, s.Take(w.ctx, y.table, anyRow))
		}
		w.residents, w.residentFiles = append(w.residents, y), append(w.residentFiles, w.record(y.table).Files)
	}
	return w
}

// record returns that of a table's only tablet.
func (c *cluster) record(table string) *catalog.Tablet {
	c.t.Helper()
	l, err := c.Layout(c.ctx)
	must(c.t, err)
	return l.Of(table)[0]
}

// plan finds the steps in clean moves, and returns the cases to run.
func (w *sweep) plan(random *rand.Rand) (cases []moveCase, count int) {
	for _, toStandby := range []bool{false, true} {
		steps, _ := w.run(moveCase{toStandby: toStandby})
		steps = slices.DeleteFunc(steps, followingSteps.MatchString)
		w.t.Logf("a clean move has the steps %q", steps)
		for _, landmark := range []string{
			"source: answer readCopy #2", "target: rename copies/*.tsf #1", "target: rename replicas/*/replica.json #1",
			"source: commit a record with former #1", "target: hear of a record #1", "source: remove files/*.tsf #1",
		} {
			if !slices.Contains(steps, landmark) {
				w.t.Fatalf("they lack %q", landmark)
			}
		}
		for _, step := range steps {
			victims := []string{source, target}
			if at, what, _ := strings.Cut(step, ": "); copyFiles.MatchString(what) {
				victims = []string{at}
			}
			for _, victim := range victims {
				for _, fault := range []string{killed, pausedBrief, pausedLong} {
					cases = append(cases, moveCase{toStandby, step, victim, fault})
				}
			}
		}
		count += len(steps)
	}
	random.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	if *sweepCases == "" {
		return cases[:sampleCases], count
	}
	wanted, err := regexp.Compile(*sweepCases)
	must(w.t, err)
	return slices.DeleteFunc(cases, func(m moveCase) bool { return !wanted.MatchString(m.String()) }), count
}

// run moves a new tablet under writes, mends the fault, moves it again and checks all.
func (w *sweep) run(m moveCase) (steps []string, came bool) {
	t := w.t
	w.moves++
	from := w.Servers[w.moves%rig.Size]
	to, y := w.Others(from)[w.moves/rig.Size%2], w.newTally(from, fmt.Sprint("moved", w.moves))
	for _, bytes := range []int{bulkBytes, 100} {
		w.await(from, "write", y.add(bytes))
		w.await(from, "flush", flush(y.table))
	}
	if m.toStandby {
		to = w.addStandby(y.table)
	}
	w.await(from, "write", y.add(100))
	must(t, w.AwaitNoLeak(w.ctx)) // the last case's table has gone by now
	bystander, victim := w.Others(from, to)[0], map[string]*rig.Server{source: from, target: to}[m.victim]

	unharmed, strike := context.WithCancel(w.ctx)
	defer strike()
	stopWriters := w.startWriters(y, unharmed.Done())
	defer stopWriters()
	stopDirecting := w.direct(map[*rig.Server]string{from: source, to: target}, m.step, func() {
		if m.fault == killed {
			victim.Kill()
		} else {
			victim.Pause()
		}
		strike()
	})
	defer stopDirecting()
	moving, ended := context.WithCancelCause(w.ctx)
	go func() {
		ended(bystander.With(w.ctx, func(ctx context.Context, c *thrift.Client) error {
			return c.Admin.Move(ctx, c.Credential, y.table, anyRow, to.Address, 0)
		}))
	}()
	select {
	case <-unharmed.Done():
	case <-moving.Done():
		if err := w.AwaitNoLeak(unharmed); unharmed.Err() == nil { // the clean-up has steps too
			must(t, err)
		}
	}
	if steps = stopDirecting(); slices.Contains(steps, m.step) {
		came = true
		w.mend(victim, m.fault)
	}
	if <-moving.Done(); errors.Is(context.Cause(moving), context.DeadlineExceeded) {
		t.Fatalf("the move had no answer: %v", context.Cause(moving))
	}

	must(t, w.AwaitWhole(w.ctx))
	must(t, to.Take(w.ctx, y.table, anyRow))
	for _, s := range w.Servers {
		w.await(s, "write", y.add(100))
	}
	stopWriters()
	must(t, w.AwaitNoLeak(w.ctx))
	must(t, y.judge(w.rowsOf(bystander, y.table), 0))
	w.wantResidentsUntouched()
	w.await(bystander, "delete the table", y.delete)
	return steps, came
}

// direct numbers the steps of some servers, and runs strike before one. stop returns them.
func (c *steppingCluster) direct(roles map[*rig.Server]string, fatal string, strike func()) (stop func() []string) {
	var mu sync.Mutex
	var steps []string
	counts := map[string]int{}
	c.onStep.Store(new(func(at *rig.Server, step string) {
		mu.Lock()
		defer mu.Unlock()
		if counts == nil || roles[at] == "" {
			return
		}
		step = roles[at] + ": " + step
		counts[step]++
		if steps = append(steps, fmt.Sprint(step, " #", counts[step])); steps[len(steps)-1] == fatal {
			strike()
		}
	}))
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		counts = nil
		return steps
	}
}

// mend leaves the writers a while before a paused server wakes, so that it has stale calls to answer.
func (w *sweep) mend(victim *rig.Server, fault string) {
	if fault == killed {
		must(w.t, victim.Start(w.ctx))
		return
	}
	defer victim.Resume()
	if fault == pausedLong {
		must(w.t, w.AwaitEviction(w.ctx, victim))
	}
	time.Sleep(briefPause)
}

// startWriters has one write and one claim through each server, whatever happens to it.
func (w *sweep) startWriters(y *tally, struck <-chan struct{}) (stop func()) {
	writing, cancel := context.WithCancel(w.ctx)
	rest := func() {
		pause := writerPause
		select {
		case <-struck:
			pause = lateWriterPause
		default:
		}
		select {
		case <-time.After(pause):
		case <-writing.Done():
		}
	}
	var writers sync.WaitGroup
	for _, s := range w.Servers {
		for _, call := range []func(context.Context, *thrift.Client) error{y.add(100), y.claim} {
			writers.Go(func() {
				for ; writing.Err() == nil; rest() {
					err := s.With(w.ctx, func(ctx context.Context, c *thrift.Client) (err error) {
						for ; err == nil && writing.Err() == nil; rest() {
							err = call(ctx, c)
						}
						return err
					})
					if errors.Is(err, context.DeadlineExceeded) {
						w.t.Errorf("a write through %s had no answer: %v", s.Name, err)
					}
				}
			})
		}
	}
	return func() {
		cancel()
		writers.Wait()
	}
}

func (w *sweep) wantResidentsUntouched() {
	w.t.Helper()
	for i, y := range w.residents {
		if files := w.record(y.table).Files; !reflect.DeepEqual(files, w.residentFiles[i]) {
			w.t.Fatalf("table %s has the files %v, and had %v", y.table, files, w.residentFiles[i])
		}
		must(w.t, y.judge(w.rowsOf(w.Servers[i], y.table), 0))
	}
}
