package stress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"time"

	"tabletd/internal/stress/rig"
	"tabletd/internal/tserver"
	"tabletd/thrift"
)

// exitUnclosed is the exit code of a server that could not close every tablet.
const exitUnclosed = 1

// life is a soak's dealings with one server process.
type life struct {
	*soak
	// ctx ends with the first failure, which kills the server.
	ctx     context.Context
	fail    context.CancelCauseFunc
	server  *rig.Process
	started time.Time

	// client is for the soak's own goroutine; each worker has another.
	client  *thrift.Client
	clients []*thrift.Client
	// A writer sends one batch for each ticket.
	tickets     chan struct{}
	workers     sync.WaitGroup
	over        chan struct{}
	stopWorkers func()
}

// live starts a server, and returns once it and all its clients have ended.
func (s *soak) live(ctx context.Context, do func(*life) error) (err error) {
	l := &life{soak: s, started: time.Now(), tickets: make(chan struct{}), over: make(chan struct{})}
	l.ctx, l.fail = context.WithCancelCause(ctx)
	defer l.fail(nil)
	l.stopWorkers = sync.OnceFunc(func() {
		close(l.over)
		l.workers.Wait()
	})
	if l.server, err = rig.StartProcess(s.serveCommand(l.ctx), l.fail); err != nil {
		return err
	}
	if err := do(l); err != nil {
		l.failAfterExit(err)
	}
	l.server.Kill()
	l.stopWorkers()
	for _, c := range l.clients {
		_ = c.Close() // its server is gone
	}
	return context.Cause(l.ctx)
}

// failAfterExit gives a server that hung up the time to be seen to have exited,
// which says more than the broken connection.
func (l *life) failAfterExit(err error) {
	if hungUp(err) {
		select {
		case <-l.server.Exited:
		case <-time.After(time.Second):
		}
	}
	l.fail(err)
}

func (l *life) await(event <-chan struct{}, what string) error {
	select {
	case <-event:
		return nil
	case <-time.After(stepTimeout):
		return fmt.Errorf("the server took more than %v to %s", stepTimeout, what)
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
}

// begin waits for the server, and gets each lane ready.
func (l *life) begin() (err error) {
	if err := l.await(l.server.Ready, "start"); err != nil {
		return err
	}
	l.startTook = time.Since(l.started)
	if l.client, err = l.dial(); err != nil {
		return err
	}
	for _, lane := range l.lanes {
		if err := lane.resume(l); err != nil {
			return err
		}
	}
	return nil
}

func (l *life) dial() (*thrift.Client, error) {
	c, err := thrift.Dial(l.ctx, l.server.Addresses.Thrift, thrift.Options{SharedSecret: l.secret, Timeout: stepTimeout})
	if err == nil {
		l.clients = append(l.clients, c)
	}
	return c, err
}

// work repeats a step on a connection of its own, each time that due allows.
// It stops at the first error, and once the server has been signalled.
func (l *life) work(due func() bool, step func(*thrift.Client) error) {
	c, err := l.dial()
	if err != nil {
		l.failAfterExit(err)
		return
	}
	l.workers.Go(func() {
		for due() && !l.server.Signalled() {
			if err := step(c); err != nil {
				if !l.signalExplains(err) {
					l.failAfterExit(err)
				}
				return
			}
		}
	})
}

func (l *life) startWriters() {
	for _, lane := range l.lanes {
		for i := range writersPerLane {
			w := &writer{ledger: lane.Ledger, number: i, batch: newBatch(int(l.batchCells))}
			l.work(func() bool {
				select {
				case <-l.tickets:
					return true
				case <-l.over:
					return false
				}
			}, func(c *thrift.Client) error {
				w.client = c
				return lane.write(l, w)
			})
		}
	}
}

func (l *life) startCallers() {
	for _, lane := range l.lanes {
		c := &caller{life: l, lane: lane, random: rand.New(rand.NewPCG(l.random.Uint64(), 0))}
		l.work(func() bool {
			select {
			case <-time.After(time.Duration(c.random.Int64N(int64(maxCallPause)))):
				return true
			case <-l.over:
				return false
			}
		}, c.call)
	}
}

// feed hands out batches, no faster than one in each interval.
func (l *life) feed(batches int, interval time.Duration) {
	began := time.Now()
	for i := range batches {
		pause(l.ctx, time.Duration(i)*interval-time.Since(began))
		select {
		case l.tickets <- struct{}{}:
		case <-time.After(stepTimeout):
			l.fail(fmt.Errorf("no write was answered for %v", stepTimeout))
		case <-l.ctx.Done():
			return
		}
	}
}

// count looks at the tablets, and adds this server's counters to the summary.
func (l *life) count() error {
	for _, lane := range l.lanes {
		if err := lane.inspect(l); err != nil {
			return err
		}
	}
	counters, err := l.server.Metrics(l.ctx)
	if err != nil {
		return fmt.Errorf("read the metrics: %w", err)
	}
	for _, name := range []string{"load_failed", "spill_failed", "split_failed", "wal_errors", "catalog_errors"} {
		if n, ok := counters["tabletd_"+name+"_total"]; !ok || n > 0 {
			return fmt.Errorf("tabletd_%s_total should be there, at 0, and is %v", name, n)
		}
	}
	if failed := counters["tabletd_minc_failed_total"] + counters["tabletd_majc_failed_total"]; failed > 0 && !l.hadFault() {
		return fmt.Errorf("%v compactions failed with no setting broken", failed)
	}
	l.summary.Mincs += int(counters["tabletd_minc_completed_total"])
	l.summary.Majcs += int(counters["tabletd_majc_completed_total"])
	l.summary.Spills += int(counters["tabletd_spill_completed_total"])
	return nil
}

func (l *life) hadFault() bool {
	for _, lane := range l.lanes {
		if lane.excuse.Load() != nil {
			return true
		}
	}
	return false
}

func (l *life) kill() error {
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	if l.server.Kill(); !l.server.DiedOfKill() {
		return l.judgeExit()
	}
	if l.summary.Kills++; l.server.Terminated() {
		l.summary.KillsAtShutdown++
	}
	return nil
}

func (l *life) terminate() error {
	l.server.Terminate()
	if err := l.await(l.server.Exited, "shut down"); err != nil {
		return err
	}
	return l.judgeExit()
}

// judgeExit is for a server that no kill ended.
func (l *life) judgeExit() error {
	state := l.server.Command.ProcessState
	code := state.ExitCode()
	if l.server.Terminated() && (code == 0 || l.hadFault() && code == exitUnclosed) {
		return nil
	}
	return fmt.Errorf("the server ended with %v", state)
}

func hungUp(err error) bool {
	for _, kind := range []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.EPIPE} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// signalExplains reports whether a call may have failed so because the server was ending.
func (l *life) signalExplains(err error) bool {
	return l.server.Signalled() && hungUp(err) || l.server.Terminated() && says(err, tserver.ErrStopping)
}

// says looks for an error of the server's in one that came over the wire.
func says(err, cause error) bool { return strings.Contains(err.Error(), cause.Error()) }
