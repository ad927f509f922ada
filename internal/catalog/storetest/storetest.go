// Package storetest is the contract that every [catalog.Store] must pass. It
// assumes of versions only that they rise.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"tabletd/internal/catalog"
)

const caseTimeout = time.Minute

// Run tests the stores that open returns. Each must be empty; Run closes it.
func Run(t *testing.T, open func(t *testing.T) catalog.Store) {
	for _, c := range []struct {
		name string
		run  func(*subject)
	}{
		{"reads a prefix in order", readsPrefixInOrder},
		{"an empty value is not a removal", emptyValueIsNotRemoval},
		{"conditions", conditions},
		{"limits", limits},
		{"a key written twice is refused", refusesDuplicateKey},
		{"shares no memory with callers", sharesNoMemory},
		{"concurrent increments are all kept", concurrentIncrements},
		{"a read sees whole transactions", readsWholeTransactions},
		{"watch", watches},
		{"a slow watcher sees no gap", slowWatcher},
		{"an ended context", endedContext},
		{"close", closes},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSubject(t, open(t))
			defer s.close()
			c.run(s)
		})
	}
}

type subject struct {
	*testing.T
	ctx   context.Context
	store catalog.Store
	close func()
}

func newSubject(t *testing.T, store catalog.Store) *subject {
	ctx, cancel := context.WithTimeout(t.Context(), caseTimeout)
	t.Cleanup(cancel)
	return &subject{T: t, ctx: ctx, store: store, close: sync.OnceFunc(func() {
		if err := store.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})}
}

func set(key, value string) catalog.Write { return catalog.Write{Key: key, Value: []byte(value)} }

func item(key, value string, version catalog.Version) catalog.Item {
	return catalog.Item{Key: key, Value: []byte(value), Version: version}
}

func when(key string, version catalog.Version, then ...catalog.Write) catalog.Txn {
	return catalog.Txn{If: []catalog.Condition{{Key: key, Version: version}}, Then: then}
}

func (s *subject) commit(txn catalog.Txn) catalog.Version {
	s.Helper()
	version, err := s.store.Commit(s.ctx, txn)
	if err != nil {
		s.Fatalf("Commit: %v", err)
	}
	return version
}

func (s *subject) write(writes ...catalog.Write) catalog.Version {
	s.Helper()
	return s.commit(catalog.Txn{Then: writes})
}

func (s *subject) wantRefused(txn catalog.Txn, want error) {
	s.Helper()
	if _, err := s.store.Commit(s.ctx, txn); !errors.Is(err, want) {
		s.Fatalf("Commit: got %v, want %v", err, want)
	}
}

func (s *subject) read(prefix string) ([]catalog.Item, catalog.Version) {
	s.Helper()
	items, revision, err := s.store.Read(s.ctx, prefix)
	if err != nil {
		s.Fatalf("Read: %v", err)
	}
	return items, revision
}

func (s *subject) want(prefix string, want ...catalog.Item) {
	s.Helper()
	if got, _ := s.read(prefix); len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
		s.Fatalf("Read(%q) = %v, want %v", prefix, got, want)
	}
}

func (s *subject) next(events <-chan catalog.Event) (catalog.Event, bool) {
	s.Helper()
	select {
	case e, ok := <-events:
		if s.ctx.Err() == nil {
			return e, ok
		}
	case <-s.ctx.Done():
	}
	s.Fatal("the watch neither delivered nor closed")
	return catalog.Event{}, false
}

func (s *subject) wantEvent(events <-chan catalog.Event, version catalog.Version, writes ...catalog.Write) {
	s.Helper()
	want := catalog.Event{Version: version, Writes: writes}
	if got, _ := s.next(events); !reflect.DeepEqual(got, want) {
		s.Fatalf("event %v, want %v", got, want)
	}
}

