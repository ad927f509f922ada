package tserver

import (
	"testing"
	"testing/synctest"
	"time"
)

// Shutdown interrupts a pass and at once runs the last, which must not take the
// interrupted operation for a hung volume.
func TestOnlyAnOldOperationCountsAsHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := volumeOp{began: time.Now(), returned: make(chan struct{})}
		time.AfterFunc(interruptedGrace/2, func() { close(slow.returned) })
		if slow.hangs() {
			t.Error("an operation that was about to return counts as hung")
		}
		hung := volumeOp{began: time.Now(), returned: make(chan struct{})}
		for range 2 { // the second look waits no longer
			if !hung.hangs() || time.Since(hung.began) != interruptedGrace {
				t.Errorf("a hung operation was waited for %v", time.Since(hung.began))
			}
		}
		if slow.hangs() {
			t.Error("an old operation that has returned counts as hung")
		}
	})
}
