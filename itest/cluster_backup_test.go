//go:build cluster

package itest

import (
	"bytes"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/backup"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
)

// startRigs starts three servers, and returns a rig for each, with the same ledgers.
func startRigs(t *testing.T, on storage, properties ...string) (*testCluster, []*rig) {
	c, site, ledgers := startCluster(t, 0, on), rigSite(properties...), map[string]*ledger{}
	maps.Copy(c.site, site)
	var rigs []*rig
	for range 3 {
		o := c.options()
		o.SharedSecret = rigSecret
		n := start(t, o)
		c.nodes, rigs = append(c.nodes, n), append(rigs, &rig{node: n, t: t, site: site, ledgers: ledgers})
	}
	return c, rigs
}

func (c *testCluster) wantNoBackupHolds() {
	c.t.Helper()
	for _, n := range c.nodes {
		eventually(c.t, "no backup holds the log", func() bool { return n.metric("tabletd_wal_anchors") == 0 })
	}
}

func TestClusterBackupUnderLoad(t *testing.T) {
	t.Parallel()
	for name, on := range map[string]storage{"files": onSharedFiles, "s3": onS3, "private": onPrivateDisks} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, rigs := startRigs(t, on, spillBudget, "tserver.wal.max.size=64K")
			r, v := rigs[0], newVault(t)
			const rows = 300
			for _, table := range []string{"busy", "broken"} {
				r.table(table)
				c.spread(table, rowName(rows/3), rowName(2*rows/3))
			}
			r.table("counted")
			delete(r.ledgers, "counted")
			r.breakMincs("broken")
			r.spillOnce("broken", 0)
			// Its log has ended, and the broken table still needs it.
			r.change("broken", 0, rows)
			c.evict(c.nodes[1])
			r.wantData()

			// Each worker does some rounds at a time, so that a slow machine has no more to copy.
			var workers sync.WaitGroup
			var load []func()
			repeat := func(rounds int, work func(client *thrift.Client, i int) error) *atomic.Int64 {
				client, count := rigs[len(load)%len(rigs)].connect(), new(atomic.Int64)
				load = append(load, func() {
					for range rounds {
						if err := work(client, int(count.Load())); err != nil {
							t.Error(err)
							return
						}
						count.Add(1)
					}
				})
				return count
			}
			startLoad := func() {
				workers.Wait()
				for _, work := range load {
					workers.Go(work)
				}
			}
			defer workers.Wait()
			for table, l := range r.ledgers {
				repeat(6, func(client *thrift.Client, i int) error {
					return l.change(r.ctx, client, table, rowNames(i%(rows/3), rows, rows/3))
				})
			}
			counted := repeat(8, func(client *thrift.Client, i int) error {
				return client.Write(r.ctx, "counted", []cell.Mutation{put(rowName(i), "1")})
			})
			repeat(1, func(client *thrift.Client, i int) (err error) {
				for _, table := range []string{"counted", "busy"} {
					if name != "private" {
						to := c.nodes[(i+1)%len(c.nodes)].address
						err = errors.Join(err, client.Admin.Move(r.ctx, client.Credential, table, []byte(rowName(0)), to, patience.Milliseconds()))
					}
					err = errors.Join(err, client.Proxy.CompactTable(r.ctx, client.Credential, table, nil, nil, nil, true, true, nil, nil))
				}
				return err
			})

			// One directory takes backups through any server, the youngest first.
			acknowledged := map[*rig]int{}
			for _, through := range []*rig{rigs[1], rigs[0], rigs[2]} {
				startLoad()
				goal := counted.Load() + 2
				eventually(t, "the load goes on", func() bool { return counted.Load() >= goal || t.Failed() })
				// What the backup lists is compacted, flushed and moved before it is read.
				v.begun = func() { startLoad(); workers.Wait() }
				before := counted.Load()
				v.take(through)
				restored, _ := v.restored(r)
				acknowledged[restored] = int(before)
			}
			c.wantNoBackupHolds()
			if bytes.Contains(readAllOf(t, v.mem, v.pieces()[datadir.CatalogExportName]), []byte("peerSecret")) {
				t.Fatal("the backup has the servers' secret")
			}
			for restored, before := range acknowledged {
				restored.wantEmbeddedCatalog()
				must(t, restored.boot())
				restored.wantData()
				cells := result(restored.tryScan("counted", nil)).of(t)
				var want []string
				for i := range max(len(cells), before) {
					want = append(want, rowName(i)+" f:q 1")
				}
				wantSame(t, cells, want)
				if restored.spills("broken") == 0 {
					t.Fatal("the broken table has no spill")
				}
				restored.repairMincs("broken")
				restored.flush("broken")
				restored.wantData("broken")
				must(t, restored.halt())
			}
			r.repairMincs("broken")
		})
	}
}

