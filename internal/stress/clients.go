package stress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	loyalPerServer = 2
	roamers        = 2
	// A roamer gives up on a call this soon, and goes to the next server.
	roamerPatience = 500 * time.Millisecond

	maxClientPause   = 120 * time.Millisecond
	maxOperatorPause = 300 * time.Millisecond
)

// client makes one call after another. With a single server it stays, whatever
// happens to that. With more it fails over.
type client struct {
	soak     *clusterSoak
	random   *rand.Rand
	call     Call
	servers  []*rig.Server
	at       int
	maxPause time.Duration
	// patience, if not zero, cuts calls short.
	patience time.Duration

	connection *thrift.Client
	// dialled is the phase in which the connection was made.
	dialled int64
}

func (s *clusterSoak) addClients() {
	add := func(c client) {
		c.soak, c.random = s, rand.New(rand.NewPCG(s.random.Uint64(), 0))
		s.clients = append(s.clients, &c)
	}
	servers := s.cluster.Servers
	for i := range loyalPerServer * len(servers) {
		add(client{call: s.workload.NewUser().Any, servers: []*rig.Server{servers[i%len(servers)]}, maxPause: maxClientPause})
	}
	for i := range roamers {
		add(client{call: s.workload.NewUser().Any, servers: servers, at: i, maxPause: maxClientPause, patience: roamerPatience})
	}
	s.operator = &operator{soak: s, random: rand.New(rand.NewPCG(s.random.Uint64(), 0)), done: map[string]int{}}
	add(client{call: s.operator.call, servers: servers, maxPause: maxOperatorPause})
	for i := 0; s.Private && i < movers; i++ {
		m := &mover{s.operator, rand.New(rand.NewPCG(s.random.Uint64(), 0))}
		add(client{call: m.call, servers: servers, at: i, maxPause: maxMoverPause})
	}
}

// startClients returns a function that waits for their last calls.
func (s *clusterSoak) startClients() (stop func()) {
	working, cancel := context.WithCancel(s.ctx)
	var clients sync.WaitGroup
	for _, c := range s.clients {
		clients.Go(func() {
			defer c.hangUp()
			for ; working.Err() == nil; pause(working, time.Duration(c.random.Int64N(int64(c.maxPause)))) {
				c.step()
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

func (c *client) hangUp() {
	if c.connection != nil {
		_ = c.connection.Close() // no call is under way
		c.connection = nil
	}
}

func (c *client) step() {
	s, phase := c.soak, c.soak.phase.Load()
	calm := phase%2 == 1
	if calm && c.dialled != phase { // the fault may have broken it
		c.hangUp()
		c.at++
	}
	server := c.servers[c.at%len(c.servers)]
	ctx, cancel := context.WithTimeout(s.ctx, cmp.Or(c.patience, rig.Patience))
	defer cancel()
	var err error
	if c.connection == nil {
		c.connection, err = server.Dial(ctx)
		c.dialled = phase
	}
	if err == nil {
		err = c.call(ctx, c.connection)
	}
	if err == nil {
		return
	}
	c.hangUp()
	c.at++
	s.failedCalls.Add(1)
	err = fmt.Errorf("at %s through %s: %w", time.Now().Format(timeOfDay), server.Name, err)
	switch {
	case c.patience > 0 && ctx.Err() != nil && !errors.Is(err, rig.ErrWrong):
	case inexcusable(err) != nil:
		s.fail(inexcusable(err))
	case calm && s.phase.Load() == phase:
		s.unexplained.CompareAndSwap(nil, &err)
	}
}

// operator reshapes the tables. It takes its operations in turn, so that a short soak has them all.
type operator struct {
	soak   *clusterSoak
	random *rand.Rand
	turn   int

	mu   sync.Mutex
	done map[string]int
}

// operations has splits twice, since one merge can undo several.
var operations = []string{"split", "flush", "move", "split", "compact", "move", "merge"}

func (o *operator) call(ctx context.Context, c *thrift.Client) (err error) {
	const width = math.MaxUint64 / 4
	name, table := operations[o.turn%len(operations)], Tables[o.random.IntN(len(Tables))]
	o.turn++
	first := o.random.Uint64N(math.MaxUint64 - width)
	row, begin, end := appendRow(nil, o.random.Uint64()), appendRow(nil, first), appendRow(nil, first+1+o.random.Uint64N(width))
	switch name {
	case "split":
		err = c.Admin.Split(ctx, c.Credential, table, [][]byte{row}, 0)
	case "flush":
		err = c.Admin.Flush(ctx, c.Credential, table, &admin.TabletOptions{Row: row})
	case "move":
		err = c.Admin.Move(ctx, c.Credential, table, row, o.soak.cluster.Servers[o.random.IntN(rig.Size)].Address, 0)
	case "compact":
		err = c.Proxy.CompactTable(ctx, c.Credential, table, begin, appendRow(nil, first+1), nil, true, true, nil, nil)
	case "merge":
		err = c.Proxy.MergeTablets(ctx, c.Credential, table, begin, end)
	}
	return o.note(name, table, err)
}

func (o *operator) note(name, table string, err error) error {
	if err != nil {
		return fmt.Errorf("%s in table %s: %w", name, table, err)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done[name]++
	return nil
}

func (o *operator) counts() map[string]int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.done)
}

// awaitEach waits until each operation has succeeded at least once.
func (o *operator) awaitEach() error {
	return rig.Await(o.soak.ctx, "have each operation succeed", func(context.Context) error {
		done := o.counts()
		for _, name := range operations {
			if done[name] == 0 {
				return fmt.Errorf("no %s has", name)
			}
		}
		return nil
	})
}
