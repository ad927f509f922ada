package itest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

const threeVolumes = "instance.volumes=file:///v1,file:///v2,/v3"

// scatterFiles makes a table of that many tablets, with a file each.
func (n *node) scatterFiles(table string, files int, properties ...string) (want []string) {
	n.t.Helper()
	n.create(table, properties...)
	var points []string
	for i := range files - 1 {
		points = append(points, rowName(i))
	}
	n.split(table, points...)
	want = n.fill(table, 0, files)
	n.flush(table)
	return want
}

// filesByVolume counts a table's files on /v1, /v2 and /v3.
func (n *node) filesByVolume(table string) (counts [3]int) {
	n.t.Helper()
	ids, err := n.Proxy.TableIdMap(n.ctx, n.Credential)
	must(n.t, err)
	for i := range counts {
		for _, path := range pathsUnder(n.t, n.options.FS, fmt.Sprintf("/v%d/files", i+1)) {
			if strings.HasPrefix(filepath.Base(path), ids[table]+"_") {
				counts[i]++
			}
		}
	}
	return counts
}

// wantVolumesUsed scatters 64 files, which miss one of three fair volumes once in 10^10 runs.
func (n *node) wantVolumesUsed(table string, want [3]bool, properties ...string) {
	n.t.Helper()
	cells := n.scatterFiles(table, 64, properties...)
	counts := n.filesByVolume(table)
	if got := [3]bool{counts[0] > 0, counts[1] > 0, counts[2] > 0}; got != want || counts[0]+counts[1]+counts[2] != 64 {
		n.t.Fatalf("table %s has %v files on the three volumes; want some on %v", table, counts, want)
	}
	n.wantCells(table, cells)
}

func TestRandomChooser(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, threeVolumes, "tserver.wal.volume=/log")
	n.wantVolumesUsed("t", [3]bool{true, true, true}, "table.custom.volume.preferred=/v1") // which this chooser ignores
	wantSame(t, n.sortedFiles(), nil)
	wantSame(t, n.logSegmentFiles(), nil)
	want := n.fill("t", 0, 100)
	n.afterKill().wantCells("t", want)
}

func TestPreferredChooser(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, threeVolumes, "general.volume.chooser="+chooserPrefix+"PreferredVolumeChooser",
		"general.custom.volume.preferred.default=file:///v3")
	n.wantVolumesUsed("by_default", [3]bool{false, false, true})
	n.wantVolumesUsed("own", [3]bool{true, true, false}, "table.custom.volume.preferred=/v1,file:/v2")

	// A majc chooses too, which is how data leaves a volume.
	n.set("own", "table.custom.volume.preferred=/v3")
	n.compactFully("own")
	eventually(t, "the files have moved", func() bool { return n.filesByVolume("own") == [3]int{0, 0, 64} })

	// M5: a volume that the server lacks is an error, and the default does not stand in.
	n.set("own", "table.custom.volume.preferred=/v4")
	n.fill("own", 0, 1)
	wantRaised[*admin.Refused](t, n.flushOnce("own"), "chooser", "file:///v4", "instance.volumes")
}

// unevenDisks has /v1 all but full, /v2 full, and /v3 empty.
type unevenDisks struct{ volume.FS }

func (unevenDisks) Space(dir string) (volume.Space, error) {
	return volume.Space{FreeBytes: map[string]uint64{"/v1": 1, "/v3": 1 << 50}[dir], TotalBytes: 1 << 50}, nil
}

func TestSpaceAwareChooser(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{FS: unevenDisks{faultfs.NewMem()}, Properties: pairs(threeVolumes,
		"general.volume.chooser="+chooserPrefix+"SpaceAwareVolumeChooser", "general.custom.volume.preferred.default=/v1,/v2,/v3")})
	n.wantVolumesUsed("any", [3]bool{false, false, true})
	n.wantVolumesUsed("tight", [3]bool{true, false, false}, "table.custom.volume.preferred=/v1,/v2")
	n.create("full", "table.custom.volume.preferred=/v2")
	n.fill("full", 0, 1)
	wantRaised[*admin.Refused](t, n.flushOnce("full"), "chooser", "no preferred volume has space")
}

func TestDelegatingChooser(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, threeVolumes, "general.volume.chooser="+chooserPrefix+"DelegatingChooser",
		"general.custom.volume.chooser.default="+chooserPrefix+"PreferredVolumeChooser", "general.custom.volume.preferred.default=/v2")
	n.wantVolumesUsed("by_default", [3]bool{false, true, false})
	n.wantVolumesUsed("random", [3]bool{true, true, true}, "table.custom.volume.chooser="+chooserPrefix+"RandomVolumeChooser")
	n.wantVolumesUsed("by_space", [3]bool{true, false, true},
		"table.custom.volume.chooser="+chooserPrefix+"SpaceAwareVolumeChooser", "table.custom.volume.preferred=/v1,/v3")
}

