package manager

import (
	"cmp"
	"context"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/cluster"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/security"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
)

// The states of a copy, besides those of its replica and stateUnknown.
const (
	copyQueued    = "queued"
	copyFollowing = "following"
	copyDown      = "down"
)

// maxCopiesShown bounds the copies under way that a [CopySummary] lists.
const maxCopiesShown = 8

// Copy is a standby, the target of a move, or what is left of either.
type Copy struct {
	// Table is empty, and Record nil, once they are gone.
	Table  string
	Tablet catalog.TabletID
	Record *catalog.Tablet
	// Source is empty if no server has the tablet.
	Source, Target string
	Standby, Move  bool
	State          string
	// Fetching says that files are on their way.
	Fetching                        bool
	DoneBytes, TotalBytes, LogBytes int64
	// Sent is what the source says, or nil.
	Sent *tserver.CopyStatus
	// CurrentAt is when a ready one last had every write, by its own clock.
	CurrentAt time.Time
	// Error is why its last attempt failed, or why its server did not tell.
	Error string
}

// Lag is known only of a copy that could take over, and whose source answers. Any other
// lacks more than its source's figure would suggest.
func (c Copy) Lag() (_ time.Duration, known bool) {
	if c.Sent == nil {
		return 0, false
	}
	ready := !c.CurrentAt.IsZero()
	if (c.State == copyDown || c.State == stateUnknown) && c.Standby {
		ready = c.Record.Standby(c.Sent.Target).Ready
	}
	return c.Sent.Lag, ready
}

// underWay reports whether a hand-over or a first copy has yet to end.
func (c Copy) underWay() bool {
	return c.Move || c.Standby && !slices.Contains([]string{copyFollowing, string(replica.Ready), copyDown, stateUnknown}, c.State)
}

// CopyServer is one server's part in all copies.
type CopyServer struct {
	Address string
	tserver.CopyTotals
	Tombstones int
	// PrivateBytes is what its tablets have on its own disk, and so what a drain must copy.
	PrivateBytes int64
	// Err is why it does not answer.
	Err error
}

// Copies is what all servers say of theirs.
type Copies struct {
	// All is in order of table and row. What no tablet calls for comes last.
	All []Copy
	// Servers is empty unless all tables were asked about.
	Servers []CopyServer
}

// Copies describes those of a table or, with no name, of all. An embedded server has none.
func (m *Manager) Copies(ctx context.Context, who security.Principal, table string) (Copies, error) {
	p, err := m.atOneOrAll(who, table, security.ToListTablets)
	if err != nil || m.cluster == nil {
		return Copies{}, err
	}
	s := m.surveyCopies(ctx, p, m.members())
	records := m.tabletsUnder(p)
	found := Copies{All: s.all(records)}
	if p.table == nil {
		found.Servers = s.servers(records)
	}
	return found, nil
}

// atOneOrAll is at a table or, with no name, at the system as its operator.
func (m *Manager) atOneOrAll(who security.Principal, table string, need security.Need) (place, error) {
	if table == "" {
		return atSystem(m.catalog.Meta(), who, security.ToOperate)
	}
	return atStoredTable(m.catalog.Meta(), who, table, need)
}

// tabletsUnder returns them in order of table and row.
func (m *Manager) tabletsUnder(p place) (records []*catalog.Tablet) {
	for _, table := range p.tables() {
		records = append(records, m.catalog.Tablets(table.ID, cell.Extent{})...)
	}
	return records
}

type copyKey struct {
	tablet catalog.TabletID
	target catalog.VolumeID
}

// copySurvey joins the two sides' accounts of each copy.
type copySurvey struct {
	catalog *catalog.Catalog
	meta    *catalog.Meta
	answers []answer[cluster.Copies]
	byHome  map[catalog.VolumeID]*answer[cluster.Copies]
	sent    map[copyKey]*tserver.CopyStatus
	kept    map[copyKey]standby.ReplicaStatus
}

// surveyCopies asks about p's table, or all.
func (m *Manager) surveyCopies(ctx context.Context, p place, members []*catalog.Member) *copySurvey {
	var table catalog.TableID
	if p.table != nil {
		table = p.table.ID
	}
	return newCopySurvey(p.meta, m.catalog, askAll(ctx, m, members, func() cluster.Copies { return m.cluster.LocalCopies(table) },
		func(ctx context.Context, member *catalog.Member) (cluster.Copies, error) {
			return m.cluster.CopiesOf(ctx, member, table)
		}))
}

func newCopySurvey(meta *catalog.Meta, c *catalog.Catalog, answers []answer[cluster.Copies]) *copySurvey {
	s := &copySurvey{
		meta: meta, answers: answers, catalog: c, byHome: map[catalog.VolumeID]*answer[cluster.Copies]{},
		sent: map[copyKey]*tserver.CopyStatus{}, kept: map[copyKey]standby.ReplicaStatus{},
	}
	for i, a := range answers {
		s.byHome[a.Home()] = &answers[i]
		for _, sent := range a.said.Sent {
			s.sent[copyKey{sent.Tablet, sent.Target}] = &sent
		}
		for _, r := range a.said.Kept {
			s.kept[copyKey{r.Tablet, a.Home()}] = r
		}
	}
	return s
}

