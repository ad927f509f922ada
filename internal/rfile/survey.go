package rfile

// Blocks walks a group's index, and reads no data. For each block, in order, it gives
// the size before compression and a row that is no lower than any in it, which is
// valid during the call.
func (f *File) Blocks(group int, visit func(row []byte, rawBytes int64)) error {
	index := f.walkIndex(group, &loader{container: f.container}, nil)
	for index.next() {
		visit(index.block.key.Row, index.block.rawBytes)
	}
	return index.err
}
