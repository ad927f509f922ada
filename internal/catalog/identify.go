package catalog

import (
	"context"
	"encoding/json"
	"fmt"
)

// Identify returns the id of a store's instance, having checked its format. It
// reads only that one record, and fails with [ErrEmpty] if it is not there.
func Identify(ctx context.Context, store Store) (string, error) {
	items, _, err := store.Read(ctx, instanceKey)
	if err != nil {
		return "", err
	}
	if err := checkFormat(items); err != nil {
		return "", err
	}
	var instance Instance
	if err := json.Unmarshal(items[0].Value, &instance); err != nil {
		return "", fmt.Errorf("catalog record %q: %w", instanceKey, err)
	}
	return instance.ID, nil
}
