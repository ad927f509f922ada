package rfile

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"path/filepath"
	"slices"
	"testing"

	"tabletd/cell"
)

var everyBit = flag.Bool("every-bit", false, "flip each bit of the golden files, and not a sample")

func readWhole(data []byte, rows cell.Extent) ([]cell.Entry, error) {
	f, err := Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	return collect(f.Reader(rows))
}

// readDamaged checks what must hold of any bytes at all.
func readDamaged(t *testing.T, data []byte, rows cell.Extent) (entries []cell.Entry, accepted bool) {
	t.Helper()
	entries, err := readWhole(data, rows)
	if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrNotRFile) {
		t.Fatalf("an error of no known kind: %v", err)
	}
	for i := range entries {
		if !rows.Contains(entries[i].Key.Row) || i > 0 && entries[i].Key.Compare(&entries[i-1].Key) < 0 {
			t.Fatalf("entry %d is out of order, or of another row: %v", i, &entries[i].Key)
		}
	}
	return entries, err == nil
}

// flipBits flips every stride-th bit in turn. With checksums the cells must be
// right or refused. Without, they may be wrong, but none may be lost.
func flipBits(t *testing.T, data []byte, checksummed bool, first, stride int) {
	want := readAll(t, open(t, data).Reader(cell.Extent{}))
	var refused, harmless, wrong int
	for bit := first; bit < 8*len(data); bit += stride {
		data[bit/8] ^= 1 << (bit % 8)
		got, accepted := readDamaged(t, data, cell.Extent{})
		data[bit/8] ^= 1 << (bit % 8)
		switch {
		case !accepted:
			refused++
		case slices.EqualFunc(got, want, sameEntry):
			harmless++
		case checksummed || len(got) != len(want):
			t.Fatalf("with bit %d flipped, %d wrong entries pass for the %d right ones", bit, len(got), len(want))
		default:
			wrong++
		}
	}
	t.Logf("%d flips were refused, %d were harmless, and %d gave wrong cells", refused, harmless, wrong)
}

func TestFlippedBitsAreRefusedOrLoseNoCell(t *testing.T) {
	t.Parallel()
	flip := func(path string, checksummed bool, stride int) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			if *everyBit {
				stride = 1
			}
			flipBits(t, readFile(t, path), checksummed, newRandom(t).IntN(stride), stride)
		})
	}
	for _, c := range codecs {
		if c.name == "bzip2" { // which clears 4 MB for each block
			flip(theirGolden(c.name), c.checksummed, 2001)
		} else {
			flip(theirGolden(c.name), c.checksummed, 61)
		}
	}
	flip(ourGolden("none"), false, 7)
	flip(ourGolden("zstd"), true, 61)
}

func TestFlippedBitsInRealFilesAreRefused(t *testing.T) {
	t.Parallel()
	eachRealFile(t, func(t *testing.T, _ string, data []byte) {
		info := open(t, data).Info()
		flips := int(max(2, min(30, 12_000/info.Entries)))
		flipBits(t, data, info.Checksummed, 8*len(magic), 8*len(data)/flips|1)
	})
}

func TestAFileCutAnywhereIsRefused(t *testing.T) {
	for _, path := range []string{ourGolden("none"), theirGolden("none")} {
		data := readFile(t, path)
		for n := range data {
			kind, text := ErrCorrupt, "was it copied whole?"
			if n < len(magic) {
				kind, text = ErrNotRFile, "it has only"
			}
			_, err := readWhole(data[:n], cell.Extent{})
			wantError(t, err, kind, text)
			if _, accepted := readDamaged(t, slices.Delete(slices.Clone(data), n, n+1), cell.Extent{}); accepted {
				t.Errorf("%s is accepted without byte %d", path, n)
			}
		}
	}
}

// failingSource fails the reads that touch an offset, in the way of err.
type failingSource struct {
	io.ReaderAt
	offset int64
	err    error
}

func (s *failingSource) ReadAt(b []byte, offset int64) (int, error) {
	if offset <= s.offset && s.offset < offset+int64(len(b)) {
		return int(s.offset - offset), s.err
	}
	return s.ReaderAt.ReadAt(b, offset)
}

func TestAFailedReadIsNeverTheEnd(t *testing.T) {
	data := readFile(t, ourGolden("none"))
	for offset := int64(0); offset < int64(len(data)); offset += 7 {
		for cause, want := range map[error]error{errDisk: errDisk, io.EOF: ErrCorrupt} {
			f, err := Open(&failingSource{bytes.NewReader(data), offset, cause}, int64(len(data)))
			if err == nil {
				r := f.Reader(cell.Extent{})
				if _, err = collect(r); r.Next() != nil {
					t.Fatal("the reader went on after its error")
				}
			}
			wantError(t, err, want, "offset")
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range codecs {
		f.Add(readFile(f, theirGolden(c.name)), []byte("row1"))
	}
	f.Add(readFile(f, ourGolden("none")), []byte{})
	f.Fuzz(func(t *testing.T, data, row []byte) {
		all, accepted := readDamaged(t, data, cell.Extent{})
		for _, rows := range []cell.Extent{{PrevEndRow: row}, {EndRow: row}} {
			if some, ok := readDamaged(t, data, rows); accepted {
				if !ok {
					t.Fatalf("the file is accepted, but not its rows %v", rows)
				}
				wantEntries(t, some, keep(all, func(k *cell.Key) bool { return rows.Contains(k.Row) }))
			}
		}
	})
}

// FuzzDecode reaches the codecs, which FuzzRead seldom gets past the container to.
func FuzzDecode(f *testing.F) {
	for i, c := range codecs {
		data := readFile(f, theirGolden(c.name))
		r := open(f, data).container.meta[groupIndexName]
		f.Add(uint8(i), data[r.offset:][:r.storedBytes], uint16(r.rawBytes))
	}
	f.Fuzz(func(t *testing.T, codec uint8, stored []byte, size uint16) {
		if raw, err := codecs[int(codec)%len(codecs)].decode(nil, stored, int(size)); err == nil && len(raw) != int(size) {
			t.Fatalf("got %d bytes, want %d", len(raw), size)
		}
	})
}
