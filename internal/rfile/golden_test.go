package rfile

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"testing"

	"tabletd/cell"
)

var rewrite = flag.Bool("rewrite", false, "rewrite testdata/v8-*.rf")

// goldenContent is what the files in testdata hold, so it never changes.
func goldenContent() content {
	c := content{groups: []namedGroup{{"pair", fields("name", "unused")}, {"empty", fields("absent")}}}
	for i := range 20 {
		c.entries = append(c.entries, cell.Entry{
			Key: cell.Key{
				Row: fmt.Appendf(nil, "row%d", i/6), Family: fields("name", "size\x00", "")[i%3], Qualifier: fields("q", "qq1", "qq2", "")[i%4],
				Visibility: fields("", "a&b", "a&c")[i/2%3], Timestamp: int64(1000 - i*i*i), Deleted: i%7 == 3,
			},
			Value: bytes.Repeat(fmt.Appendf(nil, "v%d", i), i%5),
		})
	}
	c.entries = append(c.entries, cell.Entry{Key: c.entries[4].Key, Value: []byte("same key")})
	sortEntries(c.entries)
	return c
}

func goldenOptions(codec string) WriterOptions {
	return WriterOptions{Codec: codec, BlockBytes: 50, IndexBytes: 30}
}

func ourGolden(codec string) string   { return "testdata/v8-" + codec + ".rf" }
func theirGolden(codec string) string { return "testdata/accumulo-2.1.4-" + codec + ".rf" }

func TestGoldenFilesAreRead(t *testing.T) {
	for _, c := range codecs {
		paths := []string{theirGolden(c.name)}
		if c.newCompressor != nil {
			paths = append(paths, ourGolden(c.name))
			if *rewrite {
				must(t, os.WriteFile(ourGolden(c.name), goldenContent().write(t, goldenOptions(c.name)), 0o644))
			}
		}
		for _, path := range paths {
			t.Run(path, func(t *testing.T) {
				info := goldenContent().check(t, newRandom(t), readFile(t, path))
				if info.Version != 8 || info.Codec != c.name || deepest(info) < 3 {
					t.Errorf("got %+v", info)
				}
			})
		}
	}
}

// The other codecs' bytes are their libraries' business.
func TestTheUncompressedGoldenFileIsWritten(t *testing.T) {
	if got := goldenContent().write(t, goldenOptions("none")); !bytes.Equal(got, readFile(t, ourGolden("none"))) {
		t.Errorf("the writer's bytes have changed:\n%x", got)
	}
}
