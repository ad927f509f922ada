package rfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tabletd/cell"
)

func TestWhatIsWrittenIsRead(t *testing.T) {
	t.Parallel()
	for _, codec := range WriteCodecs() {
		t.Run(codec, func(t *testing.T) {
			random := newRandom(t)
			for range 12 {
				c := randomContent(random, someGroups[:random.IntN(len(someGroups)+1)], random.IntN(1<<random.IntN(9)))
				c.check(t, random, c.write(t, WriterOptions{Codec: codec, BlockBytes: 1 << random.IntN(12), IndexBytes: 1 << random.IntN(10)}))
			}
			c := randomContent(random, someGroups, 20).withLargeValue(random, trustedBytes+random.IntN(trustedBytes/4))
			wantEntries(t, readAll(t, open(t, c.write(t, WriterOptions{Codec: codec})).Reader(cell.Extent{})), c.entries)
		})
	}
}

func TestLongKeysAndValuesThatCompressToNothingAreRead(t *testing.T) {
	t.Parallel()
	var c content
	for i := range 5 {
		c.entries = append(c.entries, cell.Entry{Key: cell.Key{Row: make([]byte, 130_000+i), Family: make([]byte, 40_000)}})
	}
	c.entries[2].Value = make([]byte, 2*trustedBytes)
	for _, codec := range WriteCodecs() {
		wantEntries(t, readAll(t, open(t, c.write(t, WriterOptions{Codec: codec})).Reader(cell.Extent{})), c.entries)
	}
}

func TestIdenticalKeysKeepTheirOrderAcrossBlocksAndNodes(t *testing.T) {
	var c content
	for i := range 192 {
		c.entries = append(c.entries, cell.Entry{Key: cell.Key{Row: []byte{byte(i / 64)}}, Value: []byte{byte(i)}})
	}
	data := c.write(t, WriterOptions{Codec: "none", BlockBytes: 1, IndexBytes: 1})
	if levels := deepest(c.check(t, newRandom(t), data)); levels != 8 {
		t.Errorf("192 blocks in nodes of two have %d levels, want 8", levels)
	}
	wantEntries(t, readAll(t, open(t, data).Reader(cell.Extent{PrevEndRow: []byte{0}, EndRow: []byte{1}})), c.entries[64:128])
}

func TestADefaultGroupOfManyFamiliesIsCountedFromItsIndex(t *testing.T) {
	random := newRandom(t)
	c := randomContent(random, someGroups, 100).withManyFamilies()
	info := c.check(t, random, c.write(t, WriterOptions{Codec: "snappy", BlockBytes: 200, IndexBytes: 100}))
	if families := info.Groups[len(someGroups)].Families; families != nil {
		t.Errorf("%d families were recorded", len(families))
	}
}

func TestAFileServesReadersAtOnce(t *testing.T) {
	c := randomContent(newRandom(t), someGroups, 300)
	for _, codec := range WriteCodecs() {
		f := open(t, c.write(t, WriterOptions{Codec: codec, BlockBytes: 300, IndexBytes: 100}))
		var readers sync.WaitGroup
		var got [3][]cell.Entry
		var errs [3]error
		for i := range got {
			readers.Go(func() { got[i], errs[i] = collect(f.Reader(cell.Extent{})) })
		}
		readers.Wait()
		for i := range got {
			must(t, errs[i])
			wantEntries(t, got[i], c.entries)
		}
	}
}

func TestFewRowsNeedFewBytes(t *testing.T) {
	c := randomContent(newRandom(t), someGroups, 5000)
	f := open(t, c.write(t, WriterOptions{Codec: "none", BlockBytes: 200, IndexBytes: 200}))
	row := c.entries[len(c.entries)/2].Key.Row
	some, all := f.Reader(cell.Extent{PrevEndRow: row, EndRow: cell.Successor(row)}), f.Reader(cell.Extent{})
	readAll(t, some)
	readAll(t, all)
	if size := f.Info().Bytes; some.BytesRead() > size/10 || all.BytesRead() < size*9/10 || all.BytesRead() > size {
		t.Errorf("of %d bytes, no rows took %d and all took %d", size, some.BytesRead(), all.BytesRead())
	}
	if held := all.loader.heldBytes; held <= 0 || held > f.Info().Bytes/10 {
		t.Errorf("the reader ends with %d bytes held", held)
	}
}

