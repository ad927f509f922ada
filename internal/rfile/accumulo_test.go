//go:build java

package rfile

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
)

var saveTheirs = flag.String("save", "", "a directory in which to keep Accumulo's files, as testdata does some")

// exchange is one content, written by both sides and read by the other.
type exchange struct {
	name string
	content
	options WriterOptions
	// properties are for Accumulo's writer, beside those that follow from options.
	properties map[string]string
	// shows says whether a file has the feature that the exchange is for.
	shows func(Info) bool
	// refusal is what reading Accumulo's file must fail with, if anything.
	refusal string
}

// TestExchangeWithAccumulo is run by itest/java/rfiles/run.sh.
func TestExchangeWithAccumulo(t *testing.T) {
	t.Run("1.10.4", func(t *testing.T) {
		t.Parallel()
		random := newRandom(t)
		runExchanges(t, random, "ACCUMULO1_CLASSPATH", 1, commonExchanges(random, "none", "gz", "snappy", "lzo"))
	})
	t.Run("2.1.4", func(t *testing.T) {
		t.Parallel()
		random := newRandom(t)
		key := filepath.Join(t.TempDir(), "key")
		must(t, os.WriteFile(key, []byte("sixteen byte key"), 0o600))
		runExchanges(t, random, "ACCUMULO2_CLASSPATH", 3, append(
			commonExchanges(random, "none", "gz", "snappy", "zstd", "lz4", "bzip2", "lzo"),
			exchange{name: "summaries", content: randomContent(random, someGroups, 200), properties: map[string]string{
				"table.summarizer.f": "org.apache.accumulo.core.client.summary.summarizers.FamilySummarizer",
			}, shows: func(i Info) bool { return slices.Contains(i.MetaBlocks, "accumulo.summaries.index") }},
			exchange{name: "encrypted", content: randomContent(random, nil, 20), properties: map[string]string{
				"instance.crypto.opts.factory":  "org.apache.accumulo.core.spi.crypto.GenericCryptoServiceFactory",
				"general.custom.crypto.service": "org.apache.accumulo.core.spi.crypto.AESCryptoService",
				"general.custom.crypto.key.uri": key,
			}, refusal: `encrypted, by "org.apache.accumulo.core.spi.crypto.AESCryptoService"`},
		))
	})
}

func commonExchanges(random *rand.Rand, codecs ...string) (all []exchange) {
	for _, codec := range codecs {
		all = append(all,
			exchange{
				name: codec + "-deep", content: randomContent(random, someGroups, 600),
				options: WriterOptions{Codec: codec, BlockBytes: 400, IndexBytes: 100},
				shows:   func(i Info) bool { return i.Codec == codec && deepest(i) >= 3 },
			},
			exchange{
				name: codec, content: goldenContent(), options: goldenOptions(codec),
				shows: func(i Info) bool { return i.Codec == codec },
			},
			// The value is above Hadoop's buffers, which gives frames of several chunks.
			exchange{
				name: codec + "-large", content: randomContent(random, nil, 5000).withLargeValue(random, 1<<20+12345),
				options: WriterOptions{Codec: codec}, shows: func(i Info) bool { return i.Codec == codec },
			})
	}
	return append(all,
		exchange{name: "empty", shows: func(i Info) bool { return i.Entries == 0 }},
		exchange{
			name: "families", content: randomContent(random, someGroups, 200).withManyFamilies(),
			options: WriterOptions{BlockBytes: 400, IndexBytes: 200},
			shows:   func(i Info) bool { return i.Groups[len(someGroups)].Families == nil },
		},
		exchange{
			name: "samples", content: randomContent(random, someGroups, 600), options: WriterOptions{BlockBytes: 400, IndexBytes: 100},
			properties: map[string]string{
				"table.sampler":            "org.apache.accumulo.core.client.sample.RowSampler",
				"table.sampler.opt.hasher": "murmur3_32", "table.sampler.opt.modulus": "3",
			}, shows: func(i Info) bool { return i.Sampled },
		},
		exchange{
			name: "bloom", content: randomContent(random, nil, 200),
			properties: map[string]string{"table.bloom.enabled": "true", "table.bloom.size": "1000"},
			shows:      func(i Info) bool { return slices.Contains(i.MetaBlocks, "acu_bloom") },
		})
}

