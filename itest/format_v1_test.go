package itest

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
	"tabletd/volume"
)

// fixtureV1 is a data directory as kill -9 left it. Every later release must open it.
const fixtureV1 = "testdata/v1"

var writeFixture = flag.String("write-fixture", "", "write a data directory in today's format to this new `directory`")

// TestWriteFixture made fixtureV1, which stays as it is. A new format gets a new directory.
func TestWriteFixture(t *testing.T) {
	if *writeFixture == "" {
		t.Skip("needs -write-fixture")
	}
	n := startOnMem(t, "tserver.wal.max.size=16K")
	n.set("", "general.custom.fixture=system")
	must(t, n.Proxy.CreateNamespace(n.ctx, n.Credential, "shop"))
	must(t, n.Proxy.SetNamespaceProperty(n.ctx, n.Credential, "shop", "table.custom.fixture", "namespace"))

	n.create("spilled", loaderContext+"=nowhere")
	n.set("", "tserver.memory.maps.max=32K")
	n.fillKilobytes("spilled", 40, func() {})
	eventually(t, "the table has spilled", func() bool { return n.tablets("spilled")[0].Spills > 0 })
	n.unset("", "tserver.memory.maps.max")

	// Three tablets share one file that has two locality groups. One has a second file.
	n.create("shop.items", noMajcs)
	must(t, n.Proxy.SetLocalityGroups(n.ctx, n.Credential, "shop.items", map[string][]string{"small": {"g"}}))
	n.fill("shop.items", 0, 300)
	n.write("shop.items", cell.Mutation{Row: []byte(rowName(150)), Updates: []cell.Update{
		{Family: []byte("g"), Qualifier: []byte("open"), Value: []byte("grouped")},
		{Family: []byte("g"), Qualifier: []byte("staff"), Visibility: []byte("staff"), Value: []byte("labelled")},
	}})
	n.split("shop.items", rowName(99), rowName(199))
	n.write("shop.items", erase(rowName(0)))
	n.flush("shop.items")

	n.create("offline")
	n.fill("offline", 0, 10)
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "offline", true))
	n.create("unloaded")
	n.fill("unloaded", 0, 10)
	must(t, n.Admin.Unload(n.ctx, n.Credential, "unloaded", &admin.TabletOptions{}))

	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "clerk", []byte("clerk's password")))
	must(t, n.Proxy.ChangeUserAuthorizations(n.ctx, n.Credential, "clerk", byteRows("staff")))
	must(t, n.Proxy.GrantSystemPermission(n.ctx, n.Credential, "clerk", proxy.SystemPermission_CREATE_TABLE))
	must(t, n.Proxy.GrantNamespacePermission(n.ctx, n.Credential, "clerk", "shop", proxy.NamespacePermission_WRITE))
	must(t, n.Proxy.GrantTablePermission(n.ctx, n.Credential, "clerk", "shop.items", proxy.TablePermission_READ))

	// The log has all three increments, and a file has the first two.
	must(t, n.Proxy.CreateTable(n.ctx, n.Credential, "sums", true, proxy.TimeType_LOGICAL))
	n.set("sums", summingEverywhere()...)
	n.fill("spilled", 40, 50)
	n.write("sums", put("a", "1"), put("a", "10"))
	n.flush("sums")
	n.write("sums", put("a", "100"))
	n.fill("shop.items", 300, 310)
	n.write("shop.items", erase(rowName(1)))

	disk := n.options.FS.(*faultfs.Mem).Clone()
	must(t, os.Mkdir(*writeFixture, 0o755))
	for _, path := range pathsUnder(t, disk, "/data") {
		file, err := disk.OpenFile(path, os.O_RDONLY)
		must(t, err)
		contents, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
		must(t, err)
		target := filepath.Join(*writeFixture, strings.TrimPrefix(path, "/data"))
		must(t, os.MkdirAll(filepath.Dir(target), 0o755))
		must(t, os.WriteFile(target, contents, 0o644))
	}
}

func copyOfFixtureV1(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(fixtureV1)))
	return dir
}

// numberedCells is what fill writes.
func numberedCells(first, end int) (cells []string) {
	for i := first; i < end; i++ {
		cells = append(cells, fmt.Sprintf("%s f:q %d", rowName(i), i))
	}
	return cells
}

func TestFormatV1Opens(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{DataDir: copyOfFixtureV1(t)})
	if !strings.Contains(n.log.String(), "replayed a log") || n.tablets("spilled")[0].Spills == 0 {
		t.Fatal("the fixture should have a log to replay, and a spill")
	}
	want := wantFixtureV1(n)

	// It goes on as a live instance: the logical clock, compactions and a restart.
	n.write("sums", put("b", "1"))
	var times []int64
	for e, err := range n.Scan(n.ctx, "sums", nil) {
		must(t, err)
		times = append(times, e.Key.Timestamp)
	}
	if !slices.Equal(times, []int64{3, 4}) {
		t.Fatalf("logical times %v, want 3 and 4", times)
	}
	want["sums"] = append(want["sums"], "b f:q 1")
	n.unset("spilled", loaderContext)
	for table := range want {
		n.compactFully(table)
	}
	n = n.restart()
	for table, cells := range want {
		n.wantCells(table, cells)
	}
	for _, path := range pathsUnder(t, volume.Local(), n.options.DataDir) {
		old := filepath.Join(fixtureV1, strings.TrimPrefix(path, n.options.DataDir))
		if _, err := os.Stat(old); err == nil && (strings.HasSuffix(path, ".tsf") || strings.HasSuffix(path, ".seg")) {
			t.Errorf("%s is still there, and nothing needs it", old)
		}
	}
}

