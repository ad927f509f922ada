//go:build browser

package browser

import (
	"bytes"
	"flag"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"
)

var picture = flag.String("picture", "", "take the README's picture, into this `file`")

// TestPicture breaks a table of a busy server, which is short of memory.
func TestPicture(t *testing.T) {
	if *picture == "" {
		t.Skip("make screenshot runs this")
	}
	s := startServer(t, "--set", "tserver.memory.maps.max=32M", "--set", "tserver.wal.max.size=8M")
	s.sh(`tabletd create users
		tabletd put users ana info city Lisbon
		for table in events orders; do
			tabletd stress ingest --table $table --state $table.json --cells 100000 --seed 1
			tabletd split $table "$@"
		done`, evenSplits(48)...)
	b := s.openPage()
	for round := range 24 {
		if round == 12 {
			s.sh(`tabletd config set --table events --force table.class.loader.context=missing`)
		}
		s.sh(`for table in events orders; do tabletd stress ingest --state $table.json --cells 15000; done`)
		b.await(`$("header time").innerText != "` + b.text("header time") + `"`)
	}
	b.awaitText(".problem h2", "Minor compactions fail in events")
	b.checkLayouts("busy")

	run(b, chromedp.EmulateViewport(1200, eval[int64](b, `Math.ceil($("#log").getBoundingClientRect().bottom) + 5`)))
	shot, err := png.Decode(bytes.NewReader(run(b, chromedp.CaptureScreenshot())))
	must(t, err)
	var small bytes.Buffer
	must(t, (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&small, in256Colours(shot)))
	must(t, os.WriteFile(*picture, small.Bytes(), 0o644))
}

// in256Colours keeps the commonest, which halves the file.
func in256Colours(full image.Image) image.Image {
	pixels, bounds := map[color.Color]int{}, full.Bounds()
	for y := range bounds.Dy() {
		for x := range bounds.Dx() {
			pixels[full.At(x, y)]++
		}
	}
	colours := slices.SortedFunc(maps.Keys(pixels), func(a, b color.Color) int { return pixels[b] - pixels[a] })
	small := image.NewPaletted(bounds, colours[:min(len(colours), 256)])
	draw.Draw(small, bounds, full, image.Point{}, draw.Src)
	return small
}
