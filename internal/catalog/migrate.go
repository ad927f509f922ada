package catalog

import (
	"context"
	"encoding/json"
	"fmt"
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
