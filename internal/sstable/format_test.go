package sstable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/storage"
	"github.com/syndtr/goleveldb/leveldb/table"
	"github.com/syndtr/goleveldb/leveldb/util"

	"tabletd/cell"
)

var rewrite = flag.Bool("rewrite", false, "rewrite the golden files")

// sample returns a small file with all of the format's features, and its entries.
func sample(t testing.TB, uncompressed bool) (*stored, []pair) {
	deleted := pair{key: string(cell.AppendKey(nil, &cell.Key{Row: []byte("secret\x00"), Family: []byte("a"), Timestamp: 7, Deleted: true}))}
	named := []pair{put("", "a", ""), deleted, put("secret+", "a", "third"), put("secret+", "a", "second"), put("secret+", "a", "first")}
	rest := evenRows(12, "f")
	return write(t, WriterOptions{BlockBytes: 100, Uncompressed: uncompressed, Raw: true},
		group{"A", names(true, "a"), named}, group{"", names(false, "a"), rest}), slices.Concat(named, rest)
}

func TestGoldenFiles(t *testing.T) {
	for path, uncompressed := range map[string]bool{"testdata/v1-plain.golden": true, "testdata/v1-snappy.golden": false} {
		s, want := sample(t, uncompressed)
		if *rewrite {
			must(t, os.WriteFile(path, s.data, 0o644))
		}
		golden, err := os.ReadFile(path)
		must(t, err)
		// What snappy emits may change with its version; what it accepts may not.
		if uncompressed && !bytes.Equal(s.data, golden) {
			t.Errorf("the writer no longer produces %s", path)
		}
		f := (&stored{data: golden}).file()
		must(t, f.Verify(t.Context()))
		if got, err := scan(t.Context(), f, cell.Bounds{}); !slices.Equal(got, want) || err != nil {
			t.Errorf("%s: got %q, %v", path, got, err)
		}
		if info, err := f.Info(t.Context()); info != (Info{int64(len(golden)), 17, 1, true}) || err != nil {
			t.Errorf("%s: got %+v, %v", path, info, err)
		}
	}
}

func TestSectionsAreLevelDBTables(t *testing.T) {
	s, want := sample(t, false)
	want[3].key += "\x00\x00\x00\x00\x00\x00\x00\x01\xff"
	want[4].key += "\x00\x00\x00\x00\x00\x00\x00\x02\xff"
	var got []pair
	for _, section := range trailerOf(t, s).sections {
		data := s.data[section.start:section.end]
		r, err := table.NewReader(bytes.NewReader(data), int64(len(data)), storage.FileDesc{}, nil, nil, &opt.Options{Strict: opt.StrictAll})
		must(t, err)
		it := r.NewIterator(nil, nil)
		for it.Next() {
			got = append(got, pair{string(it.Key()), string(it.Value())})
			if value, err := r.Get(it.Key(), nil); err != nil || !bytes.Equal(value, it.Value()) {
				t.Errorf("Get %q: %q, %v", it.Key(), value, err)
			}
		}
		must(t, it.Error())
		it.Release()
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func wantCorrupt(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrCorrupt) || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), "f1.tdf") || strings.Contains(err.Error(), "secret") {
		t.Fatalf("got %v, want ErrCorrupt with the file's name and no key", err)
	}
}

// wantRightOrCorrupt allows reads to miss damage, but not to be misled by it.
func wantRightOrCorrupt(t *testing.T, f *File, all []pair) {
	t.Helper()
	for _, c := range []struct {
		bounds cell.Bounds
		want   []pair
	}{{cell.Bounds{}, all}, {rowBounds("secret+"), all[2:5]}, {rowBounds(rowName(22)), all[16:]}} {
		got, err := scan(t.Context(), f, c.bounds)
		if err != nil {
			wantCorrupt(t, err)
			c.want = c.want[:min(len(got), len(c.want))]
		}
		if !slices.Equal(got, c.want) {
			t.Fatalf("got %q, want %q", got, c.want)
		}
	}
}

