package embedded

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/syndtr/goleveldb/leveldb/journal"

	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
)

var update = flag.Bool("update", false, "rewrite testdata/v1")

// sampleFiles is a store with one table and two records in its journal.
func sampleFiles(t *testing.T) map[string][]byte {
	mem, _, s := start()
	must(s.Commit(t.Context(), put("in table", "1")))
	must(s.Commit(t.Context(), put("removed", "2")))
	check(s.Close())
	s = must(Open(mem, dir))
	must(s.Commit(t.Context(), catalog.Txn{Then: []catalog.Write{{Key: "removed"}}}))
	must(s.Commit(t.Context(), put("in journal", "")))
	check(s.Close())
	return filesOf(mem)
}

var sample = model{
	"in table":   {Key: "in table", Value: []byte("1"), Version: 1},
	"in journal": {Key: "in journal", Value: []byte{}, Version: 4},
}

func TestGoldenStore(t *testing.T) {
	const goldenDir = "testdata/v1"
	written := sampleFiles(t)
	if *update {
		check(os.MkdirAll(goldenDir, 0o755))
		for name, data := range written {
			check(os.WriteFile(filepath.Join(goldenDir, name+".golden"), data, 0o644))
		}
	}
	golden := map[string][]byte{}
	for _, e := range must(os.ReadDir(goldenDir)) {
		golden[strings.TrimSuffix(e.Name(), ".golden")] = must(os.ReadFile(filepath.Join(goldenDir, e.Name())))
	}
	wantRecovery(t, "golden store", diskWith(golden), mustExist, []model{sample})
	for _, name := range []string{markFile, nameLike(golden, "*.ldb")} {
		if !bytes.Equal(written[name], golden[name]) {
			t.Errorf("%s is no longer written as it was", name)
		}
	}
}

// openDamaged returns Create's error for files, having checked that it changed
// nothing if it failed, and lost nothing if it did not.
func openDamaged(t *testing.T, what string, files map[string][]byte) error {
	t.Helper()
	mem := diskWith(files)
	s, err := open(small(mem), createIfMissing)
	if err != nil {
		wantUnchanged(t, mem, files)
		return err
	}
	if got := must(modelOf(s)); !reflect.DeepEqual(got, sample) {
		t.Errorf("%s: opened with %v", what, got)
	}
	return s.Close()
}

func with(files map[string][]byte, name string, data []byte) map[string][]byte {
	files = maps.Clone(files)
	files[name] = data
	return files
}

func TestDamageIsReportedOrHarmless(t *testing.T) {
	files := sampleFiles(t)
	for name, data := range files {
		mustReport := strings.HasSuffix(name, ".log")
		try := func(what string, damaged []byte) {
			if err := openDamaged(t, what, with(files, name, damaged)); !errors.Is(err, ErrDamaged) && (err != nil || mustReport) {
				t.Errorf("%s: got %v, want ErrDamaged", what, err)
			}
		}
		for i := range data {
			if name == markFile && i%markSlotStride >= markBytes {
				continue // padding
			}
			for _, bits := range []byte{0x01, 0x80} {
				flipped := bytes.Clone(data)
				flipped[i] ^= bits
				try(fmt.Sprintf("%s flipped at %d", name, i), flipped)
			}
			if name != markFile {
				try(fmt.Sprintf("%s cut at %d", name, i), data[:i])
			}
		}
		without := maps.Clone(files)
		delete(without, name)
		if err := openDamaged(t, "no "+name, without); !errors.Is(err, ErrDamaged) {
			t.Errorf("without %s: got %v, want ErrDamaged", name, err)
		}
	}
}

// goleveldb skips to the next 32 KiB block, so the revision is still reached.
func TestDamageInTheMiddleOfTheJournal(t *testing.T) {
	mem, _, s := start()
	for i := range 100 {
		must(s.Commit(t.Context(), put(fmt.Sprint(i), strings.Repeat("x", 1000))))
	}
	check(s.Close())
	files := filesOf(mem)
	files[nameLike(files, "*.log")][40000] ^= 1
	if err := openDamaged(t, "flip", files); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("got %v, want a checksum mismatch", err)
	}
}

func TestTornManifestRecordRetiresNoJournal(t *testing.T) {
	files := sampleFiles(t)
	name := nameLike(files, "MANIFEST-*")
	var manifest bytes.Buffer
	to, from := journal.NewWriter(&manifest), journal.NewReader(bytes.NewReader(files[name]), nil, true, true)
	for err := error(nil); !errors.Is(err, io.EOF); {
		err = copyRecord(to, from)
	}
	const journalNumberTag, blockBytes = 2, 32 << 10
	must(must(to.Next()).Write(bytes.Repeat([]byte{journalNumberTag, 99}, blockBytes)))
	check(to.Close())
	check(openDamaged(t, "torn manifest", with(files, name, manifest.Bytes()[:blockBytes])))
}

func TestNewerFormatIsRefusedByName(t *testing.T) {
	const want = "format version 2"
	mark := encodeMark(4)
	binary.BigEndian.PutUint32(mark[4:], FormatVersion+1)
	binary.BigEndian.PutUint32(mark[16:], crc32.Checksum(mark[:16], castagnoli))
	if err := openDamaged(t, "newer mark", with(sampleFiles(t), markFile, mark)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("newer mark: %v", err)
	}

	mem := faultfs.NewMem()
	d, _, err := small(mem).open(t.Context(), createIfMissing)
	check(err)
	check(d.db.Put([]byte(summaryKey), []byte{0, 0, 0, FormatVersion + 1}, nil))
	d.close()
	if err := openDamaged(t, "newer summary", filesOf(mem)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("newer summary: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encodeMark(7))
	f.Add(summary{7, 9}.encode())
	f.Add(item{7, []byte("value")}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := decodeSummary(data); err == nil && !bytes.Equal(s.encode(), data) {
			t.Errorf("summary %v does not encode as it was read", s)
		}
		if it, err := decodeItem(data); err == nil && !bytes.Equal(it.encode(), data) {
			t.Errorf("item %v does not encode as it was read", it)
		}
		if revision, err := decodeMarkFile(data); err == nil && !bytes.Contains(data, encodeMark(revision)) {
			t.Errorf("mark %d is not in the file", revision)
		}
	})
}