// partiesTo returns the members that are the source or the target of a copy of p's
// table or, at the system, all.
func (m *Manager) partiesTo(p place) []*catalog.Member {
	if p.table == nil {
		return m.members()
	}
	homes := map[catalog.VolumeID]bool{}
	for _, record := range m.tabletsUnder(p) {
		for _, target := range record.Targets() {
			homes[target] = true
			if source := m.catalog.SourceOf(record); source != nil {
				homes[source.Home()] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(m.members()), func(member *catalog.Member) bool { return !homes[member.Home()] })
}

// of returns the copies that a tablet is to have.
func (s *copySurvey) of(record *catalog.Tablet) (copies []Copy) {
	for _, target := range record.Targets() {
		copies = append(copies, s.describe(copyKey{record.ID, target}, record))
	}
	return copies
}

// all returns the copies of some tablets, and then every replica that none of those calls for.
func (s *copySurvey) all(records []*catalog.Tablet) (copies []Copy) {
	byID := make(map[catalog.TabletID]*catalog.Tablet, len(records))
	for _, record := range records {
		copies, byID[record.ID] = append(copies, s.of(record)...), record
	}
	for _, a := range s.answers {
		for _, r := range a.said.Kept {
			if record := byID[r.Tablet]; r.State != replica.Absent && (record == nil || !record.CopiesTo(a.Home())) {
				copies = append(copies, s.describe(copyKey{r.Tablet, a.Home()}, record))
			}
		}
	}
	return copies
}

// describe takes nil for a tablet that is gone.
func (s *copySurvey) describe(key copyKey, record *catalog.Tablet) Copy {
	r, target := s.kept[key], s.byHome[key.target]
	c := Copy{
		Tablet: key.tablet, Record: record, Target: s.serverOf(key.target), State: cmp.Or(string(r.State), copyQueued), Sent: s.sent[key],
		Fetching: r.Phase == standby.Started, DoneBytes: r.DoneBytes, TotalBytes: r.TotalBytes, LogBytes: r.LogBytes,
	}
	if record != nil {
		r.Table, c.Standby, c.Move = record.Table, record.Standby(key.target) != nil, record.MovingTo == key.target
		if source := s.catalog.SourceOf(record); source != nil {
			c.Source = source.Address
		} else {
			c.Source = s.serverOf(s.meta.HomeOf(record))
		}
		if !c.Fetching && r.State != replica.Ready && (c.Standby || c.Move) {
			c.TotalBytes = s.privateBytes(record)
		}
	}
	if table := s.meta.Tables[r.Table]; table != nil {
		c.Table = s.meta.FullName(table)
	}
	if r.Failed {
		c.Error = r.Error
	}
	switch {
	case target == nil && s.catalog.MemberAt(key.target) == nil:
		c.State = copyDown
	case target == nil: // it became one after the servers were asked
	case target.err != nil:
		c.State, c.Error = stateUnknown, guard.Redact(target.silence())
	case r.State == replica.Ready:
		// Either side may be the first to know that the session has ended.
		if c.CurrentAt = r.At; r.Following && c.Sent != nil && c.Sent.Following {
			c.State = copyFollowing
		}
	}
	return c
}

func (s *copySurvey) serverOf(private catalog.VolumeID) string {
	if a := s.byHome[private]; a != nil {
		return a.Address
	}
	return s.meta.ServerOf(private)
}

// privateBytes is what a copy of a tablet fetches: whole files, each once.
func (s *copySurvey) privateBytes(record *catalog.Tablet) (bytes int64) {
	for i, ref := range record.Files {
		if s.meta.Private(ref.Volume) && !slices.ContainsFunc(record.Files[:i], func(r catalog.Ref) bool { return r.File == ref.File }) {
			bytes += ref.Size
		}
	}
	return bytes
}

// servers takes all tablets, and sorts by address.
func (s *copySurvey) servers(records []*catalog.Tablet) (servers []CopyServer) {
	private := map[catalog.VolumeID]int64{}
	for _, record := range records {
		private[s.meta.HomeOf(record)] += s.privateBytes(record)
	}
	for _, a := range s.answers {
		server := CopyServer{Address: a.Address, CopyTotals: a.said.SentTotals, PrivateBytes: private[a.Home()], Err: a.err}
		for _, r := range a.said.Kept {
			if r.State == replica.Tombstoned {
				server.Tombstones++
			}
		}
		servers = append(servers, server)
	}
	slices.SortStableFunc(servers, func(a, b CopyServer) int { return cmp.Compare(a.Address, b.Address) })
	return servers
}

// CopySummary sums up the copies of a cluster.
type CopySummary struct {
	WantedStandbys, FollowingStandbys int
	// Lag is that of the ready standby which is furthest behind.
	Lag time.Duration
	// Examples are some of those UnderWay, the ones that fetch first.
	UnderWay            int
	Examples            []Copy
	Anchors, Tombstones int
	AnchoredBytes       int64
}

// summarizeCopies takes all tablets.
func (m *Manager) summarizeCopies(s *copySurvey, records []*catalog.Tablet) *CopySummary {
	sum := new(CopySummary)
	var fetching, others []Copy
	for _, record := range records {
		sum.WantedStandbys += m.cluster.WantedStandbys(s.meta, record)
		for _, c := range s.of(record) {
			if c.Standby && c.State == copyFollowing {
				sum.FollowingStandbys++
			}
			if lag, known := c.Lag(); known && c.Standby {
				sum.Lag = max(sum.Lag, lag)
			}
			if c.underWay() && c.Fetching {
				fetching = append(fetching, c)
			} else if c.underWay() {
				others = append(others, c)
			}
		}
	}
	sum.UnderWay = len(fetching) + len(others)
	sum.Examples = append(fetching, others...)[:min(sum.UnderWay, maxCopiesShown)]
	for _, server := range s.servers(nil) {
		sum.Anchors += server.Anchors
		sum.AnchoredBytes += server.AnchoredBytes
		sum.Tombstones += server.Tombstones
	}
	return sum
}
