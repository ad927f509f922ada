package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"tabletd/internal/backup"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/cli"
	"tabletd/internal/datadir"
	"tabletd/internal/logrecord"
	"tabletd/internal/replica"
	"tabletd/internal/sstable"
	"tabletd/internal/stress"
	"tabletd/internal/transfer"
	"tabletd/internal/wal"
)

// formats has the version of each stored format that this build writes. It reads no higher one.
var formats = map[string]int{
	"backup":       backup.FormatVersion,
	"catalog":      catalog.FormatVersion,
	"catalogStore": embedded.FormatVersion,
	"export":       transfer.FormatVersion,
	"file":         sstable.FormatVersion,
	"log":          wal.FormatVersion,
	"logRecord":    logrecord.FormatVersion,
	"replica":      replica.FormatVersion,
	"stressState":  stress.LedgerFormat,
	"volume":       datadir.MarkerFormat,
}

type versionCommand struct {
	JSON bool `name:"json" help:"Print one JSON object."`
}

type versionView struct {
	Version  string         `json:"version"`
	Go       string         `json:"go"`
	Platform string         `json:"platform"`
	Formats  map[string]int `json:"formats"`
}

func (c *versionCommand) Run(out io.Writer) error {
	v := versionView{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Formats: formats}
	if build, ok := debug.ReadBuildInfo(); ok {
		v.Version = cmp.Or(build.Main.Version, v.Version)
	}
	if c.JSON {
		return cli.WriteJSON(out, v)
	}
	listed := viewEach(slices.Sorted(maps.Keys(formats)), func(name string) string { return fmt.Sprint(name, " ", formats[name]) })
	_, err := fmt.Fprintf(out, "tabletd %s, %s, %s\nFormats: %s\n", v.Version, v.Go, v.Platform, strings.Join(listed, ", "))
	return err
}
