package manager

import (
	"errors"
	"fmt"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/replica"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

const (
	// failingGrace is how long a ready copy has to get over a failure.
	failingGrace = 2 * time.Second
	// laggingGrace is how long any standby may lack writes, as each does after a split.
	laggingGrace = 30 * time.Second
)

// The reasons of troubles with copies, besides reasonPlacement.
const (
	reasonFailed  minc.Reason = "failed"
	reasonDown    minc.Reason = "down"
	reasonCopying minc.Reason = "copying"
	reasonBehind  minc.Reason = "behind"
)

// failing is false while a later attempt gets on.
func (c Copy) failing() bool {
	return c.Error != "" && !c.Fetching && c.State != copyFollowing && c.State != stateUnknown
}

// trouble returns what is wrong with a copy whose source is up, or no kind. A server
// that does not answer is a trouble of its own.
func (c Copy) trouble() (kind string, _ minc.Reason, _ error) {
	switch {
	case c.State == copyDown && c.Standby:
		return troubleStandby, reasonDown, fmt.Errorf("the server at %s, which keeps a standby of each, is down", c.Target)
	case c.Sent == nil || c.State == stateUnknown:
	case c.failing() && (c.State != string(replica.Ready) || c.Sent.Lag >= failingGrace):
		return troubleCopy, reasonFailed, errors.New(c.Error)
	case !c.Standby || c.Sent.Lag < laggingGrace:
	case c.State == copyFollowing || c.State == string(replica.Ready):
		return troubleLag, reasonBehind, fmt.Errorf("their standbys at %s lack writes that were acknowledged over %v ago", c.Target, laggingGrace)
	default:
		return troubleStandby, reasonCopying, fmt.Errorf("their standbys at %s are still being copied, and could not take over", c.Target)
	}
	return "", "", nil
}

// addCopies takes all tablets. It passes over those whose source is down: they wait for a server.
func (ts *troubles) addCopies(p place, records []*catalog.Tablet) {
	for _, record := range records {
		wanted := ts.cluster.WantedStandbys(p.meta, record)
		if wanted == 0 && record.MovingTo == "" {
			continue
		}
		source := ts.catalog.SourceOf(record)
		if source == nil {
			continue
		}
		tablet := located{TabletStatus: tserver.TabletStatus{Record: record, State: tserver.StateOpen}, Server: source.Address}
		if table := p.meta.Tables[record.Table]; table != nil && record.Owner != source.Run {
			tablet.State = tserver.OwnerlessState(table, record)
		}
		if len(record.Standbys) < wanted {
			cause := errors.New("too few other servers can keep a standby: each needs one of its own that is up, is not draining and has the tablet's shared volumes")
			ts.include(p, ts.atServer(troubleStandby, "", reasonPlacement, cause), tablet)
		}
		for _, c := range ts.copies.of(record) {
			if kind, reason, cause := c.trouble(); kind != "" {
				ts.include(p, ts.atServer(kind, c.Target, reason, cause), tablet)
			}
		}
	}
}

// failedCopy returns why the last copy of a tablet failed, though that may have been given up since.
func (s *copySurvey) failedCopy(record *catalog.Tablet) error {
	for _, a := range s.answers {
		key := copyKey{record.ID, a.Home()}
		superseded := record.MovingTo != "" && record.MovingTo != a.Home()
		if !superseded && s.kept[key].Failed && s.describe(key, record).failing() {
			return fmt.Errorf("the copy to %s failed: %s", a.Address, s.kept[key].Error)
		}
	}
	return nil
}
