package stress

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	// There are two movers, so that moves also meet each other.
	movers        = 2
	maxMoverPause = 50 * time.Millisecond
	// handBackTime lets clients write to the tablets that a dead target has given back.
	handBackTime = 300 * time.Millisecond
)

// privateSettings have what a copy kept, and a session with no target, end soon after a fault.
var privateSettings = []string{"tserver.copy.keep.time=2s", "tserver.copy.idle.timeout=10s"}

// askForStandbys leaves one table without, so that its every move is a first copy.
func askForStandbys(ctx context.Context, c *thrift.Client) error {
	for _, table := range []string{LinksTable, RegistersTable} {
		change := &admin.ConfigChange{ToSet: map[string]string{"table.standby.count": "1"}}
		if err := c.Admin.UpdateConfig(ctx, c.Credential, &admin.ConfigScope{Table: &table}, change); err != nil {
			return err
		}
	}
	return nil
}

// mover sends one tablet after another to a server that does not have it.
type mover struct {
	operator *operator
	random   *rand.Rand
}

func (m *mover) call(ctx context.Context, c *thrift.Client) error {
	table, cluster := Tables[m.random.IntN(len(Tables))], m.operator.soak.cluster
	tablets, err := c.Admin.Tablets(ctx, c.Credential, table)
	if err == nil {
		t := tablets[m.random.IntN(len(tablets))]
		others := cluster.Others(cluster.At(t.Server))
		err = c.Admin.Move(ctx, c.Credential, table, append(slices.Clip(t.PrevEndRow), 0), others[m.random.IntN(len(others))].Address, 0)
	}
	return m.operator.note("move", table, err)
}
