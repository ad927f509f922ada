package signal

import (
	"context"
	"time"
)

// Pause waits until d has passed, or wake, which may be nil, yields. It fails only if ctx has ended.
func Pause(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Nudge wakes the reader of a channel that has room for one notice. It never waits.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
