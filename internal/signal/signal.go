// Package signal wakes goroutines: a condition variable that works in a select, and
// pauses that a notice ends.
//
// A waiter takes the channel first and checks its condition after, so that no
// notice is missed. Its one lock is a leaf.
package signal

import "sync"

// Broadcast wakes all who wait. The zero value is ready.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Notify closes.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Notify wakes everyone who has called Next.
func (b *Broadcast) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
