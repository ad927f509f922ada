//go:build cluster

package itest

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// The single server's random histories, with each step through any server, and
// with moves, balancing and failovers between them.
func TestClusterHistoriesAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	for name, stack := range map[string]refStack{"threeVersions": {versions: 3}, "summing": {summing: true}} {
		for _, quiet := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,quiet=%v", name, quiet), func(t *testing.T) {
				t.Parallel()
				var c *testCluster
				m := newModelRunOn(t, stack, quiet, func(t *testing.T, site ...string) *node {
					c = startCluster(t, 3, onSharedFiles, append(site, "manager.balance.interval=100ms")...)
					return c.nodes[0]
				})
				m.interrupt = func() {
					if i := m.rng.IntN(len(c.nodes)); m.rng.IntN(3) == 0 {
						m.note("restart %d", i)
						c.restart(i)
					} else {
						m.note("evict %d", i)
						c.evict(c.nodes[i])
					}
					m.node = oneOf(m.rng, c.nodes...)
				}
				m.beforeStep = func() {
					if m.node = oneOf(m.rng, c.nodes...); m.rng.IntN(10) == 0 {
						table, row, to := oneOf(m.rng, slices.Sorted(maps.Keys(m.tables))...), m.someRow(), oneOf(m.rng, c.nodes...)
						m.note("move %q of %s to %s", row, table, to.address)
						m.move(table, row, to)
					}
				}
				m.play(200)
			})
		}
	}
}
