package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
)

// placedFor is how long the balancer leaves a tablet where a user has put it.
const placedFor = 10 * time.Minute

var errBusy = errors.New("a merge or a deleteRows is bringing the table's tablets together")

// purpose is why tablets are moved, which decides what they give way to.
type purpose string

const (
	forUser    purpose = "user"
	forJoin    purpose = "join"
	forDrain   purpose = "drain"
	forBalance purpose = "balance"
)

type handOverRequest struct {
	Table   catalog.TableID
	Tablets []catalog.TabletID
	To      catalog.RunID
	Why     purpose
	Wait    time.Duration
}

var handOver = newAction("handOver", func(h *Host, ctx context.Context, r *handOverRequest) error {
	to := h.catalog.Member(r.To)
	if to == nil {
		return fmt.Errorf("%w: the server that was to take it has left", tserver.ErrElsewhere)
	}
	// Of two servers that gather one table, the older goes first.
	if h.stays.gathering(r.Table) && (r.Why != forJoin || h.run < r.To) {
		return errBusy
	}
	ids := slices.DeleteFunc(slices.Clone(r.Tablets), func(id catalog.TabletID) bool {
		// The manager forces no attempt on a tablet that is backing off.
		return !h.has(id) || r.Why == forBalance && h.stays.isPlaced(id) || (r.Why == forBalance || r.Why == forDrain) && h.Stuck(id) != nil
	})
	err := h.HandOver(ctx, ids, &tserver.Move{
		To: to, Wait: r.Wait, Linger: r.Why == forBalance || r.Why == forDrain, Seed: h.standbys.Seed,
		CatchUp: func(ctx context.Context, c *standby.CatchUp) ([]catalog.Ref, error) {
			return catchUp.call(ctx, h, to, c)
		},
	})
	for _, id := range ids {
		if record := h.catalog.Tablet(id); !h.has(id) {
			h.counts.moves.Add(1)
		} else if record != nil && record.MovingTo == "" { // else its copy goes on
			h.counts.movesRefused.Add(1)
		}
	}
	return err
})

// has includes a tablet that is out of service, and has its files here.
func (h *Host) has(id catalog.TabletID) bool {
	record := h.catalog.Tablet(id)
	return record != nil && (h.Mine(record) || h.Resting(record) && h.catalog.Meta().HomeOf(record) == h.Home())
}

// welcome fails if its server is unfit to take tablets. It keeps those named from the balancer.
var welcome = newAction("welcome", func(h *Host, ctx context.Context, placed *[]catalog.TabletID) error {
	h.stays.place(*placed)
	return h.CheckFit(ctx)
})

// stays is why tablets are to stay on this server. It is a hint, lost with the run.
type stays struct {
	mu     sync.Mutex
	joins  map[catalog.TableID]int
	placed map[catalog.TabletID]time.Time
}

func (s *stays) gather(table catalog.TableID) (done func()) {
	add := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.joins == nil {
			s.joins = map[catalog.TableID]int{}
		}
		if s.joins[table] += n; s.joins[table] == 0 {
			delete(s.joins, table)
		}
	}
	add(1)
	return func() { add(-1) }
}

func (s *stays) gathering(table catalog.TableID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joins[table] > 0
}

func (s *stays) place(ids []catalog.TabletID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.placed == nil {
		s.placed = map[catalog.TabletID]time.Time{}
	}
	maps.DeleteFunc(s.placed, func(_ catalog.TabletID, at time.Time) bool { return time.Since(at) > placedFor })
	for _, id := range ids {
		s.placed[id] = time.Now()
	}
}

func (s *stays) isPlaced(id catalog.TabletID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.placed[id]) <= placedFor
}

// memberAt returns the latest, since a server that was killed and started with
// another directory overlaps with its own lease.
func (h *Host) memberAt(address string) (*catalog.Member, error) {
	for _, m := range slices.Backward(h.catalog.Members()) {
		if m.Address == address {
			return m, nil
		}
	}
	return nil, fmt.Errorf("%w: no live server has the address %.100q; `tabletd servers` lists them", tserver.ErrInvalid, address)
}

func draining(meta *catalog.Meta, id catalog.RunID) bool {
	return meta.Runs[id] != nil && meta.Runs[id].Draining
}

