//go:build cluster

package itest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/google/uuid"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/etcd"
	"tabletd/internal/faultfs"
	"tabletd/internal/services"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/volume"
)

// The tests share these programs, which end with the process.
var (
	sharedEtcd = sync.OnceValues(func() (*services.Etcd, error) {
		return services.StartEtcd(context.Background(), filepath.Join(programDir, "etcd"))
	})
	sharedS3 = sync.OnceValues(func() (*services.S3, error) {
		return services.StartS3(context.Background(), filepath.Join(programDir, "s3"))
	})
)

// testCluster is servers in this process, as an instance of their own in a real etcd.
type testCluster struct {
	t              *testing.T
	etcd, instance string
	site           map[string]string
	// nodes has them in the order they started, so the first is the manager.
	nodes []*node
	// shared is the directory of the shared volume, if it is on a file system.
	shared string
}

// storage gives a cluster the properties that say where its files and logs go.
type storage func(*testCluster) []string

func onPrivateDisks(*testCluster) []string { return nil }

func onSharedFiles(c *testCluster) []string {
	c.shared = filepath.Join(programDir, c.instance) // the name of a test's own may hold a comma
	return []string{"instance.volumes=file://" + c.shared, "tserver.wal.volume=file://" + c.shared}
}

func onS3(c *testCluster) []string {
	store := result(sharedS3()).of(c.t)
	uri := fmt.Sprintf("s3://%s/%s", store.Bucket, c.instance)
	return []string{
		"instance.volumes=" + uri, "tserver.wal.volume=" + uri, "instance.s3.endpoint=" + store.Endpoint,
		"instance.s3.access.key=" + store.AccessKey, "instance.s3.secret.key=" + store.SecretKey,
	}
}

// startCluster takes KEY=VALUE site properties. Unless they say otherwise, nothing
// is balanced, and no lease ends however busy the machine is.
func startCluster(t *testing.T, servers int, on storage, site ...string) *testCluster {
	t.Helper()
	c := &testCluster{t: t, etcd: result(sharedEtcd()).of(t).Address, instance: uuid.NewString()}
	c.site = pairs(slices.Concat([]string{"manager.balance.interval=0", "instance.lease.time=60s"}, on(c), site)...)
	for range servers {
		c.add()
	}
	return c
}

// options are those of a further server. Its FS is a *faultfs.FS.
func (c *testCluster) options() server.Options {
	return server.Options{
		DataDir: c.t.TempDir(), FS: faultfs.Wrap(volume.Local()), Etcd: []string{c.etcd}, Instance: c.instance, Properties: maps.Clone(c.site),
	}
}

func (c *testCluster) add() *node {
	c.t.Helper()
	c.nodes = append(c.nodes, start(c.t, c.options()))
	return c.nodes[len(c.nodes)-1]
}

// restart stops a server cleanly, and starts it again at the same address.
func (c *testCluster) restart(i int) *node {
	c.t.Helper()
	c.nodes[i].options.Listen = c.nodes[i].address
	c.nodes[i] = c.nodes[i].restart()
	return c.nodes[i]
}

// catalog opens the instance's catalog, as no server.
func (c *testCluster) catalog() *catalog.Catalog {
	c.t.Helper()
	store := result(etcd.Open(c.t.Context(), etcd.Options{Endpoints: []string{c.etcd}, Instance: c.instance, Logger: slog.New(slog.DiscardHandler)})).of(c.t)
	c.t.Cleanup(func() { _ = store.Close() })
	opened := result(catalog.Open(c.t.Context(), store)).of(c.t)
	c.t.Cleanup(opened.Close)
	return opened
}

// evict ends a server's lease. Like a killed one it flushes nothing. It returns
// once the server has joined again, with a new connection.
func (c *testCluster) evict(n *node) {
	c.t.Helper()
	view := c.catalog()
	runAt := func() catalog.RunID {
		if i := slices.IndexFunc(view.Members(), func(m *catalog.Member) bool { return m.Address == n.address }); i >= 0 {
			return view.Members()[i].Run
		}
		return ""
	}
	must(c.t, view.Evict(n.ctx, runAt()))
	eventually(c.t, "the server has joined again", func() bool {
		if runAt() == "" {
			return false
		}
		client, err := thrift.Dial(n.ctx, n.address, thrift.Options{User: "root", Password: rootPassword})
		return err == nil && client.Close() == nil
	})
	n.Client = n.dial("root", rootPassword)
}

// owners returns the server of each of a table's tablets, as the catalog has it, or nil for none.
func (c *testCluster) owners(view *catalog.Catalog, table string) (owners []*node) {
	c.t.Helper()
	must(c.t, view.Refresh(c.t.Context()))
	for _, record := range view.Tablets(view.Meta().TableNamed(table).ID, cell.Extent{}) {
		var owner *node
		if m := view.Member(record.Owner); m != nil {
			owner = c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.address == m.Address })]
		}
		owners = append(owners, owner)
	}
	return owners
}

// tryMove makes one attempt to move the tablet that holds row.
func (n *node) tryMove(table, row string, to *node) error {
	return n.Admin.Move(n.ctx, n.Credential, table, []byte(row), to.address, 0)
}

func (n *node) move(table, row string, to *node) {
	n.t.Helper()
	must(n.t, n.tryMove(table, row, to))
}

// spread splits a table so that each server in turn has the rows up to one of the points, or after the last.
func (c *testCluster) spread(table string, points ...string) {
	c.t.Helper()
	c.nodes[0].split(table, points...)
	for i, row := range append(points, points[len(points)-1]+"\x00") {
		c.nodes[0].move(table, row, c.nodes[i%len(c.nodes)])
	}
}

// stored lists the names in a directory of the shared volume.
func (c *testCluster) stored(dir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(c.shared, dir)) // an empty one is removed
	for _, e := range entries {
		names = append(names, dir+"/"+e.Name())
	}
	return names
}