func readsPrefixInOrder(s *subject) {
	s.want("")
	v1 := s.write(set("b/\xff\xff", "3"), set("b/\x00", "1"), set("b0", "after"), set("b", "before"))
	v2 := s.write(set("b/m", "2"))
	if v1 <= 0 || v2 <= v1 {
		s.Fatalf("versions %d then %d do not rise from above zero", v1, v2)
	}
	s.want("b/", item("b/\x00", "1", v1), item("b/m", "2", v2), item("b/\xff\xff", "3", v1))
	s.want("b/\xff", item("b/\xff\xff", "3", v1))
	s.want("c")
	if all, revision := s.read(""); len(all) != 5 || revision < v2 {
		s.Fatalf("%d items at revision %d, want 5 at %d or later", len(all), revision, v2)
	}
}

func emptyValueIsNotRemoval(s *subject) {
	s.write(set("kept", "x"), set("removed", "x"))
	v := s.write(set("kept", ""), catalog.Write{Key: "removed"}, catalog.Write{Key: "never there"})
	s.want("", item("kept", "", v))
}

func conditions(s *subject) {
	v1 := s.commit(when("k", 0, set("k", "1")))
	s.wantRefused(when("k", 0, set("k", "again")), catalog.ErrConflict)
	s.wantRefused(when("absent", v1, set("k", "other")), catalog.ErrConflict)
	oneOfTwo := when("k", v1, set("k", "half"), set("j", "half"))
	oneOfTwo.If = append(oneOfTwo.If, catalog.Condition{Key: "j", Version: v1})
	s.wantRefused(oneOfTwo, catalog.ErrConflict)
	s.commit(when("k", v1))
	s.wantRefused(when("k", v1+1), catalog.ErrConflict)
	s.want("", item("k", "1", v1))

	// Neither the same value nor a removal brings a version back.
	v2 := s.commit(when("k", v1, set("k", "1")))
	s.wantRefused(when("k", v1, set("k", "stale")), catalog.ErrConflict)
	s.commit(when("k", v2, catalog.Write{Key: "k"}))
	v3 := s.commit(when("k", 0, set("k", "1")))
	s.wantRefused(when("k", v2, set("k", "stale")), catalog.ErrConflict)
	s.want("", item("k", "1", v3))
}

func limits(s *subject) {
	var txn catalog.Txn
	for i := range catalog.MaxTxnOps + 1 {
		txn.If = append(txn.If, catalog.Condition{Key: strconv.Itoa(i)})
		txn.Then = append(txn.Then, set(strconv.Itoa(i), "x"))
	}
	s.wantRefused(catalog.Txn{If: txn.If, Then: txn.Then[1:]}, catalog.ErrTooLarge)
	s.wantRefused(catalog.Txn{If: txn.If[1:], Then: txn.Then}, catalog.ErrTooLarge)
	value := make([]byte, catalog.MaxTxnBytes)
	s.wantRefused(catalog.Txn{Then: []catalog.Write{{Key: "k", Value: value}}}, catalog.ErrTooLarge)
	s.want("")

	s.commit(catalog.Txn{If: txn.If[1:], Then: txn.Then[1:]})
	s.write(catalog.Write{Key: "k", Value: value[1:]})
	if items, _ := s.read("k"); len(items) != 1 || !bytes.Equal(items[0].Value, value[1:]) {
		s.Fatal("the largest value did not read back")
	}
}

func refusesDuplicateKey(s *subject) {
	if _, err := s.store.Commit(s.ctx, catalog.Txn{Then: []catalog.Write{set("k", "1"), set("k", "2")}}); err == nil {
		s.Fatal("Commit succeeded")
	}
	s.want("")
}

func sharesNoMemory(s *subject) {
	_, start := s.read("")
	w := set("k", "value")
	v := s.write(w)
	clear(w.Value)
	items, _ := s.read("")
	clear(items[0].Value)
	e, _ := s.next(s.store.Watch(s.ctx, "", start))
	clear(e.Writes[0].Value)
	s.want("", item("k", "value", v))
	s.wantEvent(s.store.Watch(s.ctx, "", start), v, set("k", "value"))
}

