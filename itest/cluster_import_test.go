//go:build cluster

package itest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
	"tabletd/volume"
)

// addImporter adds the one server that may use the directory which it returns.
func (c *testCluster) addImporter() (*node, string) {
	o, dir := c.options(), newImportDir(c.t)
	o.Properties["general.import.dirs"] = dir
	c.nodes = append(c.nodes, start(c.t, o))
	return c.nodes[len(c.nodes)-1], dir
}

// awaitNoStrayFiles looks at the shared directory and at every private one.
func (c *testCluster) awaitNoStrayFiles(view *catalog.Catalog) {
	c.t.Helper()
	succeeds(c.t, "the volumes have just the files that tablets list", func() error {
		var listed, stored []string
		for file := range result(view.Usage(c.t.Context())).of(c.t).Files {
			listed = append(listed, filepath.Join(strings.TrimPrefix(view.Meta().Volumes[file.Volume].URI, "file://"), file.Name))
		}
		for _, v := range view.Meta().Volumes {
			for _, dir := range []string{"files", catalog.CopiesDir} {
				stored = append(stored, pathsUnder(c.t, volume.Local(), filepath.Join(strings.TrimPrefix(v.URI, "file://"), dir))...)
			}
		}
		slices.Sort(listed)
		if slices.Sort(stored); !slices.Equal(listed, stored) {
			return fmt.Errorf("listed %q, and stored %q", listed, stored)
		}
		return nil
	})
}

func onEachDisk(t *testing.T, test func(*testing.T, storage)) {
	for name, on := range map[string]storage{"shared": onSharedFiles, "private": onPrivateDisks} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, on)
		})
	}
}

func TestClusterImportsAndExportsThroughOneServer(t *testing.T) {
	t.Parallel()
	onEachDisk(t, func(t *testing.T, on storage) {
		c := startCluster(t, 2, on)
		n, dir := c.addImporter()
		view := c.catalog()
		n.createBare("t", proxy.TimeType_LOGICAL, "table.file.compress.type=none")
		c.spread("t", rowName(9), rowName(19))
		// Its file takes more than one call to send.
		large := " f:q [] 1 " + strings.Repeat("v", 100<<10)
		want := slices.Concat(numbered(0, 10, large[1:]), numbered(10, 200, "f:q [] 1 v"))
		writeRFile(t, dir+"/in/1.rf", want...)

		// One tablet moves, and one splits past what a catalog write holds, while the files are written.
		held := n.holdNextFile()
		importing := n.importAside("t", dir+"/in")
		eventually(t, "the import writes", held.isReached)
		n.move("t", rowName(19), c.nodes[0])
		n.move("t", rowName(20), c.nodes[1])
		n.split("t", rowNames(20, 170, 1)...)
		held.open()
		watchAtomicity(c.nodes[0], "t", importing, want)
		c.awaitNoStrayFiles(view)

		n.writeEntries("t", "z f:q [] 1 unflushed")
		want = append(want, "z f:q [] 1 unflushed")
		n.export("t", dir+"/online")
		must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", true))
		must(t, n.Proxy.ExportTable(n.ctx, n.Credential, "t", dir+"/offline"))
		for _, name := range []string{"online", "offline"} {
			n.importFiles(name, dir+"/"+name)
			wantSame(t, c.nodes[1].detailed(name), want)
			wantSame(t, n.splitPoints(name, 1000), n.splitPoints("t", 1000))
		}
		wantError(t, errorOf(c.nodes[0].tryImport("other", dir+"/online")), "imports and exports are off")
	})
}

func TestClusterImportsAndExportsOnS3(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, onS3)
	n, dir := c.addImporter()
	n.create("t")
	c.spread("t", rowName(99))
	want := numbered(0, 900, "f:q [] 1 v")
	writeRFile(t, dir+"/in/1.rf", want[:100]...)
	writeRFile(t, dir+"/in/2.rf", want[100:]...)
	damaged := result(os.ReadFile(dir + "/in/2.rf")).of(t)
	damaged[len(damaged)/2] ^= 4
	saveFile(t, dir+"/in/3.rf", damaged)
	wantError(t, errorOf(n.tryImport("t", dir+"/in")), "3.rf", "corrupt")
	n.wantCells("t", nil)

	must(t, os.Remove(dir+"/in/3.rf"))
	n.importFiles("t", dir+"/in")
	n.export("t", dir+"/out")
	n.importFiles("again", dir+"/out")
	c.evict(n)
	for _, table := range []string{"t", "again"} {
		wantSame(t, c.nodes[0].detailed(table), want)
	}
}