func TestDamageAtEveryOffset(t *testing.T) {
	for _, uncompressed := range []bool{false, true} {
		s, all := sample(t, uncompressed)
		for offset := range s.data {
			for _, mask := range []byte{0x01, 0x80, 0xff} {
				s.data[offset] ^= mask
				wantCorrupt(t, s.file().Verify(t.Context()))
				wantRightOrCorrupt(t, s.file(), all)
				s.data[offset] ^= mask
			}
			cut := &stored{data: s.data[:offset]}
			for _, f := range []*File{cut.file(), NewCache(0, 0).File("f1.tdf", s.info.Bytes, cut.open)} {
				_, err := scan(t.Context(), f, cell.Bounds{})
				wantCorrupt(t, err)
			}
		}
	}
}

func TestShortAndFailedReads(t *testing.T) {
	s, all := sample(t, true)
	must(t, s.file().Verify(t.Context()))
	errDisk := errors.New("disk failed")
	for nth := range s.reads.Load() {
		for _, fault := range []error{nil, io.EOF, errDisk} {
			s.onRead = func(_ int64, n int) (int, error) {
				if s.reads.Load() == nth+1 {
					return n - 1, fault
				}
				return n, io.EOF // allowed with a full read
			}
			f := s.file()
			s.reads.Store(0)
			if err := f.Verify(t.Context()); !errors.Is(fault, errDisk) {
				wantCorrupt(t, err)
				s.reads.Store(0)
				wantRightOrCorrupt(t, f, all)
			} else if !errors.Is(err, errDisk) || errors.Is(err, ErrCorrupt) {
				t.Fatalf("read %d: got %v", nth, err)
			}
			s.onRead = nil
			if got, err := scan(t.Context(), f, cell.Bounds{}); !slices.Equal(got, all) || err != nil {
				t.Fatalf("after read %d failed once: got %q, %v", nth, got, err)
			}
		}
	}
}

func trailerStart(data []byte) int {
	return len(data) - footerLen - int(binary.LittleEndian.Uint64(data[len(data)-footerLen:]))
}

func TestNewerVersionIsRefusedByName(t *testing.T) {
	_, err := (&stored{data: appendFooter([]byte("whatever"), 2)}).file().Info(t.Context())
	if err == nil || errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), "file format version 2") {
		t.Errorf("got %v", err)
	}
}

func TestVerifyFindsAnUntrueTrailer(t *testing.T) {
	for name, lie := range map[string]func(*section, []byte){
		"entries":  func(s *section, _ []byte) { s.entries++ },
		"deletes":  func(s *section, _ []byte) { s.deletes-- },
		"first":    func(s *section, _ []byte) { s.first = s.last },
		"last":     func(s *section, _ []byte) { s.last = s.first },
		"families": func(s *section, _ []byte) { s.families = names(true, "b") },
		"filter": func(s *section, data []byte) {
			bits := data[s.end:][:s.filters[0].size]
			clear(bits)
			s.filters[0].checksum = checksum(bits)
		},
		"order": func(s *section, data []byte) {
			data[bytes.Index(data, []byte("third"))+len("third")+3+7] = 3 // the first repeat's number
			reseal(s, data)
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, all := sample(t, true)
			s := write(t, WriterOptions{Uncompressed: true}, group{pairs: all[:5]})
			contents := trailerOf(t, s)
			lie(&contents.sections[0], s.data)
			s.data = append(s.data[:trailerStart(s.data)], contents.encode()...)
			err := s.file().Verify(t.Context())
			if wantCorrupt(t, err); strings.Contains(err.Error(), "checksum") {
				t.Errorf("stopped early: %v", err)
			}
		})
	}
}

