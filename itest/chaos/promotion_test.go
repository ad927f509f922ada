//go:build cluster

package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// someWrites is how many a test waits for.
const someWrites = 20

// ingest is one writer of a table with standbys, so that its writes have an order.
type ingest struct {
	*steppingCluster
	*tally
	source, other *rig.Server
	// safe is how many writes the standbys are known to have.
	safe int
	// stop ends the writer, and waits for it.
	stop func()
}

// startIngest returns once the standbys have files, and writes that only a log holds. The
// writer goes on until its first error.
func (c *steppingCluster) startIngest(table string, source *rig.Server, splits ...[]byte) *ingest {
	in := &ingest{steppingCluster: c, tally: c.newTally(source, table), source: source, other: c.Others(source)[0]}
	in.await(source, "split", in.split(splits...))
	c.addStandby(table)
	for range 2 * len(lanes) {
		in.await(source, "write", in.add(1000))
	}
	in.await(source, "flush", flush(table))
	writing, cancel := context.WithCancel(c.ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		_ = source.With(c.ctx, func(ctx context.Context, client *thrift.Client) (err error) {
			for ; err == nil && writing.Err() == nil; time.Sleep(time.Millisecond) {
				err = in.add(1000)(ctx, client)
			}
			return err
		})
	})
	in.stop = func() {
		cancel()
		writer.Wait()
	}
	c.t.Cleanup(cancel)
	must(c.t, in.awaitWrites())
	in.safe = in.sent() - 1
	since := time.Now()
	must(c.t, rig.Await(c.ctx, "see the standbys catch up", func(ctx context.Context) error {
		passed := time.Since(since)
		metrics, err := source.Metrics(ctx)
		if lag := metrics["tabletd_standby_lag_seconds"]; err == nil && lag >= passed.Seconds() {
			err = fmt.Errorf("they lag by %v s", lag)
		}
		return err
	}))
	return in
}

func (in *ingest) split(rows ...[]byte) func(context.Context, *thrift.Client) error {
	return func(ctx context.Context, c *thrift.Client) error {
		return c.Proxy.AddSplits(ctx, c.Credential, in.table, append([][]byte{}, rows...))
	}
}

func (in *ingest) awaitWrites() error {
	want := in.sent() + someWrites
	return rig.Await(in.ctx, "have more writes", func(context.Context) error {
		if in.sent() < want {
			return errors.New("the writer has stopped")
		}
		return nil
	})
}

// promote returns the time before which no acknowledged write is said to be lost.
func (in *ingest) promote(tablets int) (currentAt time.Time) {
	t := in.t
	must(t, in.AwaitEviction(in.ctx, in.source))
	currentAt, promoted := time.Now(), 0
	in.await(in.other, "promote", func(ctx context.Context, c *thrift.Client) error {
		all, err := c.Admin.Promote(ctx, c.Credential, in.table, &admin.PromoteOptions{AcceptLoss: true})
		for _, p := range all {
			if !p.Promoted {
				err = errors.Join(err, errors.New(p.GetError()))
			} else if promoted++; !p.Lossless && p.GetCurrentAtMs() < currentAt.UnixMilli() {
				currentAt = time.UnixMilli(p.GetCurrentAtMs())
			}
		}
		return err
	})
	if promoted != tablets {
		t.Fatalf("%d tablets were promoted, want %d", promoted, tablets)
	}
	return currentAt
}

// wantPrefix requires one of every stride-th write among the first sent: of all, or of each lane.
func (in *ingest) wantPrefix(sent, stride int, currentAt time.Time) {
	t, rows := in.t, in.rowsOf(in.other, in.table)
	t.Logf("the table has %d rows of %d, of which %d had to be there", len(rows), in.sent(), in.safe)
	must(t, in.judge(rows, sent))
	for n, at := range in.acknowledged[:sent] {
		switch has := rows[writeRow(n)]; {
		case has && n >= stride && !rows[writeRow(n-stride)] && !in.acknowledged[n-stride].IsZero():
			t.Fatalf("write %d is there, and write %d is not", n, n-stride)
		case has || at.IsZero():
		case n < in.safe:
			t.Fatalf("write %d is lost, though the lag said that the standby had %d", n, in.safe)
		case at.Before(currentAt):
			t.Fatalf("write %d is lost, and was acknowledged %v before the time that the promotion gave", n, currentAt.Sub(at))
		}
	}
}

// destroy follows the source's kill. An empty server takes its place.
func (in *ingest) destroy(tablets, stride int) {
	must(in.t, os.RemoveAll(in.source.DataDir()))
	in.stop()
	sent, currentAt := in.sent(), in.promote(tablets)
	in.await(in.other, "write", in.add(100))
	in.wantPrefix(sent, stride, currentAt)
	must(in.t, in.source.Start(in.ctx))
	must(in.t, in.AwaitWhole(in.ctx))
	in.await(in.other, "delete the table", in.delete) // or it would be lost with the next source
}

func TestAPromotedStandbyHasAPrefixOfADestroyedSource(t *testing.T) {
	c := startStepping(t, shortLease, noBalancing)
	in := c.startIngest("t", c.Servers[0])
	in.source.Kill()
	in.destroy(1, 1)
}

// The source dies before the standby has asked for the new tablets, and as it starts the first.
var reshapeSteps = []string{"serve beginCopy", "serve startCopy"}