// keepUnchanged reads all under dir, and returns a check that it is still the same.
func keepUnchanged(t *testing.T, dir string) (check func()) {
	t.Helper()
	read := func() (files []string) {
		must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
			var contents []byte
			if err == nil && !e.IsDir() {
				contents, err = os.ReadFile(path)
			}
			files = append(files, fmt.Sprintf("%s %x", path, sha256.Sum256(contents)))
			return err
		}))
		return files
	}
	before := read()
	return func() {
		t.Helper()
		wantSame(t, read(), before)
	}
}

func TestVolumeOfAnotherInstanceIsRefused(t *testing.T) {
	t.Parallel()
	theirs, mine, fresh := t.TempDir(), t.TempDir(), t.TempDir()
	owner := start(t, server.Options{Properties: pairs("instance.volumes=" + theirs)})
	want := owner.scatterFiles("t", 2)
	must(t, start(t, server.Options{DataDir: mine}).stop())

	checks := []func(){keepUnchanged(t, theirs), keepUnchanged(t, mine), keepUnchanged(t, fresh)}
	for _, dataDir := range []string{mine, fresh} {
		for _, property := range []string{"instance.volumes", "tserver.wal.volume"} {
			_, err := tryStart(t, server.Options{DataDir: dataDir, Properties: pairs(property + "=" + theirs)})
			wantError(t, err, property, theirs, "belongs to instance "+owner.serverTotals().InstanceId)
		}
	}
	must(t, os.Remove(filepath.Join(fresh, "LOCK")))
	for _, check := range checks {
		check()
	}
	owner.wantCells("t", want)
}

func TestUnmountedVolumeCostsOnlyItsTablets(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	here, lost, elsewhere := filepath.Join(root, "here"), filepath.Join(root, "lost"), filepath.Join(root, "elsewhere")
	n := start(t, server.Options{Properties: pairs("instance.volumes="+here+","+lost,
		"general.volume.chooser="+chooserPrefix+"PreferredVolumeChooser", "general.custom.volume.preferred.default="+here)})
	want := n.scatterFiles("spared", 2)
	n.scatterFiles("hit", 2, "table.custom.volume.preferred="+lost)
	must(t, n.stop())
	must(t, os.Rename(lost, elsewhere))
	must(t, os.Mkdir(lost, 0o700)) // the bare mount point
	mountPointIsEmpty := keepUnchanged(t, lost)

	n = start(t, n.options)
	n.wantTabletStates("hit", "error", "error")
	_, err := n.tryScan("hit", nil)
	wantError(t, err, lost, "not available")
	n.wantCells("spared", want)
	n.compactFully("spared")
	n.wantHTTPStatus("/readyz", 200)
	if log := n.log.String(); !strings.Contains(log, "is its disk mounted?") {
		t.Fatal("the log does not name the cause")
	}
	must(t, n.stop())
	mountPointIsEmpty()

	// A volume is known by its marker, wherever it is mounted.
	n.options.Properties["instance.volumes"] = here + "," + elsewhere
	start(t, n.options).wantCells("hit", want)
}

func TestUnmountedLogVolumeStopsTheStart(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	logs, elsewhere := filepath.Join(root, "logs"), filepath.Join(root, "elsewhere")
	n := start(t, server.Options{Properties: pairs("tserver.wal.volume=" + logs)})
	n.create("t", failingMincs)
	want := n.fill("t", 0, 10)
	wantError(t, n.stop(), "table t")

	must(t, os.Rename(logs, elsewhere))
	_, err := tryStart(t, n.options)
	wantError(t, err, "tserver.wal.volume", logs, "is its disk mounted?")
	must(t, os.Rename(elsewhere, logs))
	start(t, n.options).wantCells("t", want)
}

func TestMovedDataDirectory(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	before, after := filepath.Join(root, "before"), filepath.Join(root, "a new place")
	n := start(t, server.Options{DataDir: before})
	want := n.scatterFiles("t", 3)
	n.set("t", failingMincs)
	want = append(want, n.fill("t", 3, 10)...)
	wantError(t, n.stop(), "table t") // so these are in the log alone
	must(t, os.Rename(before, after))

	n = start(t, server.Options{DataDir: after})
	n.wantCells("t", want)
	n.unset("t", mincFaultKey)
	n.compactFully("t")
	eventually(t, "files from before the move are removed", func() bool {
		return len(pathsUnder(t, volume.Local(), filepath.Join(after, "files"))) == 3
	})
	n.restart().wantCells("t", want)
	if _, err := os.Stat(before); err == nil {
		t.Fatal("the server wrote to the old place")
	}
}

func TestLostCatalogIsNotReplacedByAnEmptyOne(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.scatterFiles("t", 2)
	must(t, n.stop())
	must(t, os.RemoveAll(filepath.Join(n.options.DataDir, "catalog")))
	unchanged := keepUnchanged(t, n.options.DataDir)
	_, err := tryStart(t, n.options)
	wantError(t, err, "catalog", "is missing")
	unchanged()
}
