package minc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/tracing"
)

// Tablet is what an attempt needs of a tablet.
type Tablet interface {
	// Reserve freezes the tablet's memory and takes its minc slot. It returns nil
	// if there is nothing to do. A spill is written raw, and is not a flush.
	Reserve(ctx context.Context, spill bool) (Reservation, error)
}

// Reservation is a tablet's frozen memory, about to be freed.
type Reservation interface {
	// Write resolves the configuration, and writes and syncs the file, calling
	// progress as it goes. It may still be running after Release. It leaves
	// nothing behind unless it returns an Output.
	Write(ctx context.Context, progress func()) (Output, error)
	// Release gives up the slot. It frees no data (M2).
	Release()
}

// Output is a written file. Exactly one of its methods is called.
type Output interface {
	// Commit records the file and frees the memory, within a deadline of its own.
	// After an error the file is still Commit's to remove.
	Commit(ctx context.Context) error
	Discard()
}

const (
	// slowAfter is how long an attempt may go without progress and keep its worker.
	slowAfter  = time.Second
	watchEvery = slowAfter / 20
)

var errCancelled = errors.New("the minc was cancelled")

// attempt is one try at a minc or a spill. Its fields are guarded by Pool.mu.
type attempt struct {
	task   *Task
	class  class
	number uint64
	cancel context.CancelCauseFunc
	// callers are the traces that wait for it.
	callers tracing.Callers
	// slow says that it has given up its worker.
	slow bool
	// outdated says that the configuration has changed since it began.
	outdated bool
	// inTheWay says that others wait for the log that its tablet pins.
	inTheWay bool
}

func (a *attempt) spill() bool { return a.class == classSpill }

func (a *attempt) name() string {
	if a.spill() {
		return "spill"
	}
	return "minc"
}

// run is the guarded region. Only Write can hang, so only it gets a goroutine
// of its own. needless says that there was nothing to do.
func (a *attempt) run(ctx context.Context) (needless bool, err error) {
	var reservation Reservation
	// The tablet gets the attempt's own span, to put its name on.
	err = tracing.Step(ctx, "reserve", func(context.Context) (err error) {
		reservation, err = a.task.tablet.Reserve(ctx, a.spill())
		return err
	})
	if err != nil || reservation == nil {
		return err == nil, err
	}
	defer reservation.Release()

	var output Output
	err = tracing.Step(ctx, "write", func(ctx context.Context) (err error) {
		output, err = a.write(ctx, reservation)
		return err
	})
	if err != nil {
		return false, err
	}
	return false, tracing.Step(ctx, "commit", output.Commit)
}

func (a *attempt) write(ctx context.Context, reservation Reservation) (Output, error) {
	group := a.task.group
	if err := group.checkAbandoned(a.spill()); err != nil {
		return nil, err
	}
	var (
		progress guard.Progress
		output   Output
		// An unbuffered channel makes the hand-over and the abandonment exclusive.
		written   = make(chan error)
		abandoned = make(chan func(), 1)
	)
	idle, began := progress.Watch(), time.Now()
	guard.Go(func() (err error) {
		output, err = reservation.Write(ctx, progress.Tick)
		return err
	}, func(err error) {
		select {
		case written <- err:
		case ended := <-abandoned:
			if err != nil {
				ended()
				return
			}
			guard.Go(func() error { output.Discard(); return nil }, func(error) { ended() })
		}
	})

	watch := time.NewTicker(max(min(watchEvery, group.pool.limits.StallTimeout()/4), time.Millisecond))
	defer watch.Stop()
	for {
		var err error
		select {
		case err = <-written:
			return output, err
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-watch.C:
			err = a.judge(idle(), time.Since(began))
		}
		if err != nil {
			abandoned <- group.abandon(a.spill())
			return nil, err
		}
	}
}

// judge returns why an attempt that has been idle must be given up, or nil.
func (a *attempt) judge(idle, age time.Duration) error {
	pool := a.task.group.pool
	if idle >= pool.limits.StallTimeout() {
		return fmt.Errorf("%w (tserver.compaction.stall.timeout)", guard.Stalled(idle))
	}
	// One that worked for long may take as long again to sync its file.
	overdue := idle - (age - idle)
	if patience, held := pool.limits.WritesHeld(); held && overdue >= patience {
		return fmt.Errorf("%w, while writes were held for memory or log space", guard.Stalled(idle))
	}

	pool.mu.Lock()
	defer pool.mu.Unlock()
	task := a.task
	knownToStall := task.failure.stalled()
	switch {
	case a.spill():
	case a.outdated && (overdue >= slowAfter/4 || knownToStall && overdue > 0):
		return errCancelled // the new configuration may be the repair
	case a.inTheWay && age-idle >= slowAfter && !task.stopped:
		task.wantSpill = true
		task.setCatchingUpLocked(true)
		return errCancelled
	case task.wantSpill && task.group.stalling > 0 && overdue >= slowAfter:
		// Or each tablet in turn would hold up all writes. As a failure it backs off,
		// which leaves the slot free for spills.
		return fmt.Errorf("%w, as before in this table, while its memory or log space was needed", guard.Stalled(idle))
	}
	if overdue >= slowAfter && !a.spill() {
		task.setCatchingUpLocked(false) // writes do not wait for a stall
	}
	if idle >= slowAfter && !a.slow {
		pool.yieldWorkerLocked(a)
	}
	return nil
}
