package rfile

// Survey walks the index, and reads no data. For each block of each group, in order, it
// gives the size before compression and a row that is no lower than any in it, which is
// valid during the call. It returns the most memory that reading all groups side by side
// takes, and refuses a file whose blocks would pass one [Reader]'s limit.
func (f *File) Survey(visit func(row []byte, rawBytes int64)) (heldBytes int64, _ error) {
	var rootBytes int64
	for group, root := range f.roots {
		index := f.walkIndex(group, &loader{container: f.container}, nil)
		var largest int64
		for index.next() {
			size := min(max(index.block.rawBytes, 0), maxBlockBytes) // reading refuses any other
			largest = max(largest, index.loader.heldBytes+size)
			visit(index.block.key.Row, size)
		}
		if index.err != nil {
			return 0, index.err
		}
		if heldBytes, rootBytes = heldBytes+largest, rootBytes+int64(len(root.table)); heldBytes > maxHeldBytes {
			return 0, unsupportedf("its groups need more than %d MiB at once", maxHeldBytes>>20)
		}
	}
	return heldBytes + rootBytes, nil
}
