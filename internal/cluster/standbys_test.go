package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// standbysOf reads a list in which a standby is its server, with + if it is ready.
func standbysOf(text string) (list []catalog.Standby) {
	for s := range strings.FieldsSeq(text) {
		list = append(list, catalog.Standby{Volume: catalog.VolumeID(s[:1]), Ready: len(s) > 1})
	}
	return list
}

func standbysText(list []catalog.Standby) string {
	var words []string
	for _, s := range list {
		words = append(words, string(s.Volume)+map[bool]string{true: "+"}[s.Ready])
	}
	return strings.Join(words, " ")
}

func TestAStandbyIsDroppedOnlyOnceEnoughOthersAreReady(t *testing.T) {
	// Server 0 is the source.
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
		w, tablet := newWorld(4), &catalog.Tablet{Standbys: standbysOf(c.has)}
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
		if got := standbysText(p.revise(tablet, w.members[0], c.wanted)); got != c.want {
			t.Errorf("%s: %q becomes %q, want %q", c.name, c.has, got, c.want)
		}
	}
}

func TestAStandbyThatMayHaveSomethingCountsAsReplaced(t *testing.T) {
	// Server 0 is the source, and 1 and 2 are down.
	tablet, up := &catalog.Tablet{Standbys: standbysOf("0+ 1 2+ 3 4+ 5+")}, func(id catalog.VolumeID) bool { return id != "1" && id != "2" }
	if got := replaced(tablet, standbysOf("5+"), "0", up); !slices.Equal(got, []catalog.VolumeID{"2", "3", "4"}) {
		t.Errorf("the last replaces %v", got)
	}
	if got := replaced(tablet, nil, "0", up); got != nil {
		t.Errorf("with none wanted, %v are replaced", got)
	}
}

func TestAStandbyIsReplacedOnlyByThoseThatFollowAsClosely(t *testing.T) {
	following := func(target catalog.VolumeID, lag time.Duration) tserver.CopyStatus {
		return tserver.CopyStatus{Target: target, Following: true, Lag: lag}
	}
	for _, c := range []struct {
		name string
		sent []tserver.CopyStatus
		want bool
	}{
		{"all are current", []tserver.CopyStatus{following("1", 0), following("2", lagSlack), following("3", 0)}, true},
		{"all are slow", []tserver.CopyStatus{following("1", time.Hour), following("2", time.Hour), following("3", time.Minute)}, true},
		{"it is down", []tserver.CopyStatus{{Target: "1", Lag: time.Hour}, following("2", time.Minute), following("3", 0)}, true},
		{"one is behind", []tserver.CopyStatus{following("1", 0), following("2", 0), following("3", 2*lagSlack)}, false},
		{"one is learned again", []tserver.CopyStatus{following("1", 0), {Target: "2"}, following("3", 0)}, false},
		{"no answer", nil, false},
	} {
		if got := asCurrent(standbysOf("2+ 3+"), []catalog.VolumeID{"1"}, c.sent); got != c.want {
			t.Errorf("%s: it is %v that the first may go", c.name, got)
		}
	}
}

func TestTabletsThatAreJoinedGetTheSameStandbysLast(t *testing.T) {
	for _, c := range []struct {
		has        string
		wanted     int
		down, want string
	}{
		{has: "1+, 2+", wanted: 1, want: "1+, 2+ 1"},
		{has: "1+ 2+, 1+ 3+", wanted: 2, want: "1+ 2+, 3+ 1+ 2"},
		{has: "1+, 2+, 3+", wanted: 1, down: "1", want: "1+ 2, 2+, 3+ 2"},
		{has: "1+ 2+, 2+ 3+", wanted: 2, down: "1", want: "1+ 2+ 3, 2+ 3+"},
		{has: ", 2+", wanted: 1, want: "2, 2+"},
		{has: "1+, 2+", wanted: 1, down: "12", want: "1+, 2+"},
	} {
		var records []*catalog.Tablet
		for list := range strings.SplitSeq(c.has, ",") {
			records = append(records, &catalog.Tablet{Standbys: standbysOf(list)})
		}
		common := commonStandbys(records, c.wanted, func(id catalog.VolumeID) bool { return !strings.Contains(c.down, string(id)) })
		var lists []string
		for _, r := range records {
			lists = append(lists, standbysText(endingWith(r.Standbys, common)))
		}
		if got := strings.Join(lists, ", "); got != c.want {
			t.Errorf("%q with %q down becomes %q, want %q", c.has, c.down, got, c.want)
		}
	}
}
