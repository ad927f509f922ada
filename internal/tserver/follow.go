package tserver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/signal"
	"tabletd/minc"
)

const (
	houseKeepingEvery = time.Second
	// maxOldLogs is how many restarts a tablet that cannot minc may keep logs from.
	maxOldLogs = 3
)

// Sync brings a table's hosting up to date with the catalog, and returns the
// failure of a tablet that it tried to load. The server does the same by itself,
// but a moment later.
func (s *Server) Sync(ctx context.Context, id catalog.TableID) error {
	s.dropDeleted()
	t, err := s.table(id)
	if err != nil {
		return nil // deleted, and now gone from here too
	}
	_ = await(ctx, t.check(ctx)) // so that the table's status has the result
	t.notice()
	records := s.wanted(id)
	if err := s.load(ctx, records, false); err != nil {
		return err
	}
	for _, record := range records {
		// Another caller may be loading it. Its absence for any other cause is no failure.
		if _, err := s.find(ctx, record.ID); errors.Is(err, ErrNotLoaded) {
			return err
		}
	}
	return nil
}

// followCatalog reacts to changes of tables, properties, registered classes and modules.
func (s *Server) followCatalog(ctx context.Context) {
	registered := s.registry.Changed()
	s.registrations.Add(1) // one may have come since the settings were first read
	for {
		changed := s.catalog.MetaChanged()
		s.dropDeleted()
		for id := range s.catalog.Meta().Tables {
			if t, err := s.table(id); err == nil && t.notice() {
				s.goBackground(func(ctx context.Context) { _ = s.Sync(ctx, id) }) // failures are kept as the tablets' state
			}
		}
		s.budget.freed.Notify() // a limit may have been raised
		s.budget.press()
		select {
		case <-changed:
		case <-registered:
			registered = s.registry.Changed()
			s.registrations.Add(1)
		case <-s.modules.Changed():
			s.registrations.Add(1)
		case <-ctx.Done():
			return
		}
	}
}

// notice tells the table's tablets what has changed since it was last called. It
// reports whether the settings or the hosting may need a look too.
func (t *table) notice() bool {
	t.mu.Lock()
	record := t.record()
	settings, err := t.settings()
	seenRecord, seenSettings := t.mu.seenRecord, t.mu.seenSettings
	t.mu.seenRecord, t.mu.seenSettings = record, settings
	t.mu.Unlock()
	if record == nil || err != nil {
		return false
	}
	if seenRecord == nil {
		seenRecord = &catalog.Table{Offline: !record.Offline}
	}
	reconfigured := settings != seenSettings
	if reconfigured && seenSettings != nil {
		t.mincs.Reconfigured()
	}
	withdrawn := slices.ContainsFunc(seenRecord.Compactions, func(c catalog.Compaction) bool { return !listed(record, c.ID) })
	requested := record.LastCompaction != seenRecord.LastCompaction
	if reconfigured || withdrawn || requested {
		for _, h := range t.hosted() {
			if withdrawn || requested {
				h.cancelWithdrawn(record)
			}
			if reconfigured {
				h.majc.Reconfigured()
			}
			h.review()
		}
	}
	return reconfigured || record.Offline != seenRecord.Offline
}

// dropDeleted discards the tablets of deleted tables, with no flush (C5).
func (s *Server) dropDeleted() {
	var dropped []*table
	s.mu.Lock()
	meta := s.catalog.Meta()
	for id, t := range s.mu.tables {
		if meta.Tables[id] == nil {
			delete(s.mu.tables, id)
			dropped = append(dropped, t)
		}
	}
	if len(dropped) > 0 {
		maps.DeleteFunc(s.mu.failed, func(id catalog.TabletID, _ *minc.Failure) bool { return s.catalog.Tablet(id) == nil })
	}
	s.mu.Unlock()
	for _, t := range dropped {
		for _, h := range t.hosted() {
			h.unhost()
			h.Discard()
		}
		s.registry.Forget(string(t.id))
	}
}

// keepHouse does the work that falls due with time.
func (s *Server) keepHouse(ctx context.Context) {
	for signal.Pause(ctx, houseKeepingEvery, nil) == nil {
		trimAt, _ := logLimits(s.limits())
		logTooLong := s.logBytes() > trimAt
		for _, t := range s.allTables() {
			t.keepHouse(logTooLong)
		}
	}
}

func (t *table) keepHouse(logTooLong bool) {
	s := t.server
	record := t.record()
	settings, err := t.settings()
	if record == nil || err != nil {
		return
	}
	now, tablets := time.Now(), t.hosted()
	t.recheck(now)
	for _, h := range tablets {
		if status := h.Status(); status.MemoryBytes > status.ReservedBytes && now.Sub(status.LastWrite) >= settings.IdleFlush {
			h.Mincs().Request()
		}
		h.retrySplit(now)
	}
	if failure, _ := t.mincs.Failure(); failure != nil {
		for _, h := range tablets {
			if r := h.record(); r != nil && (len(r.Logs) > 1 && logTooLong || len(r.Logs) > 1+maxOldLogs) {
				h.Mincs().Relieve()
			}
		}
	}
	if record.Offline && s.catalog.Clustered() {
		t.leaveOffline()
	}
	unloaded := !record.Offline && s.catalog.CountTablets(t.id) > len(tablets) && len(s.wanted(t.id)) > 0
	if (unloaded || len(record.Compactions) > 0) && t.tidying.CompareAndSwap(false, true) {
		// These write to the catalog, which must not hold up other tables' turn.
		s.goBackground(func(ctx context.Context) {
			defer t.tidying.Store(false)
			_ = s.load(ctx, s.leaveToRecovery(s.wanted(t.id)), false) // both are tried again next time
			_ = s.forgetFinishedCompactions(ctx, t.id)
		})
	}
}
