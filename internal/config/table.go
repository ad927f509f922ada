package config

import (
	"time"

	"tabletd/cell"
)

// Table is the settings of one table, apart from those that iterators,
// constraints and choosers read for themselves. Sizes and IdleFlush may be as
// large as their types allow, so take care when adding to them.
type Table struct {
	// Durability is never [cell.DurabilityDefault].
	Durability          cell.Durability
	SplitThresholdBytes int64
	MaxEndRowBytes      int64
	// MajcRatio and MaxFiles are at least 1.
	MajcRatio       float64
	MaxFiles        int
	IdleFlush       time.Duration
	SpillQuotaBytes int64
	Standbys        int
	ScanBatchBytes  int
	BlockBytes      int
	Uncompressed    bool
	CacheBlocks     bool
	FailOnDelete    bool
	// DefaultVisibility is nil if there is none. Its syntax is not checked.
	DefaultVisibility []byte
	// Groups is sorted by name, and empty if the grouping is bad.
	Groups []Group
}

var durabilities = map[string]cell.Durability{
	"none":    cell.DurabilityNone,
	"log":     cell.DurabilityLog,
	"flush":   cell.DurabilityFlush,
	"sync":    cell.DurabilitySync,
	"default": cell.DurabilitySync,
}

// ParseTable reads a table's settings from all its layers. A missing key has
// its default. The Table is usable even with an error, so that reads and writes
// can go on while mincs fail: a field whose value cannot be honoured holds its
// default, and the error is the [*ValueError] of the first such field.
func ParseTable(merged map[string]string) (Table, error) {
	r := reader{properties: merged}
	t := Table{
		Durability:          durabilities[r.get(keyDurability).text],
		SplitThresholdBytes: r.get(keySplitThreshold).number,
		MaxEndRowBytes:      r.get(keyMaxEndRow).number,
		// Below 1, a lone file would qualify for compaction for ever.
		MajcRatio:       max(r.get(keyMajcRatio).fraction, 1),
		MaxFiles:        int(r.get(keyMaxFiles).number),
		IdleFlush:       time.Duration(r.get(keyIdleFlush).number),
		SpillQuotaBytes: r.get(keySpillQuota).number,
		Standbys:        int(r.get(keyStandbyCount).number),
		ScanBatchBytes:  int(r.get(keyScanBatch).number),
		BlockBytes:      int(r.get(keyBlockSize).number),
		Uncompressed:    r.get(keyCodec).text == "none",
		CacheBlocks:     r.get(keyCacheBlocks).truth,
		FailOnDelete:    r.get(keyDeleteBehavior).text == "fail",
	}
	if t.MaxFiles == 0 {
		t.MaxFiles = max(int(r.get(keyMaxOpenFiles).number)-1, 1)
	}
	if label := r.get(keyDefaultVisibility).text; label != "" {
		t.DefaultVisibility = []byte(label)
	}
	// Groups change only the layout of files, so a bad grouping is ignored.
	t.Groups, _ = Groups(merged)
	if len(r.errs) > 0 {
		return t, r.errs[0]
	}
	return t, nil
}
