package tserver

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/guard"
)

const (
	// A scan that has not returned this long after it was given up has hung.
	scanHungAfter = time.Second
	// maxHungScans bounds a table's hung scans. Each keeps a snapshot, and on a
	// volume that hangs a thread too. A change of configuration allows as many
	// again, since it may be the repair, up to maxHungScansEver.
	maxHungScans     = 64
	maxHungScansEver = 512
)

// hungScans counts a table's scans that were given up and have not returned.
type hungScans struct {
	total atomic.Int32

	mu sync.Mutex
	// bySettings has no entry of 0.
	bySettings map[*Settings]int
}

// watch admits a read that is wanted until ctx ends. Call returned when it has.
func (s *hungScans) watch(ctx context.Context, settings *Settings) (returned func(), err error) {
	if total := s.total.Load(); total >= maxHungScansEver || total >= maxHungScans && s.under(settings) >= maxHungScans {
		return nil, fmt.Errorf("%w: %d abandoned scans of this table have not returned; repair the iterator or volume that hangs, or restart the server",
			guard.ErrStalled, total)
	}
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-done:
		case <-time.After(scanHungAfter):
			s.add(settings, +1)
			<-done
			s.add(settings, -1)
		}
	})
	return func() { stop(); close(done) }, nil
}

func (s *hungScans) under(settings *Settings) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bySettings[settings]
}

func (s *hungScans) add(settings *Settings, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bySettings == nil {
		s.bySettings = map[*Settings]int{}
	}
	if s.bySettings[settings] += delta; s.bySettings[settings] == 0 {
		delete(s.bySettings, settings)
	}
	s.total.Add(int32(delta))
}
