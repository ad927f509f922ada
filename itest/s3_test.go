package itest

import (
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/internal/volumetest"
	"tabletd/server"
)

func TestAnEmbeddedServerOnS3FencesItsOldLog(t *testing.T) {
	t.Parallel()
	const uri = "s3://bucket/p"
	disk, site := faultfs.NewMem(), volumetest.NewStore(t).Properties()
	site["instance.volumes"], site["tserver.wal.volume"] = uri, uri
	old := start(t, server.Options{FS: disk, Properties: site})
	old.create("t")
	want := old.fill("t", 0, 10)
	old.flush("t")
	want = append(want, old.fill("t", 10, 20)...)

	// The old server stands for a request that it sent before it was killed.
	n := start(t, server.Options{FS: disk.Clone(), Properties: site})
	wantError(t, old.Write(t.Context(), "t", []cell.Mutation{put("late", "")}), "fenced")
	n.wantCells("t", want)
	if slices.ContainsFunc(pathsUnder(t, n.options.FS, "/data"), func(path string) bool { return strings.HasSuffix(path, ".tsf") || strings.Contains(path, "/wal/") }) {
		t.Error("the data directory has a file or a log")
	}
	n.awaitMetric(1, "tabletd_volume_up", "volume="+uri)
}
