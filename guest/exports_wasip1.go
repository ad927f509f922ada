package guest

import (
	"slices"
	"unsafe"
)

// These keep what the server has the addresses of from being collected.
var (
	only    instance
	request []byte
)

//go:wasmexport tabletd_v1_buffer
func buffer(size uint32) unsafe.Pointer {
	request = slices.Grow(request[:0], int(size))
	return unsafe.Pointer(unsafe.SliceData(request))
}

//go:wasmexport tabletd_v1_call
func call(size uint32) uint64 {
	response := only.serve(request[:size])
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(response))))<<32 | uint64(len(response))
}
