// Command unruly is a guest for tests, which misbehaves as its options or its input say.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"tabletd/cell"
	"tabletd/guest"
)

var (
	hoard [][]byte
	seen  []string
	sink  byte
)

// misbehave quotes the value wherever it can.
func misbehave(how string, value []byte) error {
	switch how {
	case "errs":
		return errors.New("cannot stand " + string(value))
	case "panics":
		panic("cannot stand " + string(value))
	case "traps":
		fmt.Println("cannot stand", string(value))
		fmt.Fprintln(os.Stderr, "cannot stand", string(value))
		sink = *(*byte)(unsafe.Add(unsafe.Pointer(&sink), 3<<30))
	case "exits":
		fmt.Fprintln(os.Stderr, "cannot stand", string(value))
		os.Exit(3)
	case "loops":
		for {
			sink++
		}
	case "sleeps":
		time.Sleep(time.Hour)
	case "grows":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "litters":
		hoard = [][]byte{make([]byte, 256<<10)}
	}
	return nil
}

func transform(how, path string, row []cell.Entry) []cell.Entry {
	switch how {
	case "reverses":
		slices.Reverse(row)
	case "strays":
		row[0].Key.Row = []byte("zzz")
	case "floods":
		row[0].Value = make([]byte, 9<<20)
		return row[:1]
	case "remembers":
		for _, e := range row {
			if !slices.Contains(seen, string(e.Value)) {
				seen = append(seen, string(e.Value))
			}
		}
		row[0].Value = fmt.Append(nil, seen)
		return row[:1]
	case "looks":
		_, readErr := os.ReadFile(path)
		row[0].Value = fmt.Appendf(nil, "read=%v wrote=%v descriptor=%v environment=%d arguments=%d", readErr == nil,
			os.WriteFile(path+".new", nil, 0o600) == nil, syscall.Fstat(3, new(syscall.Stat_t)) == nil, len(os.Environ()), len(os.Args))
		return row[:1]
	case "listens":
		row[0].Value = fmt.Append(nil, trySockets())
		return row[:1]
	}
	return row
}

//go:wasmimport wasi_snapshot_preview1 sock_accept
func sockAccept(fd, flags uint32, accepted unsafe.Pointer) syscall.Errno

//go:wasmimport wasi_snapshot_preview1 sock_send
func sockSend(fd uint32, vectors unsafe.Pointer, count, flags uint32, sent unsafe.Pointer) syscall.Errno

//go:wasmimport wasi_snapshot_preview1 sock_recv
func sockRecv(fd uint32, vectors unsafe.Pointer, count, flags uint32, received, resultFlags unsafe.Pointer) syscall.Errno

// trySockets counts the outcomes of each call on the descriptors 3 to 255. WASI has no call that
// makes a socket, so these are all that a guest could have. It passes no data, and never blocks.
func trySockets() map[string]int {
	outcomes := map[string]int{}
	var results [2]uint32
	first, second := unsafe.Pointer(&results[0]), unsafe.Pointer(&results[1])
	for fd := uint32(3); fd <= 255; fd++ {
		_ = syscall.SetNonblock(int(fd), true) // it fails unless there is such a descriptor
		outcomes[fmt.Sprintf("accept=%d", sockAccept(fd, 0, first))]++
		outcomes[fmt.Sprintf("send=%d", sockSend(fd, nil, 0, 0, first))]++
		outcomes[fmt.Sprintf("recv=%d", sockRecv(fd, nil, 0, 0, first, second))]++
	}
	return outcomes
}

func init() {
	// The examples' module has a class of this name that works.
	guest.Register("example.HasTag", func(env guest.Env) (guest.Filter, error) {
		return func(e *cell.Entry) (bool, error) { return true, misbehave(env.Options["how"], e.Value) }, nil
	})
	guest.Register("test.Rows", func(env guest.Env) (guest.Transformer, error) {
		return func(row []cell.Entry) ([]cell.Entry, error) {
			return transform(env.Options["how"], env.Options["path"], row), nil
		}, nil
	})
	guest.Register("test.Check", func(env guest.Env) (guest.Constraint, error) {
		return func(m *cell.Mutation) []guest.Violation {
			value := m.Updates[0].Value
			if misbehave(string(value), value) != nil {
				return []guest.Violation{{Code: 7, Description: fmt.Sprintf("not from %s with %s", env.User, env.Authorizations)}}
			}
			return nil
		}, nil
	})
}

func main() {}
