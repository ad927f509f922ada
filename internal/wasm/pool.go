package wasm

import (
	"context"
	"runtime"
	"slices"
	"time"

	"tabletd/internal/config"
	"tabletd/internal/wasm/abi"
)

const (
	maxIdle = 256
	// An instance is dropped when it has been idle for between one and two of these.
	sweepEvery = 30 * time.Second
	// A call waits for its turn for at most this many time limits.
	turnWaitLimits = 6
	// All of a table's readers, or its writers, get the turns of a few users, up to a limit.
	usersPerTable = 4
	maxTableTurns = 32
)

// pool is the instances and their memory. Host.mu guards it.
type pool struct {
	// idle has the least recently used first.
	idle  []*instance
	busy  map[*instance]struct{}
	sweep *time.Timer // set while any is idle

	bytes int64
	// Neither map has an entry that is not in use.
	tableBytes map[string]int64
	turns      map[caller]*turns
}

func newPool() pool {
	return pool{busy: map[*instance]struct{}{}, tableBytes: map[string]int64{}, turns: map[caller]*turns{}}
}

// turns bounds one caller's running calls. Guests only compute, so more would take
// memory and finish no sooner.
type turns struct {
	running chan struct{}
	wanted  int
}

// takeTurn waits among the caller's own calls, and then among the table's of that role:
// a crowd of users would otherwise take the table's memory, and fail its compactions.
func (h *Host) takeTurn(ctx context.Context, c caller, limits config.Wasm) (end func(), err error) {
	each, longest := min(max(runtime.GOMAXPROCS(0), 2), 16), turnWaitLimits*limits.CallTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, longest, abi.Failf("the guest's earlier calls have kept this one waiting for %v", longest))
	defer cancel()
	endOwn, err := h.awaitTurn(ctx, c, each)
	if err != nil || c.table == "" { // trials have no table, and must not wait for each other
		return endOwn, err
	}
	endShared, err := h.awaitTurn(ctx, caller{table: c.table, role: c.role, everyone: true}, min(usersPerTable*each, maxTableTurns))
	if err != nil {
		endOwn()
		return nil, err
	}
	return func() { endShared(); endOwn() }, nil
}

func (h *Host) awaitTurn(ctx context.Context, c caller, most int) (end func(), err error) {
	h.mu.Lock()
	t := h.mu.turns[c]
	if t == nil {
		t = &turns{running: make(chan struct{}, most)}
		h.mu.turns[c] = t
	}
	t.wanted++
	h.mu.Unlock()
	leave := func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if t.wanted--; t.wanted == 0 {
			delete(h.mu.turns, c)
		}
	}
	select {
	case t.running <- struct{}{}:
		return func() { <-t.running; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}

// borrow returns the tenant's most recently used instance, or one that is yet to start.
func (h *Host) borrow(m *module, tenant tenantKey, limits config.Wasm) (*instance, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() != nil {
		return nil, errClosed
	}
	var in *instance
	for i, idle := range slices.Backward(h.mu.idle) {
		if idle.module == m && idle.tenant == tenant && idle.limits == limits {
			in, h.mu.idle = idle, slices.Delete(h.mu.idle, i, i+1)
			break
		}
	}
	if in == nil {
		in = &instance{host: h, module: m, tenant: tenant, limits: limits, stopped: make(chan struct{})}
	}
	h.mu.busy[in] = struct{}{}
	return in, nil
}

// giveBack drops an instance that has grown past half its limit, so that a slow leak fails no call.
func (h *Host) giveBack(in *instance, reusable bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.mu.busy, in)
	if !reusable || in.isStopped() || h.life.Err() != nil || in.bytes > in.limits.InstanceBytes/2 {
		h.closeLocked(in)
		return
	}
	if len(h.mu.idle) == maxIdle {
		h.dropOldestLocked(func(*instance) bool { return true })
	}
	in.stale, h.mu.idle = false, append(h.mu.idle, in)
	if h.mu.sweep == nil {
		h.mu.sweep = time.AfterFunc(sweepEvery, h.sweep)
	}
}

func (h *Host) sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dropIdleLocked(func(in *instance) bool { return in.stale })
	for _, in := range h.mu.idle {
		in.stale = true
	}
	if len(h.mu.idle) > 0 {
		h.mu.sweep.Reset(sweepEvery)
	} else {
		h.mu.sweep = nil
	}
}

func (h *Host) dropIdleLocked(matches func(*instance) bool) {
	for h.dropOldestLocked(matches) {
	}
}

func (h *Host) dropOldestLocked(matches func(*instance) bool) bool {
	i := slices.IndexFunc(h.mu.idle, matches)
	if i >= 0 {
		h.closeLocked(h.mu.idle[i])
		h.mu.idle = slices.Delete(h.mu.idle, i, i+1)
	}
	return i >= 0
}

func (h *Host) closeLocked(in *instance) {
	in.close()
	h.mu.bytes -= in.bytes
	if h.mu.tableBytes[in.tenant.table] -= in.bytes; h.mu.tableBytes[in.tenant.table] == 0 {
		delete(h.mu.tableBytes, in.tenant.table)
	}
}

// grow lets an instance have that much memory, at the cost of idle ones if need be.
// A table gets half of the total, so that it cannot fail the guests of the others.
func (h *Host) grow(in *instance, bytes int64) *abi.Failure {
	limits, table, more := in.limits, in.tenant.table, bytes-in.bytes
	if bytes > limits.InstanceBytes {
		return abi.Failf("the guest wanted more than its %d bytes of memory (tserver.wasm.memory.max)", limits.InstanceBytes)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for share := max(limits.TotalBytes/2, limits.InstanceBytes); h.mu.tableBytes[table]+more > share; {
		if !h.dropOldestLocked(func(idle *instance) bool { return idle.tenant.table == table }) {
			return abi.Failf("the table's guests wanted more than their %d bytes of memory (half of tserver.wasm.memory.total.max)", share)
		}
	}
	for h.mu.bytes+more > limits.TotalBytes {
		if !h.dropOldestLocked(func(*instance) bool { return true }) {
			return abi.Failf("the server's guests wanted more than their %d bytes of memory (tserver.wasm.memory.total.max)", limits.TotalBytes)
		}
	}
	in.bytes = bytes
	h.mu.bytes += more
	h.mu.tableBytes[table] += more
	return nil
}
