// Package volumetest holds what every volume must do, and an object store in
// memory for tests that need no real one.
//
// A Store's lock is held only around its map.
package volumetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"tabletd/volume"
)

// largeBytes is the size of the largest object that Run stores.
const largeBytes = 11 << 20

// Run tests the contract of [volume.Volume]. open returns an empty volume.
func Run(t *testing.T, open func(t *testing.T) volume.Volume) {
	for name, test := range map[string]func(*testing.T, volume.Volume){
		"listing": listing, "ranges": ranges, "taken names": takenNames, "race": race,
		"aborts": aborts, "bad names": badNames, "ended contexts": endedContexts, "space": space,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

// Put stores an object, in several writes.
func Put(ctx context.Context, v volume.Volume, name string, contents []byte) error {
	w, err := v.Create(ctx, name)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(contents, len(contents)/7+1) {
		_, _ = w.Write(chunk) // Commit must report a failure here
	}
	return errors.Join(w.Commit(), w.Abort())
}

// Get reads all of an object.
func Get(ctx context.Context, v volume.Volume, name string) ([]byte, error) {
	o, err := v.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	contents := make([]byte, o.Size())
	_, err = io.ReadFull(io.NewSectionReader(o, 0, o.Size()), contents)
	return contents, errors.Join(err, o.Close())
}

// Noise returns n bytes that depend only on n.
func Noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(p) // it cannot fail
	return p
}

func want(t *testing.T, what string, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

func errOf[T any](_ T, err error) error { return err }

func wantContents(t *testing.T, v volume.Volume, name string, contents []byte) {
	t.Helper()
	if got, err := Get(t.Context(), v, name); err != nil || !bytes.Equal(got, contents) {
		t.Fatalf("%s has %d bytes, %v; want the %d that were written", name, len(got), err, len(contents))
	}
}

func wantListed(t *testing.T, v volume.Volume, dir string, names ...string) {
	t.Helper()
	var listed []volume.ObjectInfo
	for _, name := range names {
		listed = append(listed, volume.ObjectInfo{Name: name, Size: int64(len(name))})
	}
	if got, err := v.List(t.Context(), dir); err != nil || !slices.Equal(got, listed) {
		t.Fatalf("List(%q) = %v, %v; want %v", dir, got, err, listed)
	}
}

func listing(t *testing.T, v volume.Volume) {
	wantListed(t, v, "")
	all := []string{"t/1.x", "t/1/b", "t/10/c", "t/2/a +%é&", "top"}
	for _, name := range slices.Backward(all) {
		want(t, name, Put(t.Context(), v, name, []byte(name)), nil)
		wantContents(t, v, name, []byte(name))
	}
	wantListed(t, v, "", all...)
	wantListed(t, v, ".", all...)
	wantListed(t, v, "t/1", "t/1/b")
	wantListed(t, v, "t/1/", "t/1/b")
	wantListed(t, v, "none")
	for range 2 {
		want(t, "remove", v.Remove(t.Context(), all[3]), nil)
	}
	want(t, "open what was removed", errOf(v.Open(t.Context(), all[3])), fs.ErrNotExist)
	wantListed(t, v, "t", all[:3]...)
}

func ranges(t *testing.T, v volume.Volume) {
	for _, size := range []int{0, 1, 16<<10 - 1, 16 << 10, 16<<10 + 1, largeBytes} {
		name, contents := fmt.Sprint(size), Noise(size)
		want(t, name, Put(t.Context(), v, name, contents), nil)
		wantContents(t, v, name, contents)
		// An object outlives the context that opened it.
		ctx, cancel := context.WithCancel(t.Context())
		o, err := v.Open(ctx, name)
		cancel()
		want(t, name, err, nil)
		var readers sync.WaitGroup
		for _, r := range [][2]int{{0, 1}, {1, 100}, {size / 2, 40 << 10}, {max(size-3, 0), 3}, {max(size-3, 0), 4}, {size, 1}, {size + 5, 1}} {
			readers.Go(func() {
				got, wanted := make([]byte, r[1]), make([]byte, r[1])
				n, err := o.ReadAt(got, int64(r[0]))
				wantN, wantErr := bytes.NewReader(contents).ReadAt(wanted, int64(r[0]))
				if n != wantN || !errors.Is(err, wantErr) || !bytes.Equal(got[:n], wanted[:n]) {
					t.Errorf("%d bytes at %d of %d: got %d, %v; want %d, %v, and the same bytes", r[1], r[0], size, n, err, wantN, wantErr)
				}
			})
		}
		readers.Wait()
		want(t, "close", o.Close(), nil)
	}
}

func takenNames(t *testing.T, v volume.Volume) {
	for _, first := range [][]byte{nil, []byte("first")} {
		name := fmt.Sprint("taken", len(first))
		want(t, "first", Put(t.Context(), v, name, first), nil)
		want(t, "the same contents", Put(t.Context(), v, name, first), fs.ErrExist)
		want(t, "others", Put(t.Context(), v, name, []byte("second")), fs.ErrExist)
		wantContents(t, v, name, first)
	}
	want(t, "a large one", Put(t.Context(), v, "taken5", Noise(largeBytes)), fs.ErrExist)
	wantContents(t, v, "taken5", []byte("first"))
	want(t, "remove", v.Remove(t.Context(), "taken5"), nil)
	want(t, "after its removal", Put(t.Context(), v, "taken5", []byte("third")), nil)
	wantContents(t, v, "taken5", []byte("third"))
}

func race(t *testing.T, v volume.Volume) {
	results := make([]error, 3)
	var writers sync.WaitGroup
	for i := range results {
		writers.Go(func() { results[i] = Put(t.Context(), v, "dir/x", []byte{byte(i)}) })
	}
	writers.Wait()
	winner := slices.Index(results, nil)
	if winner < 0 {
		t.Fatalf("nobody won: %v", results)
	}
	for _, err := range slices.Delete(results, winner, winner+1) {
		want(t, "a loser", err, fs.ErrExist)
	}
	wantContents(t, v, "dir/x", []byte{byte(winner)})
}

func aborts(t *testing.T, v volume.Volume) {
	for _, size := range []int{1, largeBytes} {
		ctx, cancel := context.WithCancel(t.Context())
		w, err := v.Create(ctx, "aborted")
		want(t, "create", err, nil)
		want(t, "write", errOf(w.Write(Noise(size))), nil)
		cancel()
		want(t, "abort", errors.Join(w.Abort(), w.Abort()), nil)
		want(t, "write after it", errOf(w.Write([]byte("x"))), fs.ErrClosed)
		want(t, "commit after it", w.Commit(), fs.ErrClosed)
		wantListed(t, v, "")
	}
}

func badNames(t *testing.T, v volume.Volume) {
	for _, name := range []string{"", ".", "..", "../x", "a/../../x", "/x", "a//b"} {
		want(t, name, errOf(v.Create(t.Context(), name)), fs.ErrInvalid)
		want(t, name, errOf(v.Open(t.Context(), name)), fs.ErrInvalid)
		want(t, name, v.Remove(t.Context(), name), fs.ErrInvalid)
	}
	want(t, "list", errOf(v.List(t.Context(), "..")), fs.ErrInvalid)
}

func endedContexts(t *testing.T, v volume.Volume) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	want(t, "create", errOf(v.Create(ctx, "x")), context.Canceled)
	want(t, "open", errOf(v.Open(ctx, "x")), context.Canceled)
	want(t, "remove", v.Remove(ctx, "x"), context.Canceled)
	want(t, "list", errOf(v.List(ctx, "")), context.Canceled)
	want(t, "space", errOf(v.Space(ctx)), context.Canceled)
}

func space(t *testing.T, v volume.Volume) {
	if s, err := v.Space(t.Context()); err != nil || s.Unlimited == (s.TotalBytes > 0) || s.FreeBytes > s.TotalBytes {
		t.Errorf("got %+v, %v; want a size, or no limit", s, err)
	}
}
