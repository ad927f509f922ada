package stress

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	maxCallPause    = 300 * time.Millisecond
	maxUnloadedTime = 30 * time.Millisecond
	readCells       = 2000
	// A merge takes up to this share of the rows. One of a whole table would undo
	// splits faster than they come.
	mergeShare = 8
)

// caller does to one lane's table, a call at a time, what an operator might.
type caller struct {
	life   *life
	lane   *lane
	random *rand.Rand
	client *thrift.Client
}

func (c *caller) call(client *thrift.Client) error {
	c.client = client
	calls := []struct {
		name string
		do   func() error
	}{{"flush", c.flush}, {"split", c.split}, {"merge", c.merge}, {"unload", c.unload}, {"read", c.read}}
	call := calls[c.random.IntN(len(calls))]
	if err := call.do(); err != nil {
		return fmt.Errorf("%s of table %s: %w", call.name, c.lane.Table(), err)
	}
	return nil
}

// unlessRefused passes over a refusal for the reason that the table's fault gives.
func (c *caller) unlessRefused(err error) error {
	if refused, ok := errors.AsType[*admin.Refused](err); ok && c.lane.faultExplains(refused.Failure) {
		c.life.refusals.Add(1)
		return nil
	}
	return err
}

func (c *caller) anyRow() []byte { return appendRow(nil, c.random.Uint64()) }

// someTablets picks one tablet, or now and then all.
func (c *caller) someTablets() *admin.TabletOptions {
	if c.random.IntN(4) == 0 {
		return &admin.TabletOptions{}
	}
	return &admin.TabletOptions{Row: c.anyRow()}
}

func (c *caller) flush() error {
	err := c.client.Admin.Flush(c.life.ctx, c.client.Credential, c.lane.Table(), c.someTablets())
	if err == nil {
		c.life.flushes.Add(1)
	}
	return c.unlessRefused(err)
}

func (c *caller) split() error {
	return c.unlessRefused(c.client.Admin.Split(c.life.ctx, c.client.Credential, c.lane.Table(), [][]byte{c.anyRow()}, 0))
}

// merge is not refused under a fault: it waits for the repair, or the kill.
func (c *caller) merge() error {
	const width = math.MaxUint64 / mergeShare
	first := c.random.Uint64N(math.MaxUint64 - width)
	err := c.client.Proxy.MergeTablets(c.life.ctx, c.client.Credential, c.lane.Table(),
		appendRow(nil, first), appendRow(nil, first+1+c.random.Uint64N(width)))
	if err == nil {
		c.life.merges.Add(1)
	}
	return err
}

func (c *caller) unload() error {
	ctx, which := c.life.ctx, c.someTablets()
	c.lane.unloadSteps.Add(1)
	err := c.client.Admin.Unload(ctx, c.client.Credential, c.lane.Table(), which)
	if err == nil {
		c.life.unloads.Add(1)
	}
	if err := c.unlessRefused(err); err != nil {
		return err
	}
	pause(ctx, time.Duration(c.random.Int64N(int64(maxUnloadedTime))))
	if c.life.server.Signalled() {
		return nil // the next life loads it
	}
	if err := c.client.Admin.Load(ctx, c.client.Credential, c.lane.Table(), which); err != nil {
		return fmt.Errorf("load again: %w", err)
	}
	c.lane.unloadSteps.Add(1)
	return nil
}

func (c *caller) read() error {
	found, err := c.lane.follow(c.life.ctx, c.client, c.random.Uint64(), readCells)
	if found {
		c.life.reads.Add(1)
	}
	return err
}
