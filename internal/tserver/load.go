package tserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/wal"
	"tabletd/memtable"
	"tabletd/minc"
	"tabletd/tablet"
)

const (
	// loadCheckTimeout bounds the look for one file of a tablet that loads.
	loadCheckTimeout = 10 * time.Second
	// tabletsAtOnce is how many of a table's tablets load, close or flush together,
	// which lets their catalog writes share syncs.
	tabletsAtOnce = 128
)

var errNotWanted = errors.New("the tablet is no longer to be loaded")

// wanted returns a table's tablets that should be loaded and are not, leaving
// out those that need a user's repair.
func (s *Server) wanted(id catalog.TableID) []*catalog.Tablet {
	if table := s.catalog.Meta().Tables[id]; table == nil || table.Offline {
		return nil
	}
	records := s.own(s.catalog.Tablets(id, cell.Extent{}))
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.DeleteFunc(records, func(r *catalog.Tablet) bool {
		failure := s.mu.failed[r.ID]
		return r.Unloaded || s.mu.hosted[r.ID] != nil || failure != nil && failure.NextRetry.IsZero()
	})
}

// Load loads the tablets that overlap rows, even if they were unloaded or in error.
func (s *Server) Load(ctx context.Context, id catalog.TableID, rows cell.Extent) error {
	return s.persist(ctx, 0, func(ctx context.Context) ([]*hosted, error) {
		if table := s.catalog.Meta().Tables[id]; table != nil && table.Offline {
			return nil, ErrOffline
		}
		records := s.catalog.Tablets(id, rows)
		if len(records) == 0 {
			return nil, ErrTableGone
		}
		records = s.own(records)
		for _, record := range records {
			if err := s.confirm(ctx, record.ID); err != nil {
				return nil, err
			}
		}
		if err := s.load(ctx, records, true); err != nil {
			return nil, err
		}
		_, err := s.findEach(ctx, records) // another caller may be loading some
		return nil, err
	})
}

// loading is a tablet on its way in.
type loading struct {
	*hosted
	record *catalog.Tablet
	err    error
}

// load recovers and opens those of the tablets that nobody else has or is
// loading, and returns the first failure. Each log is read once for all of them.
// asked says that a user wants them loaded, which undoes an unload.
func (s *Server) load(ctx context.Context, records []*catalog.Tablet, asked bool) error {
	byTable := map[*table][]*loading{}
	byLog := map[catalog.RunID]map[catalog.TabletID]*loading{}
	var claimed []*catalog.Tablet
	for _, id := range s.claim(records) {
		record := s.catalog.Tablet(id)
		var t *table
		if record != nil {
			t, _ = s.table(record.Table)
		}
		if t == nil || !s.Mine(record) {
			s.endLoad(id, nil)
			continue
		}
		l := &loading{hosted: t.newHosted(record), record: record}
		byTable[t], claimed = append(byTable[t], l), append(claimed, record)
		for _, run := range record.Logs {
			if run == s.run {
				continue // it was closed cleanly, or it would still be hosted
			}
			if byLog[run] == nil {
				byLog[run] = map[catalog.TabletID]*loading{}
			}
			byLog[run][id] = l
		}
	}
	for _, run := range catalog.LogsOf(claimed) {
		if tablets := byLog[run]; tablets != nil {
			s.replay(ctx, run, tablets)
		}
	}

	var hung hungVolumes
	return forAll(slices.Collect(maps.Values(byTable)), len(byTable), func(tablets []*loading) error {
		return forAll(tablets, tabletsAtOnce, func(l *loading) error { return l.finish(ctx, asked, &hung) })
	})
}

func (s *Server) claim(records []*catalog.Tablet) (claimed []catalog.TabletID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		if s.mu.hosted[r.ID] == nil && !s.mu.loading[r.ID] && !s.mu.stopping {
			s.mu.loading[r.ID] = true
			claimed = append(claimed, r.ID)
		}
	}
	return claimed
}

// endLoad gives up the claim on a tablet, putting it in state error if it failed (S4).
func (s *Server) endLoad(id catalog.TabletID, cause *minc.Error) (first bool) {
	defer s.hostingChanged.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.mu.loading, id)
	if cause == nil || s.mu.hosted[id] != nil {
		return false
	}
	now := time.Now()
	failure := &minc.Failure{Reason: cause.Reason, Err: cause.Err, Since: now, Attempts: 1}
	if earlier := s.mu.failed[id]; earlier != nil {
		failure.Since, failure.Attempts = earlier.Since, earlier.Attempts+1
	}
	if cause.Reason == minc.ReasonCatalog || s.catalog.Clustered() && mayPass(cause) {
		failure.NextRetry = now.Add(houseKeepingEvery) // nothing is wrong with the tablet itself
	}
	s.mu.failed[id] = failure
	return failure.Attempts == 1
}

// mayPass reports whether a load failed for a cause such as a store that is down.
func mayPass(err error) bool {
	_, damaged := errors.AsType[*wal.DamageError](err)
	return !damaged && !errors.Is(err, fs.ErrNotExist)
}

