package cells

import (
	"fmt"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"tabletd/cell"
)

// Digest sums up some cells, whatever order they come in.
type Digest struct {
	Count int
	Sum   uint64
}

// Add takes in one cell.
func (d *Digest) Add(key *cell.Key, value []byte) {
	// The rotations keep fields from trading places unseen.
	h := uint64(key.Timestamp) ^ xxhash.Sum64(key.Row) ^
		bits.RotateLeft64(xxhash.Sum64(key.Family), 13) ^
		bits.RotateLeft64(xxhash.Sum64(key.Qualifier), 26) ^
		bits.RotateLeft64(xxhash.Sum64(value), 39)
	if len(key.Visibility) > 0 {
		h ^= bits.RotateLeft64(xxhash.Sum64(key.Visibility), 52)
	}
	d.Count++
	d.Sum += scramble(h)
}

// Merge takes in the cells of another digest.
func (d *Digest) Merge(o Digest) {
	d.Count += o.Count
	d.Sum += o.Sum
}

// Check fails unless d is of the same cells as want.
func (d *Digest) Check(want Digest) error {
	if *d != want {
		return fmt.Errorf("wrong result: %d cells with checksum %016x, want %d with %016x", d.Count, d.Sum, want.Count, want.Sum)
	}
	return nil
}

// Digest returns what a correct read of the set gives.
func (s Set) Digest() (d Digest) {
	g := NewGenerator(s, PerBatch)
	for offset := 0; offset < s.Count; offset += PerBatch {
		for _, m := range g.Batch(offset) {
			u := &m.Updates[0]
			d.Add(&cell.Key{Row: m.Row, Family: u.Family, Qualifier: u.Qualifier, Visibility: u.Visibility, Timestamp: u.Timestamp}, u.Value)
		}
	}
	return d
}
