package tserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/signal"
)

const (
	// A pass is followed by a rest of this many times its length, so that cleaning
	// takes a small share of a large, busy catalog.
	restFactor = 20
	minRest    = 50 * time.Millisecond
	maxRest    = 30 * time.Second
	// A cluster's pass mostly waits for the network, and has all servers' garbage to keep up with.
	maxSharedRest = 2 * time.Second
	// cleanTimeout bounds one operation on a volume.
	cleanTimeout = 30 * time.Second
	// An operation that shutdown has walked away from gets this long to return.
	interruptedGrace = 2 * time.Second
	// maxStrays bounds the uncommitted files remembered for removal. Further ones
	// go once this run has ended.
	maxStrays = 100_000
	// quietFailures of a cluster's cleaner in a row take about 10 s.
	quietFailures = 7
)

// cleaner removes the records, files and logs that nothing needs. When in doubt
// it removes nothing, and tries again later (K5).
type cleaner struct {
	server *Server
	woken  chan struct{}
	// sweepWanted says that a pass must read the catalog.
	sweepWanted atomic.Bool
	// oldLogBytes is the size of earlier runs' logs that tablets still list.
	oldLogBytes atomic.Int64

	// These belong to whoever runs a pass.
	last map[*datadir.Volume]volumeOp
	// endsNoticed has when each ended run that wrote to an object store was first seen so.
	endsNoticed map[catalog.RunID]time.Time
	// orphansGone says that no uncommitted file of an earlier run is left.
	orphansGone bool
	// logSizes has those of a cluster's ended logs.
	logSizes map[catalog.RunID]int64

	mu sync.Mutex
	// strays are this run's files that will never be committed.
	strays []catalog.File
}

// volumeOp is an operation on a volume, which may still be running.
type volumeOp struct {
	began    time.Time
	returned chan struct{}
}

// hangs waits for the operation while it is young, and reports whether it is still running.
func (op volumeOp) hangs() bool {
	select {
	case <-op.returned:
	case <-time.After(time.Until(op.began.Add(interruptedGrace))):
	}
	select {
	case <-op.returned:
		return false
	default:
		return true
	}
}

func newCleaner(s *Server) *cleaner {
	return &cleaner{server: s, woken: make(chan struct{}, 1), last: map[*datadir.Volume]volumeOp{}}
}

func (c *cleaner) wake() {
	c.sweepWanted.Store(true)
	signal.Nudge(c.woken)
}

// discard takes over files that are certain never to be committed.
func (c *cleaner) discard(refs ...catalog.Ref) {
	for _, ref := range refs {
		c.keepStray(ref.File)
		signal.Nudge(c.woken)
	}
}

// discardUnfinished takes the error, if any, that ended a file's writing. An upload that was
// given up may yet reach the store after its removal: S3 takes a signed request for 15 minutes.
func (c *cleaner) discardUnfinished(file catalog.File, cause error) {
	ref := catalog.Ref{File: file}
	c.discard(ref)
	if failed, ok := errors.AsType[*fs.PathError](cause); ok && strings.HasPrefix(failed.Path, "s3://") {
		for _, after := range []time.Duration{5 * time.Second, time.Minute, 15 * time.Minute} {
			time.AfterFunc(after, func() { c.discard(ref) })
		}
	}
}

func (c *cleaner) keepStray(file catalog.File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.strays) < maxStrays {
		c.strays = append(c.strays, file)
	}
}

func (c *cleaner) run(ctx context.Context) {
	c.sweepWanted.Store(true)
	var logged time.Time
	garbage := c.server.catalog.GarbageMade()
	for failures := 0; ; {
		began := time.Now()
		err := c.pass(ctx, false)
		// In a cluster the first few are everyday: a server that starts or stops gives no answer.
		everyday := errors.Is(err, errInUse) || c.server.catalog.Clustered() && failures < quietFailures
		rest := restFactor * time.Since(began)
		if c.server.catalog.Clustered() {
			rest = min(rest, maxSharedRest)
		}
		if failures++; err == nil {
			failures = 0
		} else if rest = max(rest, minRest<<min(failures, 16)); time.Since(logged) >= logEvery && ctx.Err() == nil && !everyday {
			logged = time.Now()
			c.server.logger.Warn("could not remove unused files; trying again later", "error", err)
		}
		if signal.Pause(ctx, min(max(rest, minRest), maxRest), nil) != nil {
			return
		}
		if err == nil {
			select {
			case <-garbage:
			case <-c.woken:
			case <-ctx.Done():
				return
			}
		}
		select {
		case <-garbage:
			garbage = c.server.catalog.GarbageMade()
			c.sweepWanted.Store(true)
		default:
		}
	}
}

// pass cleans once. ended says that this run's log is closed.
func (c *cleaner) pass(ctx context.Context, ended bool) error {
	strayErr := c.removeStrays(ctx)
	if !c.sweepWanted.Swap(false) && !ended {
		return strayErr
	}
	err := c.sweep(ctx, ended)
	if err != nil {
		c.sweepWanted.Store(true)
	}
	return errors.Join(strayErr, err)
}