func runExchanges(t *testing.T, random *rand.Rand, classPathVariable string, containerVersion int, exchanges []exchange) {
	classPath := os.Getenv(classPathVariable)
	if classPath == "" {
		t.Fatalf("%s is not set: use itest/java/rfiles/run.sh", classPathVariable)
	}
	work := t.TempDir()
	args := []string{
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath, "-Djava.io.tmpdir=" + work,
		"-Djava.library.path=" + os.Getenv("LIBHADOOP_DIR"),
		"-Dio.compression.codec.lzo.class=Lzo", "Exchange",
	}
	ours := 0
	for i := range exchanges {
		e := &exchanges[i]
		// Accumulo's writer takes the least of all keys to be out of order.
		e.entries = keep(e.entries, func(k *cell.Key) bool { return k.Compare(cell.RowStart(nil)) > 0 })
		dir := filepath.Join(work, e.name)
		must(t, os.Mkdir(dir, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, "case"), e.encode(random), 0o600))
		if e.properties == nil && (e.options.Codec == "" || slices.Contains(WriteCodecs(), e.options.Codec)) {
			data := e.write(t, e.options)
			if info := open(t, data).Info(); !e.shows(info) {
				t.Errorf("our file does not show %s: %+v", e.name, info)
			}
			must(t, os.WriteFile(filepath.Join(dir, "ours.rf"), data, 0o600))
			ours++
		}
		args = append(args, dir)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	if out, err := exec.CommandContext(ctx, "java", args...).CombinedOutput(); err != nil || bytes.Count(out, []byte("verified ")) != ours {
		t.Fatalf("Accumulo did not verify our %d files: %v\n%s", ours, err, out)
	}
	t.Logf("Accumulo read %d of our files, and wrote %d", ours, len(exchanges))

	for _, e := range exchanges {
		data := readFile(t, filepath.Join(work, e.name, "theirs.rf"))
		if *saveTheirs != "" {
			must(t, os.WriteFile(filepath.Join(*saveTheirs, "accumulo-"+filepath.Base(t.Name())+"-"+e.name+".rf"), data, 0o600))
		}
		t.Run(e.name, func(t *testing.T) {
			if e.refusal != "" {
				if _, err := Open(bytes.NewReader(data), int64(len(data))); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), e.refusal) {
					t.Errorf("got %v, want %s", err, e.refusal)
				}
			} else if info := e.check(t, random, data); !e.shows(info) || info.ContainerVersion != containerVersion {
				t.Errorf("Accumulo's file is not of the kind meant: %+v", info)
			}
		})
	}
}

// encode gives what Exchange.java reads.
func (e *exchange) encode(random *rand.Rand) []byte {
	properties := map[string]string{}
	if e.options.Codec != "" {
		properties["table.file.compress.type"] = e.options.Codec
	}
	if e.options.BlockBytes > 0 {
		properties["table.file.compress.blocksize"] = strconv.Itoa(e.options.BlockBytes)
		properties["table.file.compress.blocksize.index"] = strconv.Itoa(e.options.IndexBytes)
	}
	maps.Copy(properties, e.properties)

	var out encoder
	counted := func(all ...[]byte) {
		for _, b := range all {
			out.int32(len(b))
			out.bytes(b)
		}
	}
	out.int64(random.Int64())
	out.int32(len(properties))
	for name, value := range properties {
		counted([]byte(name), []byte(value))
	}
	out.int32(len(e.groups))
	for _, g := range e.groups {
		counted([]byte(g.name))
		out.int32(len(g.families))
		counted(g.families...)
	}
	out.int32(len(e.entries))
	for _, entry := range e.entries {
		k := &entry.Key
		counted(k.Row, k.Family, k.Qualifier, k.Visibility)
		out.int64(k.Timestamp)
		out.bool(k.Deleted)
		counted(entry.Value)
	}
	return out
}
