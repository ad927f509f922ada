package rig

import (
	"path"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/catalog"
)

func TestAuditCatches(t *testing.T) {
	const live, ended = "000002-bbbbbbbb", "000001-aaaaaaaa"
	const file = "files/1_" + ended + "_1.tsf"
	items := []catalog.Item{{Key: "member/" + live}, {Key: "run/" + live}, {Key: "tablet/1/1", Value: []byte(`{"files":[{"name":"` + file + `"}]}`)}}
	objects := []string{file, "tabletd-volume.json", "wal/" + live + "/range", "wal/" + ended + "/fence"}
	check := func(items []catalog.Item, objects []string, says string) {
		t.Helper()
		err := audit(items, objects, func(name string) bool { return path.Base(name) == "fence" })
		if (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("the error is %v, and should say %q", err, says)
		}
	}
	check(items, objects, "")
	check(items, objects[1:], file+" is listed, and missing")
	for _, name := range []string{"files/1_" + live + "_2.tsf", "spills/1_" + ended + "_2.tsf", "wal/" + ended + "/range", "files/fence"} {
		check(items, append(slices.Clip(objects), name), name+" is left over")
	}
	for _, key := range []string{"run/" + ended, "op/1", "candidate/1"} {
		check(append(slices.Clip(items), catalog.Item{Key: key}), objects, key+" is left over")
	}
}
