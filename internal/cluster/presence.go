package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/peer"
	"tabletd/internal/tserver"
)

// lastReplyTime lets the replies of a server that has left cleanly arrive.
const lastReplyTime = 250 * time.Millisecond

var errLeft = errors.New("it is no longer in the cluster")

// presence has a context for each member that has been called, which ends when it leaves.
type presence struct {
	mu    sync.Mutex
	byRun map[catalog.RunID]membership
}

type membership struct {
	ctx context.Context
	end context.CancelFunc
}

func (h *Host) whileMember(run catalog.RunID) (ctx context.Context, live bool) {
	p := &h.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.catalog.Member(run) == nil {
		return nil, false
	}
	s, known := p.byRun[run]
	if !known {
		if p.byRun == nil {
			p.byRun = map[catalog.RunID]membership{}
		}
		s.ctx, s.end = context.WithCancel(h.life)
		p.byRun[run] = s
	}
	return s.ctx, true
}

func (h *Host) followMembers(ctx context.Context) {
	p := &h.presence
	for {
		changed := h.catalog.MetaChanged()
		p.mu.Lock()
		for run, s := range p.byRun {
			if h.catalog.Member(run) == nil {
				delete(p.byRun, run)
				time.AfterFunc(lastReplyTime, s.end)
			}
		}
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// send waits for a member's answer for as long as it is one.
func (h *Host) send(ctx context.Context, to *catalog.Member, method string, request, into []byte) ([]byte, error) {
	member, live := h.whileMember(to.Run)
	if !live {
		return nil, fmt.Errorf("server %s: %w: %w", to.Address, peer.ErrNotSent, errLeft)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(member, func() { cancel(errLeft) })()
	return h.peers.CallInto(ctx, peer.Peer{Run: string(to.Run), Address: to.Address}, method, into, request)
}

var holding = newMethod("holding", func(h *Host, _ context.Context, asked *tserver.Stored) (tserver.Stored, error) {
	held := h.Holding(*asked)
	held.Files = append(held.Files, h.standbys.Holding(asked.Files)...)
	return held, nil
})

// holding asks every member what it holds. It fails unless all answer.
func (h *Host) holding(ctx context.Context, asked tserver.Stored) (held tserver.Stored, err error) {
	var mu sync.Mutex
	err = errors.Join(each(h.catalog.Members(), func(m *catalog.Member) error {
		own, err := holding.call(ctx, h, m, &asked)
		mu.Lock()
		defer mu.Unlock()
		held.Files, held.Logs = append(held.Files, own.Files...), append(held.Logs, own.Logs...)
		return err
	})...)
	return held, err
}
