package manager

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// answerTimeout is how long a server has to describe itself, so that one that is
// paused holds nobody up for long.
const answerTimeout = 2 * time.Second

var errSilent = fmt.Errorf("timed out after %v", answerTimeout)

// stateUnknown is that of a tablet whose server does not answer.
const stateUnknown = "unknown"

// members returns the live runs, oldest first. An embedded server is the only one.
func (m *Manager) members() []*catalog.Member {
	if m.cluster == nil {
		return []*catalog.Member{{Run: m.catalog.Run(), Address: m.address, HTTPAddress: m.httpAddress, Version: m.version}}
	}
	return m.catalog.Members()
}

// answer is what a member said, unless err is set.
type answer[T any] struct {
	*catalog.Member
	said T
	err  error
}

// silence is err, if any, with whose it is.
func (a answer[T]) silence() error {
	if a.err == nil {
		return nil
	}
	return fmt.Errorf("the server at %s does not answer: %w", a.Address, a.err)
}

// ask calls here if the member is this server, and else there.
func ask[T any](ctx context.Context, m *Manager, member *catalog.Member, here func() T, there func(context.Context, *catalog.Member) (T, error)) answer[T] {
	if member.Run == m.catalog.Run() {
		return answer[T]{Member: member, said: here()}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errSilent)
	defer cancel()
	said, err := there(ctx, member)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return answer[T]{member, said, err}
}

// askAll asks the members at once, and keeps their order.
func askAll[T any](ctx context.Context, m *Manager, members []*catalog.Member, here func() T, there func(context.Context, *catalog.Member) (T, error)) []answer[T] {
	answers := make([]answer[T], len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() { answers[i] = ask(ctx, m, member, here, there) })
	}
	asking.Wait()
	return answers
}

// located is a tablet's status, and where that came from.
type located struct {
	tserver.TabletStatus
	// Server is empty if no server has the tablet.
	Server string
	// Reason explains the states waiting and unknown.
	Reason error
}

// locate describes a table's tablets as their servers do, in row order.
func (m *Manager) locate(ctx context.Context, table *catalog.Table) (all []located) {
	if m.cluster == nil {
		for _, s := range m.host.Tablets(table.ID) {
			all = append(all, located{TabletStatus: s, Server: m.address})
		}
		return all
	}
	records := m.catalog.Tablets(table.ID, cell.Extent{})
	owns := map[catalog.RunID]bool{}
	for _, record := range records {
		owns[record.Owner] = true
	}
	owners := slices.DeleteFunc(slices.Clone(m.members()), func(member *catalog.Member) bool { return !owns[member.Run] })
	answers, reported := map[catalog.RunID]answer[[]tserver.TabletStatus]{}, map[catalog.TabletID]located{}
	for _, a := range askAll(ctx, m, owners, func() []tserver.TabletStatus { return m.host.Tablets(table.ID) },
		func(ctx context.Context, owner *catalog.Member) ([]tserver.TabletStatus, error) {
			return m.cluster.TabletsOf(ctx, owner, table.ID)
		}) {
		answers[a.Run] = a
		for _, s := range a.said {
			reported[s.Record.ID] = located{TabletStatus: s, Server: a.Address}
		}
	}
	for _, record := range records {
		tablet, ok := reported[record.ID]
		if !ok {
			owner := answers[record.Owner]
			tablet = m.unreported(table, record, owner.Member, owner.silence())
		}
		all = append(all, tablet)
	}
	return all
}

// unreported describes a tablet that no server did. owner is nil unless it is live.
func (m *Manager) unreported(table *catalog.Table, record *catalog.Tablet, owner *catalog.Member, silence error) located {
	t := located{TabletStatus: tserver.TabletStatus{Record: record, EarlierLogs: len(record.Logs)}}
	switch {
	case owner == nil:
		if t.State = tserver.OwnerlessState(table, record); t.State == tserver.StateWaiting {
			t.Reason = m.cluster.Waiting(record)
		}
	case silence != nil:
		t.Server, t.State, t.Reason = owner.Address, stateUnknown, silence
	default: // it was moved, split or merged while the question was on its way
		t.Server, t.State = owner.Address, tserver.StateClosing
	}
	return t
}