// reseal corrects the checksums of a section that has one data block.
func reseal(s *section, data []byte) {
	for _, block := range [][]byte{data[s.start:s.metaindex], data[s.index : s.end-tableFooterLen]} {
		binary.LittleEndian.PutUint32(block[len(block)-4:], util.NewCRC(block[:len(block)-4]).Value())
	}
}

// FuzzFile damages a file and then corrects its checksums, to reach the parsers
// behind them.
func FuzzFile(f *testing.F) {
	var originals []*stored
	for _, uncompressed := range []bool{false, true} {
		originals = append(originals, write(f, WriterOptions{Uncompressed: uncompressed},
			group{pairs: append(evenRows(18, "f"), put("z", "", "1"), put("z", "", "2"))}))
	}
	for offset := range uint16(len(originals[1].data) / 3) {
		f.Add(offset%2 == 0, 3*offset, []byte{byte(offset * 37)})
	}
	f.Fuzz(func(t *testing.T, compressed bool, offset uint16, patch []byte) {
		original := originals[1]
		if compressed {
			original = originals[0]
		}
		data, start := bytes.Clone(original.data[:len(original.data)-footerLen]), trailerStart(original.data)
		copy(data[int(offset)%len(data):], patch)
		reseal(&trailerOf(t, original).sections[0], data)
		file := (&stored{data: append(data[:start:start], appendFooter(data[start:], FormatVersion)...)}).file()

		verdict := file.Verify(t.Context())
		_, scanErr := scan(t.Context(), file, cell.Bounds{})
		_, lookupErr := scan(t.Context(), file, rowBounds(rowName(34)))
		_, _, estimateErr := file.Estimate(t.Context(), cell.Extent{EndRow: []byte(rowName(8))})
		if err := errors.Join(scanErr, lookupErr, estimateErr); err != nil || verdict != nil {
			wantCorrupt(t, verdict)
		}
	})
}

type failingWriter struct{ room int }

var errFull = errors.New("no room")

func (w *failingWriter) Write(p []byte) (int, error) {
	if w.room -= len(p); w.room < 0 {
		return 0, errFull
	}
	return len(p), nil
}

func TestWriteFailureIsReported(t *testing.T) {
	pairs := evenRows(20_000, "f")
	size := len(write(t, WriterOptions{Uncompressed: true}, group{pairs: pairs}).data)
	for _, room := range []int{0, writeBufferBytes, size - 1} {
		w := NewWriter(&failingWriter{room}, WriterOptions{Uncompressed: true})
		must(t, w.StartSection("", cell.Families{}))
		for _, p := range pairs {
			if err := w.Add([]byte(p.key), []byte(p.value)); err != nil && !errors.Is(err, errFull) {
				t.Fatal(err)
			}
		}
		if _, err := w.Finish(); !errors.Is(err, errFull) {
			t.Errorf("with room for %d of %d bytes: got %v", room, size, err)
		}
	}
}

func TestWriterRefusesMisuse(t *testing.T) {
	first, second := []byte(put("secret1", "", "").key), []byte(put("secret2", "", "").key)
	if err := NewWriter(io.Discard, WriterOptions{}).Add(first, nil); !errors.Is(err, errNoSection) {
		t.Errorf("without a section: got %v", err)
	}
	for name, misuse := range map[string]func(*Writer) error{
		"order":     func(w *Writer) error { return w.Add(first, nil) },
		"malformed": func(w *Writer) error { return w.Add([]byte("secret3"), nil) },
		"finished": func(w *Writer) error {
			_, err := w.Finish()
			must(t, err)
			return w.Add(second, nil)
		},
	} {
		w := NewWriter(io.Discard, WriterOptions{})
		must(t, w.StartSection("", cell.Families{}))
		must(t, w.Add(second, nil))
		err := misuse(w)
		if _, later := w.Finish(); err == nil || strings.Contains(err.Error(), "secret") || !errors.Is(later, err) {
			t.Errorf("%s: got %v, then %v", name, err, later)
		}
	}
}