func (c *cleaner) sweep(ctx context.Context, ended bool) error {
	if c.server.catalog.Clustered() {
		if ended {
			return nil // the members that stay do it
		}
		return c.passShared(ctx)
	}
	usage, err := c.server.catalog.Sweep(ctx)
	if err != nil {
		return err
	}
	return errors.Join(c.removeCandidates(ctx, usage), c.removeRuns(ctx, usage, ended))
}

// on runs an operation on a volume, unless an earlier one there has yet to return.
func (c *cleaner) on(ctx context.Context, id catalog.VolumeID, do func(*datadir.Volume) error) error {
	v, err := c.server.volumes.Get(id)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if last, ok := c.last[v]; ok && last.hangs() {
		return fmt.Errorf("volume %s does not answer", v.URI)
	}
	op := volumeOp{began: time.Now(), returned: make(chan struct{})}
	c.last[v] = op
	return guard.Run(ctx, cleanTimeout, nil, func() error {
		defer close(op.returned)
		return do(v)
	})
}

// pinned reports whether a reader or a backup holds a file. Each wakes the cleaner when it lets go.
func (c *cleaner) pinned(file catalog.File) bool {
	return c.server.files.isPinned(file) || c.server.backups.pinFile(file)
}

func (c *cleaner) remove(ctx context.Context, file catalog.File) error {
	return c.on(ctx, file.Volume, func(v *datadir.Volume) error { return v.Remove(ctx, file.Name) })
}

func (c *cleaner) removeStrays(ctx context.Context) (failure error) {
	c.mu.Lock()
	strays := c.strays
	c.strays = nil
	c.mu.Unlock()
	for _, file := range strays {
		if err := c.remove(ctx, file); err != nil {
			c.keepStray(file)
			failure = err
		}
	}
	return failure
}

func (c *cleaner) removeCandidates(ctx context.Context, usage *catalog.Usage) (failure error) {
	var finished []string
	for group, files := range usage.Candidates {
		done := true
		for _, file := range files {
			if usage.Files[file] {
				continue // whoever drops its last reference makes it a candidate again
			}
			if c.pinned(file) {
				done = false
			} else if err := c.remove(ctx, file); err != nil {
				done, failure = false, err
			}
		}
		if done {
			finished = append(finished, group)
		}
	}
	return errors.Join(failure, c.server.catalog.DropCandidates(ctx, usage, finished))
}

// removeRuns removes what ended runs have left: files never committed, logs that
// no tablet lists, and then their records.
func (c *cleaner) removeRuns(ctx context.Context, usage *catalog.Usage, ended bool) (failure error) {
	s := c.server
	if !c.orphansGone {
		failure = c.removeOrphans(ctx, usage)
		c.orphansGone = failure == nil
	}
	var forgotten []catalog.RunID
	var oldLogBytes int64
	for id, run := range s.catalog.Meta().Runs {
		if _, err := s.volumes.Get(run.LogVolume); err != nil || id == s.run && !ended {
			continue
		}
		var size int64
		needed := usage.Logs[id] || s.backups.pinLog(id)
		err := c.on(ctx, run.LogVolume, func(v *datadir.Volume) (err error) {
			if !needed {
				return v.Log(id).Remove(ctx)
			}
			size, _ = v.Log(id).Size(ctx) // one that is missing shows in its tablets' state
			return nil
		})
		if err != nil {
			failure = err
			continue
		}
		// This run's record stays, for the sake of any attempt that it abandoned.
		if usage.Logs[id] {
			oldLogBytes += size
		}
		if !needed && c.orphansGone && id != s.run {
			forgotten = append(forgotten, id)
		}
	}
	c.oldLogBytes.Store(oldLogBytes)
	if len(forgotten) == 0 {
		return failure
	}
	if len(forgotten) > catalog.MaxTxnOps {
		forgotten = forgotten[:catalog.MaxTxnOps]
		c.wake()
	}
	return errors.Join(failure, s.catalog.Update(ctx, func(meta *catalog.Meta) error {
		for _, id := range forgotten {
			delete(meta.Runs, id)
		}
		return nil
	}))
}

// removeOrphans removes the unlisted files of ended runs. A file whose run the
// catalog does not know is left alone.
func (c *cleaner) removeOrphans(ctx context.Context, usage *catalog.Usage) (failure error) {
	s := c.server
	runs := s.catalog.Meta().Runs
	for _, v := range s.volumes.All {
		var names []string
		err := c.on(ctx, v.ID, func(v *datadir.Volume) (err error) {
			names, err = v.Files(ctx)
			return err
		})
		if err != nil {
			failure = err
			continue
		}
		for _, name := range names {
			file, writer := catalog.File{Volume: v.ID, Name: name}, datadir.WriterOf(name)
			// One that is pinned has only just lost its references, and is a candidate.
			if writer == s.run || runs[writer] == nil || usage.Files[file] || c.pinned(file) {
				continue
			}
			if err := c.remove(ctx, file); err != nil {
				failure = err
			}
		}
	}
	return failure
}
