package tserver

import (
	"context"
	"fmt"
	"sync"
	"time"
)

var errHoldTime = fmt.Errorf("%w (tserver.hold.time.max)", ErrHeld)

// holdContext ends a limit after it is first used. Most writes never wait, and a
// timer would be a tenth of a small one's work.
type holdContext struct {
	parent context.Context
	limit  time.Duration

	once   sync.Once
	timed  context.Context
	cancel context.CancelFunc
}

func (c *holdContext) started() context.Context {
	c.once.Do(func() { c.timed, c.cancel = context.WithTimeoutCause(c.parent, c.limit, errHoldTime) })
	return c.timed
}

func (c *holdContext) Deadline() (time.Time, bool) { return c.started().Deadline() }
func (c *holdContext) Done() <-chan struct{}       { return c.started().Done() }
func (c *holdContext) Err() error                  { return c.started().Err() }
func (c *holdContext) Value(key any) any           { return c.started().Value(key) }

// stop is called once, when nobody uses the context any more.
func (c *holdContext) stop() {
	if c.cancel != nil {
		c.cancel()
	}
}
