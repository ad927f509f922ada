package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// claim stands in the instance record's place while a migration fills a store. It
// has no format, so nothing opens the store, and it keeps Initialize out.
type claim struct {
	// Migrating is the id of the instance, and From its data directory.
	Migrating string `json:"migrating"`
	From      string `json:"from"`
}

// root is the instance record of a store, or the claim in its place.
type root struct {
	claim
	ID      string `json:"id"`
	version Version
}

func readRoot(ctx context.Context, store Store) (r root, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	items, _, err := store.Read(ctx, instanceKey)
	if err != nil {
		return r, fmt.Errorf("read the catalog: %w", err)
	}
	if len(items) > 0 && items[0].Key == instanceKey {
		r.version, err = items[0].Version, json.Unmarshal(items[0].Value, &r)
	}
	return r, err
}

func (r root) unfinished() error {
	return fmt.Errorf("the migration of data directory %s to this name has not finished: wait for it, or run the same `tabletd migrate` again", r.From)
}

// CheckPublished fails if a migration has begun to fill the store and has not finished.
func CheckPublished(ctx context.Context, store Store) error {
	if r, err := readRoot(ctx, store); err == nil && r.Migrating != "" {
		return r.unfinished()
	}
	return nil
}

// Migration moves an instance into a store, where it appears whole or not at all.
// After any error, a new Migration goes on from wherever this one got.
type Migration struct {
	store Store
	claim claim
	// root is as last read or written. Every write is conditional on it, so an
	// earlier attempt's cannot land once Claim has succeeded.
	root     root
	instance Write
}

// PlanMigration refuses a store that is neither empty nor this instance's, and
// writes nothing. from names the instance's data directory.
func PlanMigration(ctx context.Context, store Store, instance, from string) (*Migration, error) {
	r, err := readRoot(ctx, store)
	m := &Migration{store: store, claim: claim{instance, from}, root: r}
	switch {
	case err != nil:
		return nil, err
	case r.Migrating != "" && r.claim != m.claim:
		return nil, fmt.Errorf("the name is taken: %w", r.unfinished())
	case r.Migrating == "" && r.version != 0 && r.ID != instance:
		return nil, fmt.Errorf("the name is taken by instance %s; nothing was changed: choose another", r.ID)
	case r.version != 0:
		return m, nil
	}
	if items, err := m.read(ctx); err != nil {
		return nil, err
	} else if len(items) > 0 {
		return nil, fmt.Errorf("the name is taken: it has %d records, and no instance record; nothing was changed: choose another", len(items))
	}
	return m, nil
}

// Begun reports whether an attempt has claimed the store.
func (m *Migration) Begun() bool { return m.root.version != 0 }

// Published reports whether the store holds the instance.
func (m *Migration) Published() bool { return m.root.ID != "" }

// Claim takes the store, from an earlier attempt too.
func (m *Migration) Claim(ctx context.Context) (err error) {
	m.root.version, err = m.commit(ctx, put(instanceKey, m.claim))
	return err
}

// Fill makes the claimed store hold the snapshot and nothing else, but for the instance record.
func (m *Migration) Fill(ctx context.Context, s *Snapshot) error {
	wanted := map[string][]byte{}
	for _, w := range s.writes() {
		wanted[w.Key] = w.Value
	}
	m.instance = Write{instanceKey, wanted[instanceKey]}
	delete(wanted, instanceKey)
	steps, err := m.differences(ctx, wanted)
	for i := 0; err == nil && i < len(steps); i++ {
		_, err = m.commit(ctx, steps[i].writes...)
	}
	if err != nil {
		return err
	}
	if steps, err = m.differences(ctx, wanted); len(steps) > 0 {
		return fmt.Errorf("the catalog's record %q reads back otherwise than it was written", steps[0].writes[0].Key)
	}
	return err
}

// differences returns the steps after which the store holds what is wanted.
func (m *Migration) differences(ctx context.Context, wanted map[string][]byte) ([]step, error) {
	items, err := m.read(ctx)
	if err != nil {
		return nil, err
	}
	var steps packer
	missing := maps.Clone(wanted)
	for _, item := range items {
		if value := wanted[item.Key]; item.Key != instanceKey && !bytes.Equal(value, item.Value) {
			steps.add(Write{item.Key, value})
		}
		delete(missing, item.Key)
	}
	for _, key := range slices.Sorted(maps.Keys(missing)) {
		steps.add(Write{key, missing[key]})
	}
	return steps.steps, nil
}

// Publish lets servers open what Fill has written.
func (m *Migration) Publish(ctx context.Context) error {
	_, err := m.commit(ctx, m.instance)
	return err
}

func (m *Migration) read(ctx context.Context) ([]Item, error) {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	items, _, err := m.store.Read(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return items, nil
}

func (m *Migration) commit(ctx context.Context, writes ...Write) (Version, error) {
	txn := Txn{If: []Condition{{instanceKey, m.root.version}}, Then: writes}
	version, err := within(ctx, func(ctx context.Context) (Version, error) { return m.store.Commit(ctx, txn) })
	if errors.Is(err, ErrConflict) {
		return 0, errors.New("a server or another migration has taken the name meanwhile")
	} else if err != nil {
		return 0, fmt.Errorf("write to the catalog: %w", err)
	}
	return version, nil
}

// Relocated returns the snapshot with other records of volumes and runs, and with
// the files in moved on other volumes.
func (s *Snapshot) Relocated(volumes map[VolumeID]*Volume, runs map[RunID]*Run, moved map[File]VolumeID) *Snapshot {
	n := &Snapshot{Meta: s.Meta.shallowCopy()}
	n.Meta.Volumes, n.Meta.Runs = volumes, runs
	for _, t := range s.Tablets {
		t = t.Clone()
		for i, ref := range t.Files {
			t.Files[i].Volume = cmp.Or(moved[ref.File], ref.Volume)
		}
		n.Tablets = append(n.Tablets, t)
	}
	return n
}
