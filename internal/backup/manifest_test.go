package backup

import (
	"bytes"
	"errors"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

func sampleManifest(t testing.TB, name, sum string) (*manifest, []byte) {
	t.Helper()
	m := &manifest{
		Instance: "i", Run: "000001-00000000", Taken: time.Unix(1, 0).UTC(),
		Pieces: []piece{{"catalog", 1, sumOf(nil)}, {name, 2, sum}}, Damage: []Problem{{"wal/000001-00000000", "<gone>"}},
	}
	text, err := m.encode()
	if err != nil {
		t.Fatal(err)
	}
	return m, text
}

func TestManifestAsEditorsSaveIt(t *testing.T) {
	want, text := sampleManifest(t, "files/1_000001-00000000_1.tsf", sumOf(nil))
	saved := append([]byte("\uFEFF"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n\t"))...)
	if got, err := decodeManifest(saved); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("read %+v (%v), want %+v", got, err, want)
	}
}

func TestDamageNeverChangesAManifest(t *testing.T) {
	want, text := sampleManifest(t, "wal/000001-00000000/range", sumOf(nil))
	for bit := range 8 * len(text) {
		damaged := bytes.Clone(text)
		damaged[bit/8] ^= 1 << (bit % 8)
		if got, err := decodeManifest(damaged); err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("with bit %d flipped it reads as %+v", bit, got)
		}
	}
}

func TestManifestKeepsPiecesInTheirDirectories(t *testing.T) {
	for _, p := range [][2]string{
		{"../x", sumOf(nil)}, {"/x", sumOf(nil)}, {"files/..", sumOf(nil)}, {"files/../x", sumOf(nil)}, {"wal/../x", sumOf(nil)},
		{"tabletd-volume.json", sumOf(nil)}, {"catalog/CURRENT", sumOf(nil)}, {"catalog", sumOf(nil)}, {"", sumOf(nil)},
		{"files/x", "../x"}, {"files/x", sumOf(nil) + partSuffix},
	} {
		_, text := sampleManifest(t, p[0], p[1])
		if _, err := decodeManifest(text); !errors.Is(err, errDamagedManifest) {
			t.Errorf("piece %q: %v", p, err)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"instance":"i","pieces":[{"name":"files/a","size":1,"sha256":"` + sumOf(nil) + `"}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = decodeManifest(body) // must not panic
		m := new(manifest)
		if m.unwrap(envelope{FormatVersion, sumOf(body), body}) != nil {
			return
		}
		for _, p := range m.Pieces {
			if !filepath.IsLocal(p.Name) || filepath.Clean(p.Name) != p.Name || filepath.Base(p.SHA256) != p.SHA256 {
				t.Fatalf("accepted %+v", p)
			}
		}
	})
}
