package standby

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
)

type counts struct {
	finished, failed, tombstones, unwrittenTombstones, broken atomic.Uint64
	fetchedBytes, keptBytes, logBytes, corrupted              atomic.Uint64
}

// Totals is a keeper's figures. All but PoolBytes count since the start.
type Totals struct {
	// Finished counts the copies that made a replica ready, and Failed the attempts that
	// failed, those of a standby to keep up included.
	Finished, Failed uint64
	// UnwrittenTombstones are those of the Tombstones that hold in memory only.
	Tombstones, UnwrittenTombstones uint64
	// Broken counts the standbys that were found incomplete at the start.
	Broken uint64
	// FetchedBytes of files came from sources, and KeptBytes were here and were verified.
	FetchedBytes, KeptBytes, LogBytes uint64
	// Corrupted counts the pieces and batches that did not match their checksums.
	Corrupted uint64
	// PoolBytes is the size of the files that came by copy, as of the last clean-up.
	PoolBytes int64
}

// Totals costs no visit to each replica.
func (k *Keeper) Totals() Totals {
	c := &k.counts
	return Totals{
		Finished: c.finished.Load(), Failed: c.failed.Load(), Tombstones: c.tombstones.Load(),
		UnwrittenTombstones: c.unwrittenTombstones.Load(), Broken: c.broken.Load(), FetchedBytes: c.fetchedBytes.Load(),
		KeptBytes: c.keptBytes.Load(), LogBytes: c.logBytes.Load(), Corrupted: c.corrupted.Load(), PoolBytes: k.poolBytes.Load(),
	}
}

// ReplicaStatus describes a replica, or a copy that has yet to make one.
type ReplicaStatus struct {
	// Table is empty if neither the catalog nor the disk says.
	Table  catalog.TableID
	Tablet catalog.TabletID
	// State is replica.Absent while a first copy is Initialized.
	State replica.State
	Phase Phase
	// DoneBytes of TotalBytes is how far the attempt under way is, or else both are the files' size.
	DoneBytes, TotalBytes, LogBytes int64
	// Following says that it has a session with its source.
	Following bool
	// At is as in replica.View.
	At time.Time
	// Error is why the last attempt failed, or why the replica is in error. It quotes no cell.
	Error string
	// Failed says that Error is a fault, and not the end of an attempt that events overtook.
	Failed bool
}

// Replicas describes them all, in order of table and tablet.
func (k *Keeper) Replicas() (all []ReplicaStatus) {
	for _, f := range k.followers() {
		v := f.replica.View()
		s := ReplicaStatus{Tablet: f.id, State: v.State, Phase: Finished, LogBytes: v.LogBytes, At: v.At}
		if record := cmp.Or(v.Record, k.Catalog.Tablet(f.id)); record != nil {
			s.Table = record.Table
		}
		f.mu.Lock()
		a, err := f.mu.attempt, cmp.Or(f.mu.err, v.Flaw)
		s.Following = f.mu.session != nil
		f.mu.Unlock()
		if err != nil {
			s.Error, s.Failed = guard.Redact(err), !overtaken(err)
		}
		switch {
		case a != nil && a.started.Load():
			s.Phase, s.TotalBytes = Started, a.total.Load()
			s.DoneBytes = min(a.done.Load(), s.TotalBytes)
		case a != nil || v.State == replica.Absent:
			s.Phase = Initialized
		}
		if s.Phase != Started && v.State == replica.Ready {
			s.TotalBytes = sizeOf(v.Record.Files, k.Home)
			s.DoneBytes = s.TotalBytes
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b ReplicaStatus) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Tablet, b.Tablet))
	})
	return all
}

// distinctOn returns one reference to each file on a volume.
func distinctOn(refs []catalog.Ref, id catalog.VolumeID) (distinct []catalog.Ref) {
	seen := map[catalog.File]bool{}
	for _, ref := range refs {
		if ref.Volume == id && !seen[ref.File] {
			seen[ref.File], distinct = true, append(distinct, ref)
		}
	}
	return distinct
}

func sizeOf(refs []catalog.Ref, id catalog.VolumeID) (bytes int64) {
	for _, ref := range distinctOn(refs, id) {
		bytes += ref.Size
	}
	return bytes
}
