package tserver

import (
	"context"

	"tabletd/internal/codec"
)

const (
	// A scan that has asked for readAheadAfter batches is likely to want more.
	readAheadAfter = 3
	// maxReadingAhead bounds the memory in batches that nobody has asked for yet.
	// Further scanners read on demand.
	maxReadingAhead = 32
)

// readAhead keeps a long scan up to two batches ahead of its caller, so that
// reading overlaps with sending.
type readAhead struct {
	source Scanner
	slots  chan struct{}
	life   context.Context
	end    context.CancelCauseFunc

	asked int
	// batches is nil until a goroutine has taken over the source. It is closed
	// after the last batch, with err set unless that was the scan's end.
	batches chan *codec.Entries
	err     error
}

// newReadAhead reads ahead only while it holds one of slots.
func newReadAhead(source Scanner, slots chan struct{}) *readAhead {
	r := &readAhead{source: source, slots: slots}
	r.life, r.end = context.WithCancelCause(context.Background())
	return r
}

func (r *readAhead) Next(ctx context.Context) (*codec.Entries, error) {
	if r.life.Err() != nil {
		return nil, context.Cause(r.life)
	}
	if r.batches == nil && !r.start() {
		return r.source.Next(ctx)
	}
	select {
	case batch, ok := <-r.batches:
		if !ok {
			return nil, r.err
		}
		return batch, nil
	case <-ctx.Done():
		r.end(context.Cause(ctx))
		r.source.Close()
		return nil, context.Cause(ctx)
	}
}

func (r *readAhead) start() bool {
	if r.asked++; r.asked <= readAheadAfter {
		return false
	}
	select {
	case r.slots <- struct{}{}:
	default:
		return false
	}
	r.batches = make(chan *codec.Entries, 1)
	go func() {
		defer close(r.batches)
		r.err = r.read()
		<-r.slots
	}()
	return true
}

func (r *readAhead) read() error {
	for {
		batch, err := r.source.Next(r.life)
		if batch == nil {
			return err
		}
		select {
		case r.batches <- batch:
		case <-r.life.Done():
			return context.Cause(r.life)
		}
	}
}

func (r *readAhead) Close() {
	r.end(errScannerClosed)
	r.source.Close()
}

func (r *readAhead) PinnedBytes() int64 { return r.source.PinnedBytes() }
