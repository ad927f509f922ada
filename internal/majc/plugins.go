package majc

import (
	"errors"
	"fmt"
	"strconv"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
)

const (
	pluginPackage     = "org.apache.accumulo.core.client.admin.compaction."
	deletesSelector   = pluginPackage + "TooManyDeletesSelector"
	compressionConfig = pluginPackage + "CompressionConfigurer"

	codecProperty = "table.file.compress.type"
)

// Validate checks a request's selector and configurer.
func Validate(c *catalog.Compaction) error {
	if _, err := Selects(c.Selector, 0, 0); err != nil {
		return err
	}
	_, err := Configure(c.Configurer, config.Table{}, 0)
	return err
}

// Selects reports whether a selector, which may be nil, wants a tablet compacted
// whose files have these counts.
func Selects(selector *catalog.Plugin, entries, deletes int64) (bool, error) {
	if selector == nil {
		return true, nil
	}
	if selector.Class != deletesSelector {
		return false, fmt.Errorf("unknown compaction selector %q: the one built in is %s", selector.Class, deletesSelector)
	}
	threshold := 0.25
	if text, ok := selector.Options["threshold"]; ok {
		var err error
		if threshold, err = strconv.ParseFloat(text, 64); err != nil || !(threshold > 0 && threshold <= 1) {
			return false, fmt.Errorf("the selector's threshold %q is not a number above 0 and at most 1", text)
		}
	}
	// As in Accumulo, deletes are weighed against the entries that are not deletes.
	return deletes > 0 && float64(deletes) >= threshold*float64(entries-deletes), nil
}

// Configure returns the table's settings as a configurer, which may be nil,
// alters them for a majc of that many bytes.
func Configure(configurer *catalog.Plugin, table config.Table, inputBytes int64) (config.Table, error) {
	if configurer == nil {
		return table, nil
	}
	if configurer.Class != compressionConfig {
		return table, fmt.Errorf("unknown compaction configurer %q: the one built in is %s", configurer.Class, compressionConfig)
	}
	size, hasSize := configurer.Options["large.compress.threshold"]
	codec, hasCodec := configurer.Options["large.compress.type"]
	if hasSize != hasCodec {
		return table, errors.New("the configurer needs both large.compress.threshold and large.compress.type, or neither")
	}
	if !hasSize {
		return table, nil
	}
	threshold, err := config.ParseBytes(size)
	if err != nil {
		return table, fmt.Errorf("the configurer's large.compress.threshold: %w", err)
	}
	large, err := config.ParseTable(config.Merge(config.Defaults(), map[string]string{codecProperty: codec}))
	if err != nil {
		return table, fmt.Errorf("the configurer's large.compress.type: %w", err)
	}
	if inputBytes > threshold {
		table.Uncompressed = large.Uncompressed
	}
	return table, nil
}
