package manager

import (
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

// The reasons of troubles that are with servers.
const (
	reasonSilent minc.Reason = "silent"
	// reasonPrivate is for tablets that need what only one server has, and cannot be
	// copied from it: it is down, or cannot load them.
	reasonPrivate minc.Reason = "private"
	// reasonStandby is for those of a server that is down which a standby may take over.
	reasonStandby minc.Reason = "standby"
	// reasonCopy is for tablets that cannot leave a server because their copies fail.
	reasonCopy minc.Reason = "copy"
	// reasonPlacement is for tablets that no server is fit to take.
	reasonPlacement minc.Reason = "placement"
	// reasonMinc is for tablets that cannot leave a server because they cannot flush.
	reasonMinc minc.Reason = "minc"
)

// addServers adds what is wrong with a cluster's servers, as against its tables.
func (ts *troubles) addServers(p place, s *survey) {
	for _, a := range s.answers {
		switch {
		case a.err != nil:
			ts.atServer(troubleServer, a.Address, reasonSilent, a.err)
		case a.said.LogFailure != nil && a.Run != ts.catalog.Run(): // Status has this server's
			ts.atServer(troubleLog, a.Address, minc.ReasonIO, a.said.LogFailure)
		}
		ts.addDrain(p, a, s.draining[a.Run])
	}
	for _, tablet := range s.unreported {
		if tablet.State == stateUnknown {
			ts.include(p, ts.atServer(troubleServer, tablet.Server, reasonSilent, tablet.Reason), tablet)
		} else if awaited := ts.cluster.PrivateTo(tablet.TabletStatus); awaited != "" && ts.memberAt(awaited) == nil {
			reason := reasonPrivate
			if len(tablet.Record.Targets()) > 0 {
				reason = reasonStandby
			}
			ts.include(p, ts.atServer(troubleWaiting, awaited, reason, tablet.Reason), tablet)
		} else if ts.cluster.Stays(tablet.TabletStatus) != nil { // else it is about to be assigned
			ts.include(p, ts.atServer(troubleWaiting, "", reasonPlacement, tablet.Reason), tablet)
		}
	}
}

// addDrain adds the tablets that cannot leave, and not those that only await their turn.
func (ts *troubles) addDrain(p place, server answer[tserver.Status], left []*catalog.Tablet) {
	if len(left) == 0 {
		return
	}
	failing := map[catalog.TabletID]tserver.TabletStatus{}
	for _, table := range server.said.Tables {
		for _, tablet := range table.Failing {
			failing[tablet.Record.ID] = tablet
		}
	}
	for _, record := range left {
		status, ok := failing[record.ID]
		if !ok {
			status = tserver.TabletStatus{Record: record, State: tserver.StateOpen}
		}
		reason, cause := reasonPlacement, ts.cluster.Stays(status)
		switch {
		case cause != nil && ts.cluster.PrivateTo(status) != "":
			reason = reasonPrivate
		case cause != nil:
		case status.Failure != nil && status.State != tserver.StateError:
			reason, cause = reasonMinc, status.Failure
		default:
			if reason, cause = reasonCopy, ts.copies.failedCopy(record); cause == nil {
				continue
			}
		}
		ts.include(p, ts.atServer(troubleDrain, server.Address, reason, cause), located{TabletStatus: status, Server: server.Address})
	}
}

// atServer returns the one trouble of a kind and reason at an address, which may be empty.
func (ts *troubles) atServer(kind, address string, reason minc.Reason, err error) *Trouble {
	c := cause{reason: reason, culprit: kind + " " + address}
	if ts.byCause[c] == nil {
		t := &Trouble{Kind: kind, Failure: &Failure{Failure: &minc.Failure{Reason: reason, Err: err}, Message: guard.Redact(err)}}
		t.addServer(address)
		ts.byCause[c], ts.all = t, append(ts.all, t)
	}
	return ts.byCause[c]
}

// include lists a tablet in a trouble that is not the tablet's own failure.
func (ts *troubles) include(p place, t *Trouble, tablet located) {
	p, exists := p.at(tablet.Record.Table)
	if !exists {
		return
	}
	t.addTable(p.tableName())
	if t.count(tablet.TabletStatus); len(t.Examples) < maxExamples {
		t.Examples = append(t.Examples, ts.describeTablet(p, tablet, ts.copies))
	}
}
