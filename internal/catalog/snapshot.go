package catalog

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/google/uuid"
)

// Snapshot is what readers of a catalog see at one instant: no staged record and
// no candidate. It is read-only.
type Snapshot struct {
	Meta *Meta
	// Tablets are in order of table id, then row.
	Tablets []*Tablet
}

// Snapshot takes one. No change shows in the mirror, or has its Settled call, from
// then until meanwhile has returned, which must neither wait nor use the catalog.
func (c *Catalog) Snapshot(meanwhile func()) *Snapshot {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := &Snapshot{Meta: c.Meta(), Tablets: make([]*Tablet, 0, len(c.mu.byID))}
	for _, table := range slices.Sorted(maps.Keys(c.mu.tablets)) {
		s.Tablets = append(s.Tablets, c.mu.tablets[table]...)
	}
	meanwhile()
	return s
}

// Files returns the length of each file that a tablet refers to.
func (s *Snapshot) Files() map[File]int64 {
	files := map[File]int64{}
	for _, t := range s.Tablets {
		for _, ref := range t.Files {
			files[ref.File] = ref.Size
		}
	}
	return files
}

// Logs returns the logs that tablets list, as [LogsOf] does.
func (s *Snapshot) Logs() []RunID { return LogsOf(s.Tablets) }

// LogsOf returns the logs that tablets list, in an order that keeps each tablet's own.
// There is one, since a log follows another only once that has ended. The runs' ages
// do not give it: in a cluster an older run can take over from a younger.
func LogsOf(tablets []*Tablet) (ordered []RunID) {
	earlier := map[RunID][]RunID{}
	for _, t := range tablets {
		for i, id := range t.Logs {
			earlier[id] = append(earlier[id], t.Logs[max(i-1, 0):i]...)
		}
	}
	var place func(...RunID)
	place = func(ids ...RunID) {
		for _, id := range ids {
			if first, unplaced := earlier[id]; unplaced {
				delete(earlier, id)
				place(first...)
				ordered = append(ordered, id)
			}
		}
	}
	place(slices.Sorted(maps.Keys(earlier))...)
	return ordered
}

func (s *Snapshot) writes() []Write {
	writes := metaWrites(emptyMeta(), s.Meta)
	for _, t := range s.Tablets {
		writes = append(writes, put(tabletKey(t), storedTablet{Tablet: t}))
	}
	slices.SortFunc(writes, func(a, b Write) int { return cmp.Compare(a.Key, b.Key) })
	return writes
}

// exportedRecord is one line of an export.
type exportedRecord struct {
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value"`
}

// Export returns the records in a form that depends on no store. It leaves out the
// secrets, with which its reader could log in as anyone or pass for a server.
func (s *Snapshot) Export() []byte {
	meta := s.Meta.shallowCopy()
	instance := meta.editInstance()
	instance.TokenKey, instance.PeerSecret = nil, nil
	var lines []byte
	for _, w := range (&Snapshot{meta, s.Tablets}).writes() {
		lines = append(append(lines, put(w.Key, exportedRecord{w.Key, w.Value}).Value...), '\n')
	}
	return lines
}

// ParseExport reads what Export wrote.
func ParseExport(export []byte) (*Snapshot, error) {
	var items []Item
	for lines := json.NewDecoder(bytes.NewReader(export)); ; {
		var r exportedRecord
		if err := lines.Decode(&r); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("catalog record %d: %w", len(items)+1, err)
		}
		items = append(items, Item{Key: r.Key, Value: r.Value})
	}
	stored, err := decode(items)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Meta: stored.meta}
	for _, key := range slices.Sorted(maps.Keys(stored.tablets)) {
		s.Tablets = append(s.Tablets, stored.tablets[key].Tablet)
	}
	return s, nil
}

// AsNewInstance returns the snapshot as an instance of its own, with every file and
// log on one volume. With a new id it cannot claim the original's volumes (K5).
func (s *Snapshot) AsNewInstance(home Volume) *Snapshot {
	n := &Snapshot{Meta: s.Meta.shallowCopy()}
	instance := n.Meta.editInstance()
	instance.ID, instance.TokenKey = uuid.NewString(), []byte(rand.Text()+rand.Text())
	n.Meta.Volumes, n.Meta.Runs = map[VolumeID]*Volume{home.ID: &home}, map[RunID]*Run{}
	for _, id := range s.Logs() {
		n.Meta.Runs[id] = &Run{ID: id, LogVolume: home.ID}
	}
	for _, t := range s.Tablets {
		t = t.Clone()
		t.Owner, t.Standbys, t.MovingTo, t.Former = "", nil, "", nil
		for i := range t.Files {
			t.Files[i].Volume = home.ID
		}
		n.Tablets = append(n.Tablets, t)
	}
	return n
}

// Import writes the snapshot into an empty store, and checks that it opens. That
// takes several writes, so nothing may use the store unless this has succeeded.
func (s *Snapshot) Import(ctx context.Context, store Store) error {
	var steps packer
	for _, w := range s.writes() {
		steps.add(w)
	}
	for _, step := range steps.steps {
		if _, err := within(ctx, func(ctx context.Context) (Version, error) { return store.Commit(ctx, Txn{Then: step.writes}) }); err != nil {
			return fmt.Errorf("write to the catalog: %w", err)
		}
	}
	c, err := Open(ctx, store)
	if err == nil {
		c.Close()
	}
	return err
}
