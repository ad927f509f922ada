package rpc

import (
	"context"
	"sync/atomic"
	"time"

	"tabletd/cell"
)

// maxMirrorAge is how long a session may go on by permissions that its server has
// not confirmed. A read of etcd for each call would slow every page and update.
const maxMirrorAge = time.Second

// currency keeps a server that is cut off from etcd, and so hears of no revocation,
// from serving its open sessions through the other servers. It is nil outside a cluster.
type currency struct {
	catalog roster
	// confirmed is when a successful refresh began.
	confirmed atomic.Pointer[time.Time]
}

// confirm fails unless the mirror has every change older than maxMirrorAge.
func (c *currency) confirm(ctx context.Context) error {
	if c == nil {
		return nil
	}
	if at := c.confirmed.Load(); at != nil && time.Since(*at) < maxMirrorAge {
		return nil
	}
	began := time.Now()
	err := c.catalog.Refresh(ctx)
	if err == nil {
		c.confirmed.Store(&began)
	}
	return err
}

// confirming is a destination that confirms the mirror before each write.
type confirming struct {
	destination
	currency *currency
}

func (c confirming) Write(ctx context.Context, admitted []cell.Mutation) error {
	if len(admitted) > 0 {
		if err := c.currency.confirm(ctx); err != nil {
			return err
		}
	}
	return c.destination.Write(ctx, admitted)
}

// mayRead comes before a scanner hands out entries, even those already read.
func (h *proxyHandler) mayRead(ctx context.Context, s *scanner) error {
	if err := h.currency.confirm(ctx); err != nil {
		return err
	}
	return s.scan.Check()
}
