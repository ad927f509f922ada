package iterator_test

import (
	"bytes"
	"fmt"

	"tabletd/cell"
	"tabletd/iterator"
)

// upperCase changes values. Embedding the source passes Seek on.
type upperCase struct {
	iterator.Iterator
	entry cell.Entry
}

func (u *upperCase) Next() (*cell.Entry, error) {
	e, err := u.Iterator.Next()
	if e == nil || err != nil {
		return nil, err
	}
	u.entry = cell.Entry{Key: e.Key, Value: bytes.ToUpper(e.Value)}
	return &u.entry, nil
}

func ExampleRegistry_Register() {
	registry := iterator.NewRegistry()
	err := registry.Register("com.example.UpperCase",
		func(source iterator.Iterator, _ map[string]string, _ iterator.Env) (iterator.Iterator, error) {
			return &upperCase{Iterator: source}, nil
		})
	fmt.Println(err, registry.Has("", "com.example.UpperCase", "java.lang.Object"))
	// Output: <nil> true
}