// replay gives each tablet its records from one log. Damage there fails them
// all, since it may have been any one's.
func (s *Server) replay(ctx context.Context, run catalog.RunID, tablets map[catalog.TabletID]*loading) {
	began := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var progress guard.Progress
	var scratch memtable.Batch
	refused := map[*loading]error{}
	err := guard.Run(ctx, s.limits().StallTimeout, &progress, func() error {
		place, end, err := s.EndedLog(ctx, run)
		if err != nil {
			return err
		}
		return place.Replay(ctx, end, func(payload []byte) error {
			progress.Tick()
			record, err := tablet.ParseRecord(payload)
			if l := tablets[catalog.TabletID(record.Tablet())]; err == nil && l != nil && refused[l] == nil {
				if err := l.Recover(record, &scratch); err != nil {
					refused[l] = err
				}
			}
			return err
		})
	})
	if _, damaged := errors.AsType[*wal.DamageError](err); damaged && s.catalog.Clustered() {
		err = fmt.Errorf("%w; `tabletd salvage` recovers what is left, in a backup that has been restored", err)
	} else if damaged {
		err = fmt.Errorf("%w; stop the server, and `tabletd salvage` recovers what is left", err)
	}
	for _, l := range tablets {
		cause := err
		if cause == nil {
			cause = refused[l]
		}
		if cause != nil && l.err == nil {
			l.err = fmt.Errorf("recover log %s: %w", run, cause)
		}
	}
	if err == nil {
		s.logger.InfoContext(ctx, "replayed a log", "log", run, "tablets", len(tablets), "took", time.Since(began).Round(time.Millisecond))
	}
}

// finish checks the tablet's files, and records this run and its log before the first write (L3).
func (l *loading) finish(ctx context.Context, asked bool, hung *hungVolumes) error {
	s := l.server
	if l.err == nil {
		l.err = l.checkFiles(ctx, hung)
	}
	if l.err != nil {
		l.Discard()
		return l.fail(ctx, l.err)
	}
	var updated *catalog.Tablet
	err := s.catalog.Commit(ctx, catalog.Change{
		Tablets: []catalog.TabletID{l.id},
		Build: func(e *catalog.Edit) error {
			current := e.Tablets[0]
			if e.Meta.Tables[current.Table].Offline || current.Unloaded && !asked || !s.Mine(current) || l.overtaken(current) {
				return errNotWanted
			}
			updated = e.Update(current)
			updated.Owner, updated.Epoch, updated.Unloaded = s.run, current.Epoch+1, false
			updated.Former = nil // the former owner may now let its files go
			if !s.copies.hasMove(l.id) {
				updated.MovingTo = ""
			}
			if updated.DropStandby(s.Home()); !slices.Contains(updated.Logs, s.run) {
				updated.Logs = append(updated.Logs, s.run)
			}
			return nil
		},
		Settled: func(applied bool) {
			if applied {
				l.table.arrivals.Add(1)
				l.host(updated)
				s.hostingChanged.Notify()
			} else {
				l.Discard()
			}
		},
	})
	if err == nil || errors.Is(err, errNotWanted) || errors.Is(err, catalog.ErrGone) {
		s.endLoad(l.id, nil)
		return nil
	}
	return l.fail(ctx, &minc.Error{Reason: minc.ReasonCatalog, Err: err})
}

// overtaken reports whether the tablet has been served since its record was read.
// An earlier load whose commit was unsettled can take effect at any time.
func (l *loading) overtaken(current *catalog.Tablet) bool {
	return l.server.hostedNow(l.id) != nil || current.Epoch != l.record.Epoch || current.FlushedSeq != l.record.FlushedSeq ||
		!slices.EqualFunc(current.Files, l.record.Files, catalog.Ref.Same)
}

func (l *loading) fail(ctx context.Context, err error) error {
	s := l.server
	if ctx.Err() != nil { // the caller left, which says nothing of the tablet
		s.endLoad(l.id, nil)
		return context.Cause(ctx)
	}
	if cause := minc.Classify(err); s.endLoad(l.id, cause) {
		l.table.noteFailure(ctx, "a tablet could not be loaded", counter{metric: loadFailed}, cause)
	}
	return fmt.Errorf("%w (tablet %s): %w", ErrNotLoaded, l.id, err)
}

// hungVolumes lets one load wait for a volume that hangs only once.
type hungVolumes struct{ errs sync.Map }

func (l *loading) checkFiles(ctx context.Context, hung *hungVolumes) error {
	files := l.server.files
	for _, ref := range l.record.Files {
		if err, ok := hung.errs.Load(ref.Volume); ok {
			return err.(error)
		}
		err := guard.Run(ctx, loadCheckTimeout, nil, func() error { return files.checkExists(ctx, ref.File) })
		if errors.Is(err, guard.ErrStalled) {
			err = fmt.Errorf("open %s: %w", files.path(ref.File), err)
			hung.errs.Store(ref.Volume, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