// wantEmbeddedCatalog checks that a stopped rig has nothing of a cluster in its catalog.
func (r *rig) wantEmbeddedCatalog() {
	r.t.Helper()
	store := result(embedded.Open(r.mem.Clone(), rigCatalog)).of(r.t)
	defer func() { must(r.t, store.Close()) }()
	opened := result(catalog.Open(r.t.Context(), store)).of(r.t)
	defer opened.Close()
	export := string(opened.Snapshot(func() {}).Export())
	for _, field := range []string{`"owner":`, `"address":`, `"server":`, `"draining":`, `"end":{`, `"volumes":`} {
		if strings.Contains(export, field) {
			r.t.Fatalf("the restored catalog has the field %s: %s", field, export)
		}
	}
}

func TestClusterBackupOutlastsItsSharesIdleTime(t *testing.T) {
	t.Parallel()
	const idle = time.Second
	c, rigs := startRigs(t, onPrivateDisks, "general.server.session.idle.max=1s")
	r := rigs[0]
	r.table("t")
	c.spread("t", rowName(10), rowName(20))
	r.change("t", 0, 30)

	// A busy machine can let a backup expire, so the test waits for one that has not.
	succeeds(t, "a backup that is in use keeps its shares", func() error {
		b, err := r.Admin.BeginBackup(r.ctx, r.Credential)
		if err != nil {
			return err
		}
		for began := time.Now(); err == nil && time.Since(began) < 2*idle; time.Sleep(idle / 20) {
			_, err = r.Admin.ReadBackupPiece(r.ctx, r.Credential, b.ID, datadir.CatalogExportName, 0, 0)
		}
		for _, p := range b.Pieces {
			err = errors.Join(err, errorOf(r.Admin.ChecksumBackupPiece(r.ctx, r.Credential, b.ID, p.Name)))
		}
		return err
	})
	c.wantNoBackupHolds() // its client has gone quiet
}

func TestClusterBackupFailsWithAServerThatItNeeds(t *testing.T) {
	t.Parallel()
	c, rigs := startRigs(t, onPrivateDisks)
	r, v := rigs[0], newVault(t)
	r.table("t")
	c.spread("t", rowName(10), rowName(20))
	r.change("t", 0, 30)
	r.flush("t")
	r.change("t", 0, 30)
	v.allowDamage = true // which must not make a backup of what a server could not be asked for

	v.begun = func() { c.evict(c.nodes[2]) }
	_, err := v.tryTake(r)
	wantError(t, err, "the backup needs the server at "+c.nodes[2].address)
	c.wantNoBackupHolds()

	b := result(rigs[1].Admin.BeginBackup(r.ctx, rigs[1].Credential)).of(t)
	c.evict(c.nodes[1])
	wantError(t, errorOf(rigs[1].Admin.ChecksumBackupPiece(r.ctx, rigs[1].Credential, b.ID, b.Pieces[0].Name)), "not begun in this run")
	c.wantNoBackupHolds()

	// The private logs of both ended runs come through their successors.
	v.allowDamage = false
	v.take(r)
	v.restore(r).wantData()

	r.wantData()
	must(t, c.nodes[2].stop())
	report, err := newVault(t).tryTake(r)
	if !errors.Is(err, backup.ErrDamage) {
		t.Fatalf("without a server's private files, the backup gives %v", err)
	}
	wantError(t, report.Problems[0], "is private to the server "+c.nodes[2].address)
}

// One server's log ends after its copy, and before the snapshot, which another holds up.
func TestClusterBackupAcrossAFailover(t *testing.T) {
	t.Parallel()
	c, rigs := startRigs(t, onPrivateDisks)
	r, v, slow := rigs[0], newVault(t), rigs[2]
	r.table("t")
	r.move("t", "", c.nodes[1])
	r.breakMincs("t") // so that it needs every log
	r.change("t", 0, 10)
	r.table("slow", "table.durability=log")
	r.move("slow", "", slow.node)
	slow.disk = slow.options.FS.(*faultfs.FS)
	release := slow.hang(func(op faultfs.Op) bool { return op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".seg") })
	r.change("slow", 0, 1)

	taken := make(chan error, 1)
	client := r.connect()
	go func() {
		taken <- errorOf(backup.Take(r.ctx, backup.TakeOptions{Options: v.options(), Server: client.Admin, Credential: client.Credential}))
	}()
	eventually(t, "the log is copied", func() bool { return c.nodes[1].metric("tabletd_wal_anchors") == 1 })
	r.change("t", 0, 10)
	c.evict(c.nodes[1])
	r.change("t", 0, 10)
	release()
	must(t, <-taken)

	// The new run's copy has the last writes, which must not follow a gap.
	v.ledgers = r.ledgers
	v.restore(r).wantData()
	r.repairMincs("t")
}

func TestClusterBackupNamesAServerWhoseLogHangs(t *testing.T) {
	t.Parallel()
	c, rigs := startRigs(t, onPrivateDisks, "tserver.compaction.stall.timeout=3s")
	r, slow := rigs[0], rigs[2]
	r.table("slow", "table.durability=log")
	r.move("slow", "", slow.node)
	slow.disk = slow.options.FS.(*faultfs.FS)
	release := slow.hang(func(op faultfs.Op) bool { return op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".seg") })
	r.change("slow", 0, 1)
	wantError(t, errorOf(r.Admin.BeginBackup(r.ctx, r.Credential)), "the backup needs the server at "+slow.address, "stall.timeout")
	release()
	c.wantNoBackupHolds()
}
