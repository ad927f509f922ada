package wal

import (
	"fmt"
	"runtime"
	"time"
)

const (
	// Records that asked for no sync get one after this long, or this many bytes.
	backgroundSyncDelay = time.Second
	backgroundSyncBytes = 4 << 20

	minRepairDelay = 10 * time.Millisecond
	maxRepairDelay = 500 * time.Millisecond

	// A buffer that one huge record blew up is not kept.
	maxKeptBufferBytes = 2 * pendingLimitBytes
)

// writer is the state of the goroutine that commits groups.
type writer struct {
	log *Log
	seg segment

	// carry holds the records that are acknowledged but not synced. After a
	// failed sync their copy in the file cannot be trusted.
	carry []byte
	// timer runs only while there is something to sync or to repair.
	timer *time.Timer

	broken       error         // Log.mu.broken, readable without the lock
	repairDelay  time.Duration // zero if a sync has succeeded since the last failure
	owesGoodNews bool          // a failure was logged, and its repair not yet

	meanSyncBytes int64 // a moving average
}

func newWriter(l *Log) *writer {
	w := &writer{log: l, timer: time.NewTimer(backgroundSyncDelay)}
	w.timer.Stop()
	return w
}

// run returns after Close, with the reason if the log could not be left synced.
func (w *writer) run() error {
	defer w.timer.Stop()
	l := w.log
	for {
		select {
		case <-l.wakeWriter:
		case <-w.timer.C:
			w.catchUp()
			continue
		}
		l.mu.Lock()
		g, closing := l.takePendingLocked(), l.mu.closing
		l.mu.Unlock()
		if g != nil {
			if err := w.commit(g); err != nil {
				w.fail(g, err)
			}
			w.finish(g)
			if g.committed < smallSyncBytes {
				runtime.Gosched() // lets the callers just woken join the next group
			}
		}
		if closing {
			w.repairDelay = 0 // there is no later chance
			w.catchUp()
			w.seg.close()
			return w.broken
		}
	}
}

// catchUp does what no caller waits for: a repair or a background sync.
func (w *writer) catchUp() {
	if w.broken != nil {
		if err := w.repair(); err != nil {
			w.refuseWrites(err)
		}
	} else if err := w.sync(); err != nil {
		w.fail(&group{}, err)
	}
}

// commit writes a group, over as many segments as it takes.
func (w *writer) commit(g *group) error {
	for {
		rest := g.records[g.committed:]
		n := w.seg.fit(rest, w.log.opts.SegmentBytes)
		w.placeCopies(g, n)
		if err := w.write(rest[:n]); err != nil {
			return err
		}
		fits := n == len(rest)
		if fits && !g.wantSync && len(w.carry)+n < backgroundSyncBytes {
			if len(w.carry) == 0 {
				w.timer.Reset(backgroundSyncDelay)
			}
			w.carry = append(w.carry, rest...)
		} else if err := w.sync(); err != nil {
			return err
		}
		g.committed += n
		if fits {
			return nil
		}
		if err := w.roll(); err != nil {
			return err
		}
	}
}

func (w *writer) write(records []byte) error {
	if len(records) == 0 {
		return nil
	}
	if err := w.seg.write(records); err != nil {
		return err
	}
	w.countLive(int64(len(records)))
	return nil
}

func (w *writer) countLive(bytes int64) {
	w.seg.live.recordBytes.Add(bytes)
	w.log.liveBytes.Add(bytes)
}

func (w *writer) sync() error {
	unsynced := w.seg.written - w.seg.synced
	if unsynced == 0 {
		return nil
	}
	w.meanSyncBytes += (unsynced - w.meanSyncBytes) / 8
	if max(unsynced, w.meanSyncBytes) < smallSyncBytes {
		if err := w.seg.prewrite(w.log.opts.SegmentBytes); err != nil {
			return err
		}
	}
	if err := w.seg.sync(); err != nil {
		return err
	}
	w.timer.Stop()
	w.carry, w.repairDelay = reusable(w.carry), 0
	w.noteSynced()
	return nil
}

// noteSynced moves the watermark. It comes before the acknowledgement, so that
// after a kill every acknowledged sync is vouched for.
func (w *writer) noteSynced() {
	l := w.log
	l.syncs.Add(1)
	if err := l.rangeFile.setWatermark(w.seg.number, w.seg.synced); err != nil {
		l.noteFailure("cannot write the log's watermark", err) // the records are safe without it
	} else if !l.watermarkDirty.Swap(true) {
		nudge(l.wakeJanitor)
	}
}

// finish tells a group's waiters, and keeps its buffer for another group.
func (w *writer) finish(g *group) {
	l := w.log
	l.mu.Lock()
	if buffer := reusable(g.records); cap(buffer) > cap(l.mu.freeBuffer) {
		l.mu.freeBuffer = buffer
	}
	l.mu.Unlock()
	g.records, g.logLevel = nil, nil // entries keep the group for as long as they live
	close(g.done)
}

func reusable(buffer []byte) []byte {
	if cap(buffer) > maxKeptBufferBytes {
		return nil
	}
	return buffer[:0]
}

// fail gives up the current segment and what is not committed of g. It tries one
// repair before g's waiters hear, so that a passing fault costs no other write.
func (w *writer) fail(g *group, cause error) {
	w.abandon()
	w.reject(g, w.describe(cause))
	if w.repairDelay > 0 {
		// The last repair did not help: do not start a segment for every write.
		w.refuseWrites(cause)
		return
	}
	w.noteFailure(cause)
	w.repairDelay = minRepairDelay / 2
	if err := w.repair(); err != nil {
		w.refuseWrites(err)
	}
}

// reject fails the records of g that still have waiters, and carries the others.
func (w *writer) reject(g *group, err error) {
	g.err = err
	for _, s := range g.logLevel {
		if s.start >= g.committed {
			w.carry = append(w.carry, g.records[s.start:s.end]...)
		}
	}
}

// refuseWrites fails the pending group and all appends until a repair succeeds.
// Accepting even a Log-level record would acknowledge it ahead of the cut that
// keeps the failed ones from coming back.
func (w *writer) refuseWrites(cause error) {
	w.noteFailure(cause)
	w.broken = w.describe(cause)
	l := w.log
	l.mu.Lock()
	l.mu.broken = w.broken
	g := l.takePendingLocked()
	l.mu.Unlock()
	if g != nil {
		w.reject(g, w.broken)
		w.finish(g)
	}
	w.repairDelay = min(max(2*w.repairDelay, minRepairDelay), maxRepairDelay)
	w.timer.Reset(w.repairDelay)
	nudge(l.wakeJanitor)
}

// repair moves from an abandoned segment to a new one.
func (w *writer) repair() error {
	l := w.log
	// While the range cannot be stored, more segments would only pile up.
	if !w.seg.published {
		if err := w.publish(); err != nil {
			return err
		}
	}
	if err := w.roll(); err != nil {
		w.abandon()
		return err
	}
	w.seg.frugal = true
	w.timer.Stop()
	w.broken = nil
	l.mu.Lock()
	l.mu.broken = nil
	l.mu.Unlock()
	if w.owesGoodNews {
		w.owesGoodNews = false
		l.opts.Logger.Info("the log goes on in a new segment", "segment", w.seg.number)
	}
	return nil
}

func (w *writer) describe(cause error) error {
	return fmt.Errorf("write-ahead log %s: %w", w.log.dir.path, cause)
}

func (w *writer) noteFailure(cause error) {
	if w.log.noteFailure("cannot write the log", cause) {
		w.owesGoodNews = true
	}
}