// shareAStandby reports whether the first tablet's has caught up with them all. Until then a merge waits for the log.
func shareAStandby(tablets []*catalog.Tablet) bool {
	return !slices.ContainsFunc(tablets, func(t *catalog.Tablet) bool {
		return !slices.Contains(t.Standbys, catalog.Standby{Volume: tablets[0].Standbys[0].Volume, Ready: true})
	})
}

// killAfter reshapes the table, and kills the source at a step once it has so many tablets.
func (in *ingest) killAfter(reshape func(context.Context, *thrift.Client) error, tablets int, fatal string) {
	reshaped, done := context.WithCancel(in.ctx)
	defer done()
	alive, died := context.WithCancel(in.ctx)
	defer died()
	kill := sync.OnceFunc(func() {
		<-reshaped.Done()
		in.source.Kill()
		died()
	})
	in.onStep.Store(new(func(at *rig.Server, step string) {
		if at == in.source && step == "serve pollCopies" {
			if l, err := in.Layout(in.ctx); err == nil && (len(l.Of(in.table)) == tablets || shareAStandby(l.Of(in.table))) {
				<-reshaped.Done() // so that it is answered for the old tablets when the new have had writes
			}
		} else if at == in.source && step == fatal {
			if l, err := in.Layout(in.ctx); err == nil && len(l.Of(in.table)) == tablets {
				kill()
			}
		}
	}))
	defer in.onStep.Store(nil)
	in.await(in.other, "reshape", reshape)
	must(in.t, in.awaitWrites())
	done()
	must(in.t, rig.Await(in.ctx, "see the step "+fatal, func(context.Context) error {
		if alive.Err() == nil {
			return errors.New("it has not come")
		}
		return nil
	}))
}

func TestAStandbyIsPromotedJustAfterASplit(t *testing.T) {
	c := startStepping(t, shortLease, noBalancing)
	for i, step := range reshapeSteps {
		in := c.startIngest(fmt.Sprint("t", i), c.Servers[i])
		in.killAfter(in.split([]byte("b")), 2, step)
		in.destroy(2, len(lanes))
	}
}

// The two tablets' standbys are on different servers, and the merge keeps only the first's.
func TestAStandbyIsPromotedJustAfterAMerge(t *testing.T) {
	c := startStepping(t, shortLease, noBalancing)
	for i, step := range reshapeSteps {
		in := c.startIngest(fmt.Sprint("t", i), c.Servers[i], []byte("b"))
		in.killAfter(func(ctx context.Context, c *thrift.Client) error {
			return c.Proxy.MergeTablets(ctx, c.Credential, in.table, nil, nil)
		}, 1, step)
		in.destroy(1, len(lanes))
	}
}

func TestASourceThatWasOnlyPausedServesNothingAndKeepsItsDataAside(t *testing.T) {
	c := startStepping(t, shortLease, noBalancing)
	in := c.startIngest("t", c.Servers[0])
	stale := []func(context.Context, *thrift.Client) error{in.add(100), in.add(100), in.claim}
	var clients []*thrift.Client
	for range stale {
		clients = append(clients, c.dial(in.source))
	}
	// The standby hears no more, so that there is something to lose.
	deaf, hear := context.WithCancel(c.ctx)
	defer hear()
	c.onStep.Store(new(func(_ *rig.Server, step string) {
		if step == "answer pollCopies" {
			<-deaf.Done()
		}
	}))
	must(t, in.awaitWrites())
	must(t, in.awaitWrites())
	in.stop()
	in.source.Pause()
	sent, currentAt := in.sent(), in.promote(1)
	hear()

	// If the source went by what it knew, these writes would be lost, and the claim won twice.
	var calls sync.WaitGroup
	for i, call := range stale {
		calls.Go(func() { t.Log("a stale call:", call(c.ctx, clients[i])) })
	}
	time.Sleep(briefPause) // for those to reach its sockets
	in.await(in.other, "claim", in.claim)
	in.source.Resume()
	calls.Wait()
	must(t, c.AwaitWhole(c.ctx))
	in.await(in.source, "write", in.add(100))
	in.wantPrefix(sent, 1, currentAt)

	c.addStandby(in.table)
	must(t, c.AwaitNoLeak(c.ctx))
	aside := rowsAside(t, in.source)
	for n, at := range in.acknowledged[:sent] {
		if times := aside[writeRow(n)]; times > 1 || times == 0 && !at.IsZero() {
			t.Fatalf("write %d is aside %d times", n, times)
		}
	}
	if rows := c.rowsOf(in.source, in.table); rows[writeRow(sent-1)] {
		t.Error("the table has a write that only its former server had")
	}
}

// rowsAside counts them as an operator would, with `tabletd dump`.
func rowsAside(t *testing.T, s *rig.Server) map[string]int {
	files, err := filepath.Glob(filepath.Join(s.DataDir(), "aside", "*", "*.tsf"))
	must(t, err)
	rows := map[string]int{}
	for _, file := range files {
		out, err := exec.CommandContext(t.Context(), program, "dump", "--json", file).Output()
		must(t, err)
		for line := range bytes.Lines(out) {
			var cell struct{ Row, Family string }
			if must(t, json.Unmarshal(line, &cell)); cell.Family == "sum" {
				rows[cell.Row]++
			}
		}
	}
	return rows
}
