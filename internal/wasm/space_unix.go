//go:build unix

package wasm

import "golang.org/x/sys/unix"

// reserve returns zeros that cost nothing until they are touched. Being outside
// Go's heap, they grow with no copy, and are given back at once.
func reserve(bytes int) ([]byte, error) {
	return unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func release(space []byte) { _ = unix.Munmap(space) } // it fails only for what Mmap did not return