// wantFixtureV1 checks all that the fixture has, and returns each table's cells.
func wantFixtureV1(n *node) map[string][]string {
	t := n.t
	n.wantSplitRows("shop.items", rowName(99), rowName(199))
	n.wantTabletStates("offline", "offline")
	n.wantTabletStates("unloaded", "unloaded")
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "offline", true))
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "unloaded", true))
	wantRaised[*admin.Refused](t, n.flushOnce("spilled"), "nowhere")

	want := map[string][]string{
		"shop.items": slices.Concat(numberedCells(2, 151), []string{rowName(150) + " g:open grouped"}, numberedCells(151, 310)),
		"sums":       {"a f:q 111"},
		"offline":    numberedCells(0, 10),
		"unloaded":   numberedCells(0, 10),
	}
	for i := range 40 {
		want["spilled"] = append(want["spilled"], rowName(i)+" f:q "+strings.Repeat("v", 1024))
	}
	want["spilled"] = append(want["spilled"], numberedCells(40, 50)...)
	for table, cells := range want {
		n.wantCells(table, cells)
	}
	wantFixtureSettings(n)
	wantFixtureUser(n)
	return want
}

func wantFixtureSettings(n *node) {
	properties, err := n.Proxy.GetTableProperties(n.ctx, n.Credential, "shop.items")
	must(n.t, err)
	system, err := n.Proxy.GetSystemConfiguration(n.ctx, n.Credential)
	must(n.t, err)
	groups, err := n.Proxy.GetLocalityGroups(n.ctx, n.Credential, "shop.items")
	must(n.t, err)
	wantSame(n.t,
		[]string{system["general.custom.fixture"], properties["table.custom.fixture"], properties["table.compaction.major.ratio"], fmt.Sprint(groups)},
		[]string{"system", "namespace", "1000", "map[small:[g]]"})
}

func wantFixtureUser(n *node) {
	clerk := *n
	clerk.Client = n.dial("clerk", "clerk's password")
	cells, err := clerk.tryScan("shop.items", &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte("g")}}})
	must(n.t, err)
	wantSame(n.t, cells, []string{rowName(150) + " g:open grouped", rowName(150) + " g:staff labelled"})
	clerk.write("shop.items", put(rowName(2), "2"))
	clerk.create("clerks_own")
	_, err = clerk.tryScan("sums", nil)
	wantError(n.t, err, "PERMISSION_DENIED")
}

func TestNewerFormatIsRefusedWithNothingChanged(t *testing.T) {
	t.Parallel()
	// A later version may also change what the other fields are.
	writeNewerMarker := func(t *testing.T, dir string) {
		must(t, os.WriteFile(filepath.Join(dir, "tabletd-volume.json"), []byte(`{"format":2,"instance":{"id":7}}`), 0o600))
	}
	for name, upgrade := range map[string]func(t *testing.T, dataDir, otherVolume string){
		"catalog":                  func(t *testing.T, dataDir, _ string) { raiseCatalogFormat(t, dataDir) },
		"marker":                   func(t *testing.T, dataDir, _ string) { writeNewerMarker(t, dataDir) },
		"marker_of_another_volume": func(t *testing.T, _, otherVolume string) { writeNewerMarker(t, otherVolume) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dataDir, newVolume, otherVolume := copyOfFixtureV1(t), t.TempDir(), t.TempDir()
			upgrade(t, dataDir, otherVolume)
			checks := []func(){keepUnchanged(t, dataDir), keepUnchanged(t, newVolume), keepUnchanged(t, otherVolume)}
			_, err := tryStart(t, server.Options{DataDir: dataDir, Properties: pairs("instance.volumes=" + newVolume + "," + otherVolume)})
			wantError(t, err, "format version 2", "reads version 1")
			for _, check := range checks {
				check()
			}
		})
	}
}

func raiseCatalogFormat(t *testing.T, dataDir string) {
	store, err := embedded.Open(volume.Local(), filepath.Join(dataDir, "catalog"))
	must(t, err)
	items, _, err := store.Read(t.Context(), "instance")
	must(t, err)
	_, err = store.Commit(t.Context(), catalog.Txn{Then: []catalog.Write{
		{Key: "instance", Value: bytes.Replace(items[0].Value, []byte(`"format":1`), []byte(`"format":2`), 1)},
		{Key: "unheard-of/1", Value: []byte("{}")},
	}})
	must(t, err)
	must(t, store.Close())
}