// Move gives the tablet that holds row, or all if row is nil, to a server, and waits until it serves there.
func (h *Host) Move(ctx context.Context, id catalog.TableID, row []byte, address string, wait time.Duration) error {
	to, err := h.memberAt(address)
	if err != nil {
		return err
	}
	if draining(h.catalog.Meta(), to.Run) {
		return fmt.Errorf("%w: the server at %s is draining; `tabletd drain --cancel` ends that", tserver.ErrInvalid, address)
	}
	// One that has arrived counts as moved, whatever becomes of it next.
	moved := map[catalog.TabletID]bool{}
	err = h.visit(ctx, wait, false, h.tabletAt(id, row, func(r *catalog.Tablet) bool {
		moved[r.ID] = moved[r.ID] || r.Owner == to.Run
		return !moved[r.ID]
	}), func(s *share) error {
		if err := welcome.do(ctx, h, to, new(idsOf(s.records))); err != nil {
			// Not wrapped: no other try would fare better.
			return fmt.Errorf("the server at %s cannot take tablets: %s", address, err.Error())
		}
		return handOver.do(ctx, h, s.member, &handOverRequest{Table: id, Tablets: idsOf(s.records), To: to.Run, Why: forUser, Wait: s.wait})
	})
	if err != nil {
		return err
	}
	return h.visit(ctx, 0, true, h.tabletAt(id, row, h.active), func(s *share) error {
		rows := cell.Extent{PrevEndRow: s.records[0].Rows.PrevEndRow, EndRow: s.records[len(s.records)-1].Rows.EndRow}
		return load.do(ctx, h, s.member, &tableRequest{Table: id, Rows: rows})
	})
}

func (h *Host) setDraining(ctx context.Context, id catalog.RunID, on bool) error {
	return h.catalog.Update(ctx, func(meta *catalog.Meta) error {
		if meta.Runs[id] == nil {
			return errors.New("the server is starting, or has ended")
		} else if draining(meta, id) != on {
			meta.EditRun(id).Draining = on
		}
		return nil
	})
}

// Undrain lets a server be given tablets again.
func (h *Host) Undrain(ctx context.Context, address string) error {
	m, err := h.memberAt(address)
	if err != nil {
		return err
	}
	return h.setDraining(ctx, m.Run, false)
}

// Drain marks a server as draining until its run ends, and moves its tablets. After
// a refusal the others have moved, and the manager goes on trying.
func (h *Host) Drain(ctx context.Context, address string, wait time.Duration) error {
	from, err := h.memberAt(address)
	if err == nil {
		err = h.setDraining(ctx, from.Run, true)
	}
	if err != nil {
		return err
	}
	var view *placement
	return h.visit(ctx, wait, false, func() ([]*catalog.Tablet, error) {
		if view = h.placement(); h.catalog.Member(from.Run) != nil && !draining(view.meta, from.Run) {
			return nil, errors.New("the drain was cancelled")
		}
		left := view.tabletsOf(from.Run)
		for _, t := range view.resting[from.Run] { // they have no owner to be visited
			left = append(left, &catalog.Tablet{ID: t.ID, Owner: from.Run})
		}
		return left, nil
	}, func(s *share) error {
		view.leaveOut(h.unfit(ctx, view.members))
		moves, stranded := view.drain(from.Run, nil)
		return gravest(h.carryOut(ctx, moves, forUser, s.wait), stranded)
	})
}

// fitnessTimeout is how long a member has to say that it can take tablets.
const fitnessTimeout = 5 * time.Second

// unfit returns the members that should not be given tablets now.
func (h *Host) unfit(ctx context.Context, members []*catalog.Member) (runs []catalog.RunID) {
	ctx, cancel := context.WithTimeout(ctx, fitnessTimeout)
	defer cancel()
	for i, err := range each(members, func(m *catalog.Member) error { return welcome.do(ctx, h, m, new([]catalog.TabletID)) }) {
		if err != nil {
			runs = append(runs, members[i].Run)
		}
	}
	return runs
}

// carryOut makes all the moves at once.
func (h *Host) carryOut(ctx context.Context, moves []move, why purpose, wait time.Duration) error {
	type route struct {
		table    catalog.TableID
		from, to catalog.RunID
	}
	ids := map[route][]catalog.TabletID{}
	for _, m := range moves {
		r := route{m.tablet.Table, m.from, m.to}
		ids[r] = append(ids[r], m.tablet.ID)
	}
	return gravest(each(slices.Collect(maps.Keys(ids)), func(r route) error {
		from := h.catalog.Member(r.from)
		if from == nil {
			return nil
		}
		err := handOver.do(ctx, h, from, &handOverRequest{Table: r.table, Tablets: ids[r], To: r.to, Why: why, Wait: wait})
		if meta := h.catalog.Meta(); err != nil && meta.Tables[r.table] != nil && !isAny(err, tserver.ErrOffline, tserver.ErrUnloaded) {
			return fmt.Errorf("table %s: %w", meta.FullName(meta.Tables[r.table]), err)
		}
		return nil
	})...)
}
