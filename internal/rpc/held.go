package rpc

import (
	"unsafe"

	"tabletd/cell"
	"tabletd/internal/tserver"
)

// specBytes estimates the memory that a scanner keeps of its request.
func specBytes(spec *tserver.ScanSpec) int64 {
	total := len(spec.Ranges) * int(unsafe.Sizeof(cell.Range{}))
	for i := range spec.Ranges {
		total += keyBytes(spec.Ranges[i].Start) + keyBytes(spec.Ranges[i].Stop)
	}
	for _, c := range spec.Columns {
		total += int(unsafe.Sizeof(c)) + len(c.Family) + len(c.Qualifier)
	}
	for _, s := range spec.Iterators {
		total += int(unsafe.Sizeof(s)) + len(s.Name) + len(s.Class)
		for name, value := range s.Options {
			total += 2*int(unsafe.Sizeof(name)) + len(name) + len(value)
		}
	}
	return int64(total) + listBytes(spec.Authorizations)
}

func keyBytes(k *cell.Key) int {
	if k == nil {
		return 0
	}
	return int(unsafe.Sizeof(*k)) + len(k.Row) + len(k.Family) + len(k.Qualifier) + len(k.Visibility)
}

func listBytes(items [][]byte) (total int64) {
	for _, item := range items {
		total += int64(unsafe.Sizeof(item)) + int64(len(item))
	}
	return total
}
