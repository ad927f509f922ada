//go:build !unix

package wasm

func reserve(bytes int) ([]byte, error) { return make([]byte, bytes), nil }

func release([]byte) {}