func TestClusterImportThatFailsLeavesNothing(t *testing.T) {
	t.Parallel()
	onEachDisk(t, func(t *testing.T, on storage) {
		c := startCluster(t, 2, on)
		n, dir := c.addImporter()
		view := c.catalog()
		n.create("t")
		c.spread("t", rowName(9), rowName(19))
		want := numbered(0, 30, "f:q [] 1 v")
		writeRFile(t, dir+"/1.rf", want...)

		// With private disks it is an owner's copy that fails or is held, after another's has been made.
		writer := n
		if c.shared == "" {
			writer = c.nodes[1]
		}
		writer.disk().Inject(func(op faultfs.Op) (fault faultfs.Fault) {
			if op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".tsf") {
				fault.Err = faultfs.ErrInjected
			}
			return fault
		})
		wantError(t, errorOf(n.tryImport("t", dir)), "injected fault")
		c.awaitNoStrayFiles(view)

		held := writer.holdNextFile()
		importing := n.importAside("t", dir)
		eventually(t, "the import writes", held.isReached)
		c.evict(n)
		held.open()
		wantError(t, importing.result())
		wantSame(t, n.detailed("t"), nil)
		c.awaitNoStrayFiles(view)

		n.importFiles("t", dir)
		c.evict(c.nodes[0])
		wantSame(t, n.detailed("t"), want)
		c.awaitNoStrayFiles(view)
	})
}

func TestClusterImportsSideBySideEachCountOnce(t *testing.T) {
	t.Parallel()
	const rounds = 8
	c := startCluster(t, 1, onSharedFiles)
	first, firstDir := c.addImporter()
	second, secondDir := c.addImporter()
	first.createBare("t", proxy.TimeType_LOGICAL, summingEverywhere()...)
	c.spread("t", rowName(9), rowName(19))
	var importers []asideCall
	for n, dir := range map[*node]string{first: firstDir, second: secondDir} {
		writeRFile(t, dir+"/1.rf", numbered(0, 30, "f:q [] 1 1")...)
		importers = append(importers, n.aside(func(client *thrift.Client) (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				err = client.Proxy.ImportDirectory(n.ctx, client.Credential, "t", dir, "", i%2 == 0)
			}
			return err
		}))
	}
	rng := seeded(t)
	for range rounds {
		c.nodes[0].split("t", rowName(rng.IntN(30)))
		c.nodes[0].move("t", rowName(rng.IntN(30)), c.nodes[rng.IntN(3)])
	}
	for _, importer := range importers {
		must(t, importer.result())
	}
	first.wantCells("t", numbered(0, 30, fmt.Sprint("f:q ", 2*rounds)))
	c.awaitNoStrayFiles(c.catalog())
}

// Two owners stage their shares, and a third server decides. A commit of one of them goes wrong.
func TestClusterJointOperationIsAtomic(t *testing.T) {
	t.Parallel()
	const tablets = 2 * (catalog.MaxTxnOps + 1)
	for _, fault := range []etcdFault{commitRefused, requestLost, replyLost, writerDies} {
		for _, at := range []struct{ victim, commit int }{{0, 1}, {0, 2}, {2, 1}, {2, 2}} {
			t.Run(fmt.Sprintf("commit %d of server %d %s", at.commit, at.victim, fault), func(t *testing.T) {
				t.Parallel()
				c, ctx := startCluster(t, 0, onPrivateDisks), t.Context()
				servers := []member{c.joinCatalog(), c.joinCatalog(), c.joinCatalog()}
				decider, view := servers[0], c.joinCatalog()
				ids := newTablets(t, tablets, decider, view.Catalog) // the view refreshes, as a server does before it answers a peer
				touchFirst := func(ctx context.Context) error {
					return view.Commit(ctx, catalog.Change{Tablets: ids[:1], Build: func(e *catalog.Edit) error {
						e.Update(e.Tablets[0]).Epoch++
						return nil
					}})
				}
				wantAll := func(files int) {
					t.Helper()
					for _, seen := range []*catalog.Catalog{view.Catalog, c.catalog()} {
						must(t, seen.Refresh(ctx))
						for _, tablet := range seen.Tablets("1", cell.Extent{}) {
							wantPrinted(t, len(tablet.Files), fmt.Sprint(files))
						}
					}
				}

				servers[at.victim].store.fault = fault
				servers[at.victim].store.countdown.Store(int64(at.commit))
				firstSettled := make(chan bool, 1)
				err := decider.Jointly(ctx, func(joint catalog.JointID) error {
					for i, owner := range servers[1:] {
						change := shareOf(joint, nil, ids[i*tablets/2:][:tablets/2]...)
						if i == 0 {
							change.Settled = func(applied bool) { firstSettled <- applied }
						}
						must(t, owner.Refresh(ctx))
						if err := owner.Commit(ctx, change); err != nil {
							return err
						}
					}
					wantAll(0)
					wantPrinted(t, result(view.Usage(ctx)).of(t).Files[jointFile], "true")
					soon, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
					defer cancel()
					if touchFirst(soon) == nil {
						return errors.New("a marked record was rewritten")
					}
					return nil
				}, func(bool) {})

				files := 0
				if (err == nil) != (fault == replyLost) || err != nil && strings.Contains(err.Error(), "rewritten") {
					t.Fatalf("the operation returned %v", err)
				} else if err == nil {
					files = 1
				}
				if at.victim != 0 || at.commit != 1 || err == nil {
					wantPrinted(t, <-firstSettled, fmt.Sprint(err == nil))
				}
				must(t, touchFirst(ctx))
				wantAll(files)
				eventually(t, "its key is gone", func() bool {
					wantPrinted(t, result(view.Sweep(ctx)).of(t).Files[jointFile], fmt.Sprint(err == nil))
					keys, _, err := view.store.Read(ctx, "joint/")
					must(t, err)
					return len(keys) == 0
				})
				wantAll(files)
			})
		}
	}
}