func concurrentIncrements(s *subject) {
	const writers, each = 8, 10
	s.write(set("n", "0"))
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for done := 0; done < each; {
				items, _, err := s.store.Read(s.ctx, "n")
				if err == nil {
					n, _ := strconv.Atoi(string(items[0].Value))
					_, err = s.store.Commit(s.ctx, when("n", items[0].Version, set("n", strconv.Itoa(n+1))))
				}
				if err == nil {
					done++
				} else if !errors.Is(err, catalog.ErrConflict) {
					s.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if items, _ := s.read("n"); string(items[0].Value) != strconv.Itoa(writers*each) {
		s.Fatalf("counted to %s, want %d", items[0].Value, writers*each)
	}
}

func readsWholeTransactions(s *subject) {
	s.write(set("a", ""), set("b", ""))
	var wg sync.WaitGroup
	for writer := range 4 {
		wg.Go(func() {
			for i := range 20 {
				value := fmt.Sprint(writer, i)
				v, err := s.store.Commit(s.ctx, catalog.Txn{Then: []catalog.Write{set("a", value), set("b", value)}})
				items, revision, readErr := s.store.Read(s.ctx, "")
				if err := errors.Join(err, readErr); err != nil {
					s.Error(err)
					return
				}
				if a, b := items[0], items[1]; !bytes.Equal(a.Value, b.Value) || a.Version != b.Version || a.Version < v || a.Version > revision {
					s.Errorf("after version %d, read %v at revision %d", v, items, revision)
				}
			}
		})
	}
	wg.Wait()
}

func watches(s *subject) {
	seen := s.write(set("t/seen", "x"))
	past := s.write(set("t/a", "1"), set("t/b", "2"), set("u/a", "3"))
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	events := s.store.Watch(ctx, "t/", seen)
	s.write(set("u/b", "elsewhere"))
	s.wantRefused(when("t/a", 0, set("t/a", "refused")), catalog.ErrConflict)
	s.wantEvent(events, past, set("t/a", "1"), set("t/b", "2"))
	s.wantEvent(events, s.write(catalog.Write{Key: "t/a"}), catalog.Write{Key: "t/a"})
	s.wantEvent(events, s.write(set("t/b", "")), set("t/b", ""))
	cancel()
	if e, ok := s.next(events); ok {
		s.Fatalf("event %v after the last write", e)
	}
}

func slowWatcher(s *subject) {
	_, start := s.read("")
	events := s.store.Watch(s.ctx, "", start)
	var versions []catalog.Version
	for i := range 200 {
		versions = append(versions, s.write(set("k", strconv.Itoa(i))))
	}
	for _, want := range versions {
		e, ok := s.next(events)
		if !ok {
			return // a store may give up, but not skip
		}
		if e.Version != want {
			s.Fatalf("event at version %d, want %d", e.Version, want)
		}
	}
}

func endedContext(s *subject) {
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	if _, _, err := s.store.Read(ctx, ""); !errors.Is(err, context.Canceled) {
		s.Fatalf("Read: %v", err)
	}
	_, err := s.store.Commit(ctx, catalog.Txn{Then: []catalog.Write{set("k", "1")}})
	if !errors.Is(err, context.Canceled) {
		s.Fatalf("Commit: %v", err)
	}
	var version catalog.Version
	if unknown, ok := errors.AsType[*catalog.UnknownOutcome](err); ok {
		if version, err = unknown.Settle(s.ctx); err != nil {
			s.Fatalf("Settle: %v", err)
		}
	}
	if version == 0 {
		s.want("")
	} else {
		s.want("", item("k", "1", version))
	}
}

func closes(s *subject) {
	_, start := s.read("")
	events := s.store.Watch(s.ctx, "", start)
	s.close()
	if e, ok := s.next(events); ok {
		s.Fatalf("event %v from an empty store", e)
	}
	if _, _, err := s.store.Read(s.ctx, ""); err == nil {
		s.Fatal("Read succeeded after Close")
	}
	if _, err := s.store.Commit(s.ctx, catalog.Txn{Then: []catalog.Write{set("k", "1")}}); err == nil {
		s.Fatal("Commit succeeded after Close")
	}
}
