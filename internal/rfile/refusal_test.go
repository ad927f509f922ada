package rfile

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"tabletd/cell"
)

func TestWhatCannotBeReadIsRefusedByName(t *testing.T) {
	ours, theirs := readFile(t, ourGolden("none")), readFile(t, theirGolden("none"))
	replace := func(data []byte, old, with string) []byte {
		return bytes.ReplaceAll(data, []byte(old), []byte(with))
	}
	const version1, version8 = "\x00\x01\x00\x00" + magic, " ctt\x00\x00\x00\x08"
	for _, c := range []struct {
		data []byte
		kind error
		text string
	}{
		{readFile(t, "testdata/accumulo-2.1.4-encrypted.rf"), ErrUnsupported, `encrypted, by "org.apache.accumulo.core.spi.crypto.AESCryptoService"`},
		{replace(theirs, notEncrypted, "\x00\x05other"), ErrUnsupported, "it is encrypted"},
		{replace(ours, version1, "\x00\x02\x00\x00"+magic), ErrUnsupported, "encrypted, by Accumulo 1"},
		{replace(ours, version1, "\x00\x04\x00\x00"+magic), ErrUnsupported, "container version 4.0"},
		{replace(ours, version8, " ctt\x00\x00\x00\x09"), ErrUnsupported, "unknown version 9"},
		{replace(ours, version8, " ctt\x00\x00\x00\x05"), ErrUnsupported, "unknown version 5"},
		{replace(ours, "\x04none", "\x04lzma"), ErrUnsupported, `unknown codec "lzma"`},
		{replace(ours, "\x04none\x00", "\x04\x1b[2J\x00"), ErrUnsupported, `unknown codec "\x1b[2J"`},
		{replace(ours, groupIndexName, "TFile.index"), ErrCorrupt, "no block named RFile.index"},
		{[]byte(strings.Repeat("row,family,value\n", 10)), ErrNotRFile, ""},
	} {
		_, err := readWhole(c.data, cell.Extent{})
		wantError(t, err, c.kind, c.text)
	}
}

// Each fault leaves the blocks decodable, so only a comparison can find it.
func TestAFileThatContradictsItselfIsRefused(t *testing.T) {
	secret := func(row string) *cell.Entry {
		return &cell.Entry{Key: cell.Key{Row: []byte("secret" + row), Family: []byte("secret")}, Value: []byte("secret")}
	}
	// The writer is changed while it holds rows 10 and 11, with five blocks behind it.
	for _, c := range []struct {
		text   string
		tamper func(*Writer, *groupWriter)
	}{
		{"a family has 12 entries, and the index says 13", func(_ *Writer, g *groupWriter) { g.families[0].Entries++ }},
		{"a family that is not of its group", func(_ *Writer, g *groupWriter) { g.families[0].Name[0]++ }},
		{"another first key", func(_ *Writer, g *groupWriter) { g.first.Timestamp++ }},
		{"another first key", func(w *Writer, _ *groupWriter) { w.block[bytes.Index(w.block, []byte("10"))] = '0' }},
		{"another last key", func(_ *Writer, g *groupWriter) { g.last.Timestamp-- }},
		{"another last key", func(_ *Writer, g *groupWriter) { g.last.Timestamp++ }},
		{"keys out of order", func(w *Writer, _ *groupWriter) { w.block[bytes.Index(w.block, []byte("10"))+1] = '2' }},
		{"another number of entries", func(w *Writer, _ *groupWriter) { w.blockEntries++ }},
		{"another number of entries", func(w *Writer, _ *groupWriter) { w.blockEntries-- }},
		{"runs past its end", func(w *Writer, _ *groupWriter) { w.block = w.block[:len(w.block)-1] }},
		{"a malformed key", func(w *Writer, _ *groupWriter) { w.block[0] |= familyBit }},
		{"the 7 blocks that it claims", func(_ *Writer, g *groupWriter) { g.blocks++ }},
		{"does not fit its place", func(_ *Writer, g *groupWriter) { g.levels[0].blocksBefore-- }},
		{"index node at offset", func(_ *Writer, g *groupWriter) { g.levels[0].positions[3]++ }},
		{"RFile.index is malformed", func(w *Writer, _ *groupWriter) { w.groups-- }},
	} {
		var out bytes.Buffer
		w, err := NewWriter(&out, WriterOptions{BlockBytes: 30, IndexBytes: 1})
		must(t, err)
		for _, row := range strings.Fields("00 01 02 03 04 05 06 07 08 09 10 11") {
			must(t, w.Add(secret(row)))
		}
		c.tamper(w, w.group)
		_, err = w.Finish()
		must(t, err)
		_, err = readWhole(out.Bytes(), cell.Extent{})
		if wantError(t, err, ErrCorrupt, c.text); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the error shows a cell: %v", err)
		}
	}
}

