// Command filters is the benchmark's WebAssembly module: two built-in filters, as a user would write them.
package main

import (
	"bytes"

	"tabletd/cell"
	"tabletd/guest"
)

func init() {
	guest.Register("bench.Slice", func(env guest.Env) (guest.Filter, error) {
		last := []byte(env.Options["maxCq"])
		return func(e *cell.Entry) (bool, error) { return bytes.Compare(e.Key.Qualifier, last) <= 0, nil }, nil
	})
	guest.Register("bench.Grep", func(env guest.Env) (guest.Filter, error) {
		term := []byte(env.Options["term"])
		return func(e *cell.Entry) (bool, error) {
			k := &e.Key
			return bytes.Contains(e.Value, term) || bytes.Contains(k.Row, term) || bytes.Contains(k.Family, term) || bytes.Contains(k.Qualifier, term), nil
		}, nil
	})
}

func main() {}
