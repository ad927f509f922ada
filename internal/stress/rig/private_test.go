package rig

import (
	"slices"
	"strings"
	"testing"

	"tabletd/internal/catalog"
)

func TestTheAuditOfPrivateDisksCatches(t *testing.T) {
	const owner, standby, ended = "000002-bbbbbbbb", "000003-cccccccc", "000001-aaaaaaaa"
	const base = "1_" + ended + "_1.tsf"
	items := []catalog.Item{
		{Key: "member/" + owner, Value: []byte(`{"run":"` + owner + `","volumes":["a"]}`)},
		{Key: "member/" + standby, Value: []byte(`{"run":"` + standby + `","volumes":["b"]}`)},
		{Key: "run/" + owner},
		{Key: "table/1", Value: []byte(`{"id":"1","name":"t"}`)},
		{Key: "tablet/1/1", Value: []byte(`{"table":"1","owner":"` + owner + `","standbys":[{"volume":"b"}],"files":[{"volume":"a","name":"files/` + base + `"}]}`)},
	}
	clean := []holdings{
		{names: []string{"files/" + base, "wal/" + owner + "/range", "wal/" + ended + "/fence"}, sessions: 1, anchors: 1},
		{names: []string{"copies/" + base, "replicas/" + catalog.TabletID(0).String()}},
	}
	check := func(items []catalog.Item, server int, h holdings, says string) {
		t.Helper()
		l, err := layoutOf(items)
		if err == nil {
			err = sumUp(append(l.audit(), l.auditServer(l.Members[server], h)...))
		}
		if (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("the error is %v, and should say %q", err, says)
		}
	}
	for server, h := range clean {
		check(items, server, h, "")
		check(items, server, holdings{h.names[1:], h.sessions, h.anchors}, h.names[0]+" is listed, and missing")
		check(items, server, holdings{h.names, h.sessions + 1, h.anchors}, "sessions")
		check(items, server, holdings{h.names, h.sessions, h.anchors + 1}, "anchors")
		for _, name := range []string{clean[1-server].names[0], "copies/" + base + ".part", "replicas/0000000000000002", "wal/" + ended + "/range"} {
			check(items, server, holdings{append(slices.Clip(h.names), name), h.sessions, h.anchors}, name+" is left over")
		}
	}
	for _, key := range []string{"run/" + ended, "aside/1", "candidate/1"} {
		check(append(slices.Clip(items), catalog.Item{Key: key}), 0, clean[0], key+" is left over")
	}
	for record, says := range map[string]string{
		`{"table":"1","movingTo":"b"}`: "has not ended", `{"table":"1","former":[{}]}`: "has not ended", `{"table":"2"}`: "of a deleted table",
	} {
		check(append(slices.Clip(items), catalog.Item{Key: "tablet/1/2", Value: []byte(record)}), 0, clean[0], says)
	}
}
