package manager

import (
	"context"
	"errors"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/cluster"
	"tabletd/internal/guard"
	"tabletd/internal/security"
)

// Promote selects the tablets that are to be given to their standbys.
type Promote struct {
	// Table is empty for all tables, and Row nil for all of a table's tablets.
	Table string
	Row   []byte
	// To is the server that is to take over, or empty for the one that has most.
	To string
	// AcceptLoss has it done. Without it nothing changes.
	AcceptLoss bool
}

// Promotion is what was done, or could be, for one tablet. Its Err quotes no cell.
type Promotion struct {
	cluster.Promotion
	Table    string
	Promoted bool
}

// Missing counts the writes that the source is known to have had and the standby lacks.
// Any that the source had only in its log come on top.
func (p Promotion) Missing() uint64 {
	if p.To == "" {
		return 0
	}
	return p.Record.FlushedSeq - min(p.Through, p.Record.FlushedSeq)
}

// Promote returns a result for each selected tablet that waits for a server which is
// down, in order of table and row. It is an error if there is none.
func (m *Manager) Promote(ctx context.Context, who security.Principal, r Promote) ([]Promotion, error) {
	p, err := m.atOneOrAll(who, r.Table, security.ToOperate)
	switch {
	case err != nil:
		return nil, err
	case m.cluster == nil:
		return nil, m.needsCluster("a promotion")
	case r.Row != nil && r.Table == "":
		return nil, Invalidf("a row selects a tablet only together with its table")
	}
	// Whether a server is down must not be judged by an old view.
	if err := m.catalog.Refresh(ctx); err != nil {
		return nil, err
	}
	var lost []*catalog.Tablet
	var selected *catalog.Tablet
	if r.Row == nil {
		lost = m.tabletsUnder(p)
	} else if selected = m.catalog.Locate(p.table.ID, r.Row); selected != nil {
		lost = append(lost, selected)
	}
	if lost = slices.DeleteFunc(lost, func(t *catalog.Tablet) bool { return !m.cluster.Lost(t) }); len(lost) == 0 {
		return nil, m.nothingLost(p, selected)
	}
	found, err := m.cluster.Promotions(ctx, lost, r.To, r.AcceptLoss)
	if found == nil { // else what was done must be told, though this server's view lags
		return nil, invalid(err)
	}
	all := make([]Promotion, len(found))
	for i, f := range found {
		all[i] = Promotion{Promotion: f, Table: p.meta.FullName(p.meta.Tables[f.Record.Table]), Promoted: r.AcceptLoss && m.tookOver(f)}
		if f.Err != nil {
			all[i].Err = errors.New(guard.Redact(f.Err))
		}
		if r.AcceptLoss {
			m.logPromotion(ctx, who, all[i])
		}
	}
	return all, nil
}

// tookOver also holds for a tablet that then failed to load, or whose answer was lost.
func (m *Manager) tookOver(p cluster.Promotion) bool {
	if p.Err == nil {
		return true
	}
	now := m.catalog.Tablet(p.Record.ID)
	if now == nil || now.Epoch == p.Record.Epoch {
		return false
	}
	source := m.catalog.SourceOf(now)
	return source != nil && source.Address == p.To
}

// logPromotion leaves a record of who gave up which writes.
func (m *Manager) logPromotion(ctx context.Context, who security.Principal, p Promotion) {
	log := m.log.With("user", who.Name(), "table", p.Table, "tablet", p.Record.ID, "from", p.From)
	if !p.Promoted {
		log.WarnContext(ctx, "could not promote a standby", "error", p.Err)
		return
	}
	log.WarnContext(ctx, "promoted a standby, accepting the loss", "to", p.To, "currentAt", p.CurrentAt, "lossless", p.Lossless, "missingWrites", p.Missing())
}

// nothingLost takes the tablet that a row selected, if any.
func (m *Manager) nothingLost(p place, selected *catalog.Tablet) error {
	const advice = "A standby takes over only from a server that is down: stop that server first. " +
		"One that has just died counts as up until its lease ends"
	switch {
	case selected != nil:
		if source := m.catalog.SourceOf(selected); source != nil {
			return Invalidf("the tablet's server, %s, is up. %s", source.Address, advice)
		}
		return Invalidf("the tablet needs no promotion: it has nothing on a private disk, so any server can load it")
	case p.table != nil:
		return Invalidf("no tablet of table %s waits for a server that is down. %s", p.tableName(), advice)
	}
	return Invalidf("no tablet waits for a server that is down. %s", advice)
}
