package manager

import (
	"context"
	"errors"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/signal"
	"tabletd/internal/tserver"
)

// offlineAttemptTime bounds the attempt of a caller who does not wait.
const offlineAttemptTime = 3 * time.Second

func goingOffline(t *catalog.Table) bool { return t != nil && t.GoingOffline && !t.Offline }

// OfflineTable takes a table offline. With wait, a failure leaves the table as
// it was. Without, the request is recorded and carried out once it can be.
func (m *Manager) OfflineTable(ctx context.Context, who security.Principal, name string, wait bool) error {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToManageTablets)
	offline := err == nil && p.table.Offline
	if offline { // ask again under the catalog's lock: an onlineTable in doubt could undo it (K2)
		err = m.editTable(ctx, p, security.ToManageTablets, func(now place) error {
			offline = now.table.Offline
			return nil
		})
	}
	if err != nil || offline {
		return err
	}
	if wait {
		err := m.explain(p, m.host.Offline(ctx, p.table.ID, m.OperationWait(), nil))
		if KindOf(err) == TableOffline {
			return nil
		}
		return err
	}
	err = m.editTable(ctx, p, security.ToManageTablets, func(now place) error {
		if !now.table.Offline && !now.table.GoingOffline {
			now.meta.EditTable(now.table.ID).GoingOffline = true
		}
		return nil
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, offlineAttemptTime)
	defer cancel()
	if err := m.host.Offline(ctx, p.table.ID, 0, goingOffline); err != nil {
		m.log.WarnContext(ctx, "the table will go offline once its tablets can close", "table", name, "cause", guard.Redact(err))
	}
	return nil
}

// OnlineTable brings a table online, withdraws a pending offlineTable and loads
// unloaded tablets. Only with wait does it report a tablet that fails to load.
// As in Accumulo, asking for what is already so needs no permission.
func (m *Manager) OnlineTable(ctx context.Context, who security.Principal, name string, wait bool) error {
	p, err := atTable(m.catalog.Meta(), who, name, security.Anyone)
	if err == nil && (isView(p.table) || p.require(security.ToManageTablets) != nil && m.whollyOnline(p.table)) {
		return nil
	}
	err = m.catalog.Update(ctx, func(meta *catalog.Meta) (err error) {
		p, err = atStoredTable(meta, who, name, security.ToManageTablets)
		if err == nil && (p.table.Offline || p.table.GoingOffline) {
			t := meta.EditTable(p.table.ID)
			t.Offline, t.GoingOffline = false, false
		}
		return err
	})
	if err != nil {
		return err
	}
	m.sync(ctx, p.table)
	err = m.host.Load(ctx, p.table.ID, cell.Extent{})
	if !wait && errors.Is(err, tserver.ErrNotLoaded) {
		return nil
	}
	return m.explain(p, err)
}

func (m *Manager) whollyOnline(t *catalog.Table) bool {
	unloaded := func(tablet *catalog.Tablet) bool { return tablet.Unloaded }
	return !t.Offline && !t.GoingOffline && !slices.ContainsFunc(m.catalog.Tablets(t.ID, cell.Extent{}), unloaded)
}

// watchGoingOffline keeps one goroutine at work for each table that is going offline.
func (m *Manager) watchGoingOffline(life context.Context) {
	// A worker outlasts a success, so that it also serves a request that follows
	// before this loop has looked.
	workers := map[catalog.TableID]context.CancelFunc{}
	for {
		changed := m.catalog.MetaChanged()
		tables := m.catalog.Meta().Tables
		for id, stop := range workers {
			if !goingOffline(tables[id]) {
				stop()
				delete(workers, id)
			}
		}
		for id, t := range tables {
			if goingOffline(t) && workers[id] == nil {
				ctx, stop := context.WithCancel(life)
				workers[id] = stop
				m.background.Go(func() { m.pursueOffline(ctx, id) })
			}
		}
		select {
		case <-changed:
		case <-life.Done():
			return
		}
	}
}

// pursueOffline pauses first, which leaves the first attempt to the caller.
func (m *Manager) pursueOffline(ctx context.Context, id catalog.TableID) {
	for signal.Pause(ctx, retryPause, nil) == nil {
		if !m.catalog.Manages() {
			continue
		}
		if err := m.host.Offline(ctx, id, m.OperationWait(), goingOffline); err != nil && ctx.Err() == nil {
			m.log.Debug("the table cannot go offline yet", "id", id, "cause", guard.Redact(err))
		}
	}
}
