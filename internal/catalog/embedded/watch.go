package embedded

import (
	"context"
	"strings"

	"tabletd/internal/catalog"
)

// A watcher that falls further behind than either limit is cut off.
const (
	maxHistoryTxns  = 1 << 15
	maxHistoryBytes = 16 << 20
)

// history holds the writes of the latest revisions, one entry for each.
type history struct {
	entries []historyEntry
	bytes   int
	grown   chan struct{}
}

type historyEntry struct {
	writes []catalog.Write
	bytes  int
}

func (h *history) add(writes []catalog.Write, bytes int) {
	h.entries = append(h.entries, historyEntry{writes, bytes})
	h.bytes += bytes
	for len(h.entries) > maxHistoryTxns || h.bytes > maxHistoryBytes {
		h.bytes -= h.entries[0].bytes
		h.entries[0] = historyEntry{}
		h.entries = h.entries[1:]
	}
}

func (h *history) wakeWatchers() {
	close(h.grown)
	h.grown = make(chan struct{})
}

// Watch implements [catalog.Store]. An event holds only the writes under prefix.
// History starts when the store is opened.
func (s *Store) Watch(ctx context.Context, prefix string, after catalog.Version) <-chan catalog.Event {
	events := make(chan catalog.Event)
	go func() {
		defer close(events)
		for s.checkUsable(ctx) == nil {
			writes, notYet, ok := s.writesAfter(after)
			if !ok {
				return
			}
			var out chan<- catalog.Event
			if notYet == nil {
				after++
				if writes = writesUnder(prefix, writes); len(writes) == 0 {
					continue
				}
				out = events
			}
			select {
			case out <- catalog.Event{Version: after, Writes: writes}:
			case <-notYet:
			case <-ctx.Done():
			case <-s.closing:
			}
		}
	}()
	return events
}

// writesAfter returns the writes of the next revision, or else a channel to
// wait on. ok is false if they have been forgotten.
func (s *Store) writesAfter(after catalog.Version) (writes []catalog.Write, notYet <-chan struct{}, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	beforeOldest := s.contents.revision - catalog.Version(len(s.history.entries))
	switch {
	case after >= s.contents.revision:
		return nil, s.history.grown, true
	case after < beforeOldest:
		return nil, nil, false
	}
	return s.history.entries[after-beforeOldest].writes, nil, true
}

func writesUnder(prefix string, writes []catalog.Write) []catalog.Write {
	var under []catalog.Write
	for _, w := range writes {
		if strings.HasPrefix(w.Key, prefix) {
			under = append(under, w)
		}
	}
	return copyWrites(under)
}