// An index that gave one block many times could make a small file endless.
func TestBlocksMayNotRepeat(t *testing.T) {
	c := content{entries: make([]cell.Entry, 2)}
	f := open(t, c.write(t, WriterOptions{Codec: "none", BlockBytes: 1}))
	root := &f.roots[0]
	root.starts[1] = root.starts[0]
	_, err := collect(f.Reader(cell.Extent{}))
	wantError(t, err, ErrCorrupt, "no room for it")
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAWrongSizeCostsLittleMemory(t *testing.T) {
	const bombBytes, allowedBytes = 16 << 20, 8 << 20
	refuses := func(c *codec, stored []byte, size int) {
		t.Helper()
		var err error
		if n := allocatedBy(func() { _, err = c.decode(nil, stored, size) }); err == nil || n > allowedBytes {
			t.Errorf("%s: %d stored bytes that claim to be %d took %d, and gave %v", c.name, len(stored), size, n, err)
		}
	}
	zeros := make([]byte, bombBytes)
	for _, c := range codecs {
		data := readFile(t, theirGolden(c.name))
		r := open(t, data).container.meta[groupIndexName]
		small := data[r.offset:][:r.storedBytes]
		refuses(&c, small, maxBlockBytes)
		refuses(&c, small, int(r.rawBytes)-1)
		// Where there are frames, the first makes the same claim.
		refuses(&c, slices.Concat(binary.BigEndian.AppendUint32(nil, maxBlockBytes), small[4:]), maxBlockBytes)
		if c.newCompressor != nil {
			bomb, err := c.newCompressor()(nil, zeros)
			must(t, err)
			refuses(&c, bomb, 1000)
		}
	}

	// As Hadoop writes it, zstd gives no size, and asks for a window.
	var bomb bytes.Buffer
	stream, err := zstd.NewWriter(&bomb, zstd.WithWindowSize(bombBytes), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	must(t, err)
	_, err = stream.Write(zeros)
	must(t, err)
	must(t, stream.Close())
	c, err := findCodec("zstd")
	must(t, err)
	refuses(c, bomb.Bytes(), 1000)
}

func TestSizesPastTheLimitsAreRefusedUnread(t *testing.T) {
	l := &loader{container: open(t, readFile(t, ourGolden("gz"))).container}
	at := int64(len(magic))
	_, err := l.swap(nil, region{at, 10, maxBlockBytes + 1})
	wantError(t, err, ErrUnsupported, "the limit is 512 MiB")
	_, err = l.swap(nil, region{at, 1 << 62, 10})
	wantError(t, err, ErrCorrupt, "no block of")
	l.heldBytes = maxHeldBytes - 5
	_, err = l.swap(nil, region{at, 10, 10})
	wantError(t, err, ErrUnsupported, "more than 1024 MiB at once")
	if n := l.readBytes.Load(); n != 0 {
		t.Errorf("%d bytes were read", n)
	}
}

// An import reads each group with a reader of its own, and so with a limit of its own.
func TestSurveyRefusesGroupsThatAreTooLargeTogether(t *testing.T) {
	c := content{entries: make([]cell.Entry, 1)}
	f := open(t, c.write(t, WriterOptions{}))
	root := f.roots[0]
	block := root.entry(0).region
	block.rawBytes = maxBlockBytes
	root.flat, root.listed = true, []region{block}
	survey := func(groups int) (int64, error) {
		f.roots, f.info.Groups = slices.Repeat([]node{root}, groups), slices.Repeat(f.info.Groups[:1], groups)
		return f.Survey(func([]byte, int64) {})
	}
	if held, err := survey(2); err != nil || held != 2*(maxBlockBytes+int64(len(root.table))) {
		t.Errorf("two groups hold %d bytes: %v", held, err)
	}
	_, err := survey(3)
	wantError(t, err, ErrUnsupported, "more than 1024 MiB at once")
}