// survey is what all servers say of themselves, and what the catalog adds.
type survey struct {
	answers []answer[tserver.Status]
	// tables has the sums, sorted by name.
	tables []tserver.TableStatus
	// owned counts each member's tablets.
	owned map[catalog.RunID]int
	// unreported has the tablets that wait, and those of the servers that did not answer.
	unreported []located
	// draining has the tablets that are still on servers that are to be emptied.
	draining map[catalog.RunID][]*catalog.Tablet
}

func (m *Manager) statusOf(ctx context.Context, members ...*catalog.Member) []answer[tserver.Status] {
	return askAll(ctx, m, members, func() tserver.Status { return m.host.Status(ctx) },
		func(ctx context.Context, member *catalog.Member) (tserver.Status, error) {
			return m.cluster.StatusOf(ctx, member)
		})
}

func (m *Manager) survey(ctx context.Context, meta *catalog.Meta) *survey {
	s := &survey{owned: map[catalog.RunID]int{}, draining: map[catalog.RunID][]*catalog.Tablet{}}
	s.answers = m.statusOf(ctx, m.members()...)
	if m.cluster == nil {
		only := &s.answers[0]
		only.Started, s.tables = only.said.Started, only.said.Tables
		for _, t := range s.tables {
			s.owned[only.Run] += t.Tablets
		}
		return s
	}
	sums, byRun := map[catalog.TableID]*tserver.TableStatus{}, map[catalog.RunID]*answer[tserver.Status]{}
	for id, table := range meta.Tables {
		sums[id] = &tserver.TableStatus{Record: table, Name: meta.FullName(table), States: map[string]int32{}}
	}
	for i, a := range s.answers {
		byRun[a.Run] = &s.answers[i]
		for _, part := range a.said.Tables {
			if sum := sums[part.Record.ID]; sum != nil {
				addPart(sum, part)
			}
		}
	}
	for id, sum := range sums {
		for _, record := range m.catalog.Tablets(id, cell.Extent{}) {
			s.addRecord(m, meta, sum, record, byRun[record.Owner])
		}
		// The servers answer at different moments, so a tablet that moves may be in two
		// answers or in none. Counting the open ones last keeps the states' sum right.
		open := int32(sum.Tablets)
		delete(sum.States, tserver.StateOpen)
		for _, n := range sum.States {
			open -= n
		}
		if open > 0 {
			sum.States[tserver.StateOpen] = open
		}
		s.tables = append(s.tables, *sum)
	}
	slices.SortFunc(s.tables, func(a, b tserver.TableStatus) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

// addPart adds what only a server knows of a table.
func addPart(sum *tserver.TableStatus, part tserver.TableStatus) {
	sum.FailingTablets += part.FailingTablets
	sum.FailedMincs += part.FailedMincs
	sum.MemoryBytes += part.MemoryBytes
	sum.LogSegments, sum.SpillQuotaBytes = max(sum.LogSegments, part.LogSegments), max(sum.SpillQuotaBytes, part.SpillQuotaBytes)
	sum.Invalid = cmp.Or(sum.Invalid, part.Invalid)
	for state, n := range part.States {
		sum.States[state] += n
	}
}

// addRecord adds what the catalog knows of a tablet. owner is nil unless it is live.
func (s *survey) addRecord(m *Manager, meta *catalog.Meta, sum *tserver.TableStatus, record *catalog.Tablet, owner *answer[tserver.Status]) {
	sum.Tablets++
	sum.Files += len(record.Flushed())
	sum.FileBytes += catalog.TotalBytes(record.Flushed())
	sum.SpilledBytes += catalog.TotalBytes(record.Spills())
	if owner == nil {
		owner = new(answer[tserver.Status])
	} else if s.owned[owner.Run]++; owner.err == nil {
		if isDraining(meta, owner.Run) {
			s.draining[owner.Run] = append(s.draining[owner.Run], record)
		}
		return
	}
	t := m.unreported(sum.Record, record, owner.Member, owner.silence())
	if sum.States[t.State]++; t.Reason != nil {
		s.unreported = append(s.unreported, t)
	}
}

func isDraining(meta *catalog.Meta, run catalog.RunID) bool {
	return meta.Runs[run] != nil && meta.Runs[run].Draining
}
