package peer

import (
	"errors"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"tabletd/internal/cells"
)

// TestMain lets the test binary be the server.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		if err := ServeProfiled(os.Args[2:]); err != nil {
			panic(err)
		}
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openTabletd(t *testing.T) (Peer, error) {
	self, err := os.Executable()
	must(t, err)
	s := &Server{Binary: self, Profiled: true, Dir: t.TempDir(), Log: os.Stderr}
	t.Cleanup(s.Kill)
	must(t, s.Start(t.Context(), ""))
	must(t, s.Login(t.Context()))
	return s.Create(t.Context(), "t", 3, 2)
}

func TestPeersReturnWhatTheyWereGiven(t *testing.T) {
	for name, open := range map[string]func(*testing.T) (Peer, error){
		"tabletd":     openTabletd,
		"pebble":      func(t *testing.T) (Peer, error) { return OpenPebble(t.TempDir(), false) },
		"pebble-best": func(t *testing.T) (Peer, error) { return OpenPebble(t.TempDir(), true) },
		"goleveldb":   func(t *testing.T) (Peer, error) { return OpenLevelDB(t.TempDir()) },
	} {
		t.Run(name, func(t *testing.T) {
			p, err := open(t)
			must(t, err)
			defer func() { must(t, p.Close()) }()
			ctx, set := t.Context(), cells.Set{Count: 3500, Prefixed: true}
			_, err = p.Ingest(ctx, set, 2)
			must(t, err)
			state, err := p.State(ctx)
			if must(t, err); state.FileBytes < int64(set.Count)*16 || state.SortedRuns == 0 {
				t.Errorf("ingest did not flush: %+v", state)
			}
			must(t, p.Settle(ctx))
			scanned, err := p.Scan(ctx)
			must(t, errors.Join(err, scanned.Check(set.Digest())))
			picks := set.Pick(0, 2100)
			found, err := p.Lookup(ctx, picks, 2)
			must(t, errors.Join(err, found.Check(picks.Digest())))

			absent := cells.Set{First: set.Count, Count: 10, Prefixed: true}
			if found, err = p.Lookup(ctx, absent, 1); err == nil && found.Check(absent.Digest()) == nil {
				t.Error("found rows that were never written")
			}
		})
	}
}

func TestPebbleCachesBlocksBesideFullMemtables(t *testing.T) {
	p, err := OpenPebble(t.TempDir(), false)
	must(t, err)
	defer func() { must(t, p.Close()) }()
	db := p.(*pebblePeer).db
	set := cells.Set{Count: 10_000}
	_, err = p.Ingest(t.Context(), set, 1)
	must(t, err)
	for range 2 { // memtables start small, and double as they fill
		must(t, db.Set([]byte("large"), make([]byte, 17*MiB), pebble.NoSync))
	}
	_, err = p.Lookup(t.Context(), set, 1)
	must(t, err)
	if m := db.Metrics(); m.MemTable.Size < MemtableBytes/2 || m.BlockCache.Size < int64(set.Count)*cells.Bytes/2 {
		t.Errorf("with memtables of %d bytes, %d bytes of blocks are cached", m.MemTable.Size, m.BlockCache.Size)
	}
}