func TestCellsAreReadAndWrittenWithoutAllocation(t *testing.T) {
	const n = 20_000
	c := randomContent(newRandom(t), someGroups, n)
	o := WriterOptions{Codec: "none", BlockBytes: 1000}
	var data []byte
	writing := testing.AllocsPerRun(1, func() { data = c.write(t, o) })
	reading := testing.AllocsPerRun(1, func() {
		for r := open(t, data).Reader(cell.Extent{}); r.Next() != nil; {
		}
	})
	if writing > n/50 || reading > n/50 {
		t.Errorf("%d cells took %v allocations to write, and %v to read", n, writing, reading)
	}
}

func TestAWriterRefusesWhatCouldNotBeRead(t *testing.T) {
	add := func(w *Writer, row, family string) error {
		return w.Add(&cell.Entry{Key: cell.Key{Row: []byte(row), Family: []byte(family)}})
	}
	huge, err := syscall.Mmap(-1, 0, maxBlockBytes, syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE) // takes no memory
	must(t, err)
	defer func() { must(t, syscall.Munmap(huge)) }()
	for _, c := range []struct {
		want  string
		calls func(*Writer) []error
	}{
		{"out of order", func(w *Writer) []error { return []error{add(w, "b", ""), add(w, "a", "")} }},
		{"its family is not in", func(w *Writer) []error { return []error{w.StartGroup("g", fields("f")), add(w, "a", "other")} }},
		{"its family is not in", func(w *Writer) []error {
			return []error{w.StartGroup("g", fields("f")), w.StartDefaultGroup(), add(w, "a", "f")}
		}},
		{"of an earlier one", func(w *Writer) []error {
			return []error{w.StartGroup("g", fields("f", "f")), w.StartGroup("h", fields("f"))}
		}},
		{"cannot follow the default", func(w *Writer) []error { return []error{add(w, "a", ""), w.StartGroup("g", nil)} }},
		{"must be text", func(w *Writer) []error { return []error{w.StartGroup("\xff", nil)} }},
		{"less than 64 KiB", func(w *Writer) []error { return []error{w.StartGroup(strings.Repeat("\x00", 1<<15), nil)} }},
		{"1024 locality groups", func(w *Writer) (errs []error) {
			for i := range maxGroups {
				errs = append(errs, w.StartGroup(fmt.Sprint(i), nil))
			}
			return errs
		}},
		{"64 MiB for a key", func(w *Writer) []error { return []error{w.Add(&cell.Entry{Key: cell.Key{Row: huge[:maxKeyBytes+1]}})} }},
		{"512 MiB for both", func(w *Writer) []error { return []error{w.Add(&cell.Entry{Value: huge})} }},
		{"is finished", func(w *Writer) []error {
			_, err := w.Finish()
			return []error{err, add(w, "a", "")}
		}},
	} {
		w, err := NewWriter(io.Discard, WriterOptions{Codec: "none"})
		must(t, err)
		errs := c.calls(w)
		must(t, errors.Join(errs[:len(errs)-1]...))
		last := errs[len(errs)-1]
		wantError(t, last, last, c.want)
		_, err = w.Finish()
		wantError(t, err, last, c.want)
	}
	for _, o := range []WriterOptions{{Codec: "bzip2"}, {Codec: "gzip"}, {BlockBytes: -1}, {IndexBytes: maxTargetBytes + 1}} {
		if _, err := NewWriter(io.Discard, o); err == nil {
			t.Errorf("%+v was accepted", o)
		}
	}
}

var errDisk = errors.New("the disk failed")

type fullDisk struct{ room int }

func (d *fullDisk) Write(b []byte) (int, error) {
	if d.room -= len(b); d.room < 0 {
		return 0, errDisk
	}
	return len(b), nil
}

func TestAFailedWriteFailsTheFile(t *testing.T) {
	c := content{entries: []cell.Entry{{Value: bytes.Repeat([]byte("v"), 300_000)}, {}}}
	for _, room := range []int{0, 100_000, len(c.write(t, WriterOptions{Codec: "none"})) - 1} {
		w, err := NewWriter(&fullDisk{room}, WriterOptions{Codec: "none"})
		must(t, err)
		for i := range c.entries {
			_ = w.Add(&c.entries[i]) // Finish must tell a caller that did not look
		}
		_, err = w.Finish()
		wantError(t, err, errDisk, "")
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}
