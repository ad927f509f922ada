package rfile

import "tabletd/cell"

// AppendPair appends a whole key and its value, as an export's metadata.bin has them.
func AppendPair(dst []byte, e *cell.Entry) []byte {
	out := encoder(dst)
	out.key(&e.Key)
	out.int32(len(e.Value))
	out.bytes(e.Value)
	return out
}

// CutPair reads what AppendPair wrote. The entry points into b.
func CutPair(b []byte) (e cell.Entry, rest []byte, ok bool) {
	d := decoder{b: b}
	e.Key = d.key()
	e.Value = d.take(d.int32())
	return e, b[d.at:], !d.bad
}
