package config

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"tabletd/cell"
)

func FuzzProperty(f *testing.F) {
	for i, d := range definitions {
		f.Add(uint8(i), "", d.initial)
	}
	f.Add(uint8(0), "x", "9223372036854775807G")
	f.Fuzz(func(t *testing.T, which uint8, suffix, text string) {
		key := definitions[int(which)%len(definitions)].key + suffix
		merged := Merge(Defaults(), props{key: text})
		_, serverErr := ParseServer(merged)
		table, tableErr := ParseTable(merged)
		if ValidateSystem(key, text) == nil && serverErr != nil {
			t.Errorf("an accepted system property stops the server: %v", serverErr)
		}
		credential := lookup(key) != nil && lookup(key).secret // no table may have one
		if _, err := CheckSite(props{key: text}); err == nil && (serverErr != nil || tableErr != nil || (ValidateTable(key, text) != nil) != credential) {
			t.Errorf("an accepted site property fails later: %v, %v", serverErr, tableErr)
		}
		if table.Durability == cell.DurabilityDefault || !(table.MajcRatio >= 1) || table.MaxFiles < 1 ||
			table.BlockBytes < 1 || table.ScanBatchBytes < 1 || table.SplitThresholdBytes < 0 || table.IdleFlush < 0 {
			t.Errorf("unusable table: %+v", table)
		}
		if n, err := ParseBytes(text); err == nil {
			again, _ := ParseBytes(bytesType.format(n))
			wantEqual(t, "size shown and read again", again, n)
		}
	})
}

func FuzzGroups(f *testing.F) {
	f.Add([]byte(""), []byte("a,\\x00\xff"))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		families := [][]byte{a, b}
		set, _, err := GroupProperties(nil, []Group{{"g", families}})
		if err != nil {
			wantError(t, "encode", err, "limit")
			return
		}
		got, err := Groups(set)
		slices.SortFunc(families, bytes.Compare)
		if err != nil || len(got) != 1 || !slices.EqualFunc(got[0].Families, slices.CompactFunc(families, bytes.Equal), bytes.Equal) {
			t.Errorf("%q and %q came back as %q, %v", a, b, got, err)
		}
		if raw, err := Groups(props{keyGroups: "g", "table.group.g": string(b)}); err == nil && len(raw[0].Families) == 0 {
			t.Errorf("%q gave an empty group", b)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add("\uFEFF# c\r\n a = 1,\\ \r\n  2 \nb:\\u00e9\\")
	f.Add("\xff\xfea\x00=\x001\x00")
	f.Fuzz(func(t *testing.T, file string) {
		loaded, _ := load(strings.NewReader(file))
		for key, text := range loaded {
			if !utf8.ValidString(key) || !utf8.ValidString(text) || text != strings.TrimSpace(text) {
				t.Errorf("loaded %q=%q", key, text)
			}
		}
	})
}
