package cluster

import (
	"strings"
	"testing"

	"tabletd/internal/catalog"
)

func TestAStandbyIsDroppedOnlyOnceEnoughOthersAreReady(t *testing.T) {
	// Server 0 is the source. A standby is its server, with + if it is ready.
	for _, c := range []struct {
		name, has     string
		wanted        int
		down, leaving string
		want          string
	}{
		{name: "the least loaded", wanted: 2, want: "2 3"},
		{name: "too few servers", wanted: 5, has: "1+", want: "1+ 2 3"},
		{name: "enough", wanted: 1, has: "1", want: "1"},
		{name: "none wanted", has: "1+ 2"},
		{name: "on the owner", wanted: 1, has: "0+", want: "2"},
		{name: "a restart", wanted: 1, has: "1+", down: "1", want: "1+"},
		{name: "down for long", wanted: 1, has: "1+", down: "1", leaving: "1", want: "1+ 2"},
		{name: "down with nothing", wanted: 1, has: "1", down: "1", leaving: "1", want: "2"},
		{name: "being replaced", wanted: 1, has: "1+ 2", leaving: "1", want: "1+ 2"},
		{name: "replaced", wanted: 1, has: "1+ 2+", leaving: "1", want: "2+"},
		{name: "one is down, and the other too few", wanted: 2, has: "1+ 2+ 3+", down: "23", want: "1+ 2+ 3+"},
		{name: "a merge is adding one", wanted: 1, has: "1+ 2", want: "1+ 2"},
		{name: "a merge has added one", wanted: 1, has: "1+ 2+", want: "2+"},
	} {
		w, tablet := newWorld(4), &catalog.Tablet{}
		p := &standbyPlan{
			meta: w.Meta, counts: map[catalog.VolumeID]int{"1": 9},
			down:    func(id catalog.VolumeID) bool { return strings.Contains(c.down, string(id)) },
			leaving: func(id catalog.VolumeID) bool { return strings.Contains(c.leaving, string(id)) },
		}
		for _, m := range w.members {
			if !p.down(m.Home()) && !p.leaving(m.Home()) {
				p.members = append(p.members, m)
			}
		}
		for s := range strings.FieldsSeq(c.has) {
			tablet.Standbys = append(tablet.Standbys, catalog.Standby{Volume: catalog.VolumeID(s[:1]), Ready: len(s) > 1})
		}
		var got []string
		for _, s := range p.revise(tablet, w.members[0], c.wanted) {
			got = append(got, string(s.Volume)+map[bool]string{true: "+"}[s.Ready])
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: %q becomes %q, want %q", c.name, c.has, got, c.want)
		}
	}
}
