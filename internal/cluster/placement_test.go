package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// world is a catalog's snapshot in the making. Each server has a private volume of its own name.
type world struct {
	catalog.Snapshot
	members []*catalog.Member
}

func newWorld(servers int) *world {
	w := &world{Snapshot: catalog.Snapshot{Meta: &catalog.Meta{Tables: map[catalog.TableID]*catalog.Table{}, Runs: map[catalog.RunID]*catalog.Run{}}}}
	w.Meta.Volumes = map[catalog.VolumeID]*catalog.Volume{}
	for i := range servers {
		run := catalog.RunID(fmt.Sprint(i))
		w.members = append(w.members, &catalog.Member{Run: run, Volumes: []catalog.VolumeID{catalog.VolumeID(run), "shared"}})
		w.Meta.Volumes[catalog.VolumeID(run)] = &catalog.Volume{Server: string(run)}
		w.Meta.Runs[run] = &catalog.Run{ID: run, LogVolume: "shared"}
	}
	return w
}

func (w *world) add(table catalog.TableID, owner catalog.RunID, volume catalog.VolumeID, n int) {
	w.Meta.Tables[table] = &catalog.Table{ID: table, Namespace: catalog.DefaultNamespace}
	for range n {
		w.Tablets = append(w.Tablets, &catalog.Tablet{
			ID: catalog.TabletID(len(w.Tablets) + 1), Table: table, Owner: owner, Files: []catalog.Ref{{File: catalog.File{Volume: volume}}},
		})
	}
}

func (w *world) placement() *placement { return newPlacement(&w.Snapshot, w.members) }

func (w *world) apply(moves []move) int {
	for _, m := range moves {
		m.tablet.Owner = m.to
	}
	return len(moves)
}

// counts takes "" for all tables.
func (w *world) counts(table catalog.TableID) []int {
	counts := make([]int, len(w.members))
	for _, t := range w.Tablets {
		if i := slices.IndexFunc(w.members, func(m *catalog.Member) bool { return m.Run == t.Owner }); i >= 0 && (table == "" || t.Table == table) {
			counts[i]++
		}
	}
	return counts
}

func (w *world) want(t *testing.T, counts ...int) {
	t.Helper()
	if got := w.counts(""); !slices.Equal(got, counts) {
		t.Fatalf("the servers have %v tablets, want %v", got, counts)
	}
}

func TestBalancingEvensOutEachTableAndAllAndThenRests(t *testing.T) {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	for range 300 {
		w := newWorld(1 + rng.IntN(6))
		for range rng.IntN(20) {
			w.add(catalog.TableID(fmt.Sprint("t", rng.IntN(8))), catalog.RunID(fmt.Sprint(rng.IntN(len(w.members)+1))), "shared", 1+rng.IntN(1+rng.IntN(20)))
		}
		w.apply(w.placement().assign())
		for round := 0; w.apply(w.placement().balance(nil, 16)) > 0; round++ {
			if round > len(w.Tablets) {
				t.Fatalf("the balancer does not rest at %v", w.counts(""))
			}
		}
		w.Meta.Tables[""] = nil
		for table := range w.Meta.Tables {
			if counts := w.counts(table); slices.Max(counts)-slices.Min(counts) > 1 {
				t.Fatalf("table %q is left at %v", table, counts)
			}
		}
	}
}

func TestTabletsGoOnlyWhereTheyCanBeServed(t *testing.T) {
	w := newWorld(3)
	w.add("private", "ended", "0", 4)
	w.add("lost", "ended", "gone", 1)
	w.add("logged", "ended", "shared", 1)
	w.Meta.Runs["ended"] = &catalog.Run{LogVolume: "1"}
	w.Tablets[5].Logs = []catalog.RunID{"ended"}
	w.Meta.Runs["0"].Draining = true
	w.apply(w.placement().assign())
	w.want(t, 4, 1, 0)

	w.add("free", "0", "shared", 3)
	w.add("unmounted", "0", "elsewhere", 1)
	moves, stranded := w.placement().drain("0", map[catalog.TabletID]bool{7: true})
	if w.apply(moves); !errors.Is(stranded, tserver.ErrPrivate) {
		t.Fatal("the tablet whose volume no other server has was not reported")
	}
	w.want(t, 2, 4, 3)
	if moves := w.placement().balance(nil, 100); len(moves) > 0 {
		t.Fatalf("the balancer moves %v", moves)
	}
}

func TestATabletGoesWhereItHasAHeadStart(t *testing.T) {
	w := newWorld(3)
	w.add("t", "0", "0", 4)
	w.add("t", "2", "2", 2)
	w.Tablets[2].Standbys = []catalog.Standby{{Volume: "1", Ready: true}}
	w.Tablets[3].MovingTo = "1"
	if moves := w.placement().balance(nil, 100); !slices.Equal(moves, []move{{w.Tablets[3], "0", "1"}, {w.Tablets[2], "0", "1"}}) {
		t.Errorf("the balancer moves %v", moves)
	}
	w.Meta.Runs["0"].Draining = true
	w.Tablets[0].Standbys = []catalog.Standby{{Volume: "2", Ready: true}}
	w.Tablets[1].Owner, w.Tablets[1].Unloaded = "", true
	moves, _ := w.placement().drain("0", nil)
	if want := []move{{w.Tablets[0], "0", "2"}, {w.Tablets[2], "0", "1"}, {w.Tablets[3], "0", "1"}, {w.Tablets[1], "0", "1"}}; !slices.Equal(moves, want) {
		t.Errorf("a drain moves %v, want %v", moves, want)
	}
}

func TestATabletThatItsNewOwnerNeverOpenedGoesBack(t *testing.T) {
	w := newWorld(2)
	w.add("t", "ended", "gone", 2)
	w.Tablets[1].Former = []catalog.Ref{{File: catalog.File{Volume: "1"}}}
	if moves := w.placement().assign(); len(moves) != 1 || moves[0].tablet != w.Tablets[1] || moves[0].to != "1" {
		t.Fatalf("the manager assigns %v", moves)
	}
}

func TestRestingTabletsAreNotAssigned(t *testing.T) {
	w := newWorld(1)
	w.add("offline", "", "shared", 1)
	w.add("online", "", "shared", 2)
	w.Meta.Tables["offline"].Offline, w.Tablets[1].Unloaded = true, true
	if moves := w.placement().assign(); len(moves) != 1 || moves[0].tablet != w.Tablets[2] {
		t.Fatalf("the manager assigns %v", moves)
	}
}
