package stress

import (
	"fmt"
	"time"
)

// ending is how a server's life ends.
type ending int

const (
	killAtStart ending = iota
	killUnderWrites
	killWhenIdle
	killAtShutdown
	terminate
)

// endings has each as often as it is to be drawn.
var endings = []ending{
	killAtStart, killAtStart, killAtStart, killWhenIdle, killWhenIdle, killAtShutdown, terminate,
	killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites,
	killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites, killUnderWrites,
}

// plan is what is to happen in one life.
type plan struct {
	ending ending
	// batches are spread over at least this span of time.
	batches int
	span    time.Duration
	// Settings change after this share of the batches, and then ingest rests.
	turn float64
	rest time.Duration
	// delay comes just before the last signal.
	delay time.Duration
}

// plan draws a life. Each takes a share of the cells that are left, so that
// cells and kills run out together.
func (s *soak) plan() plan {
	r := s.random
	upTo := func(d time.Duration) time.Duration { return time.Duration(r.Float64() * float64(d)) }
	p := plan{ending: endings[r.IntN(len(endings))], span: upTo(400 * time.Millisecond), turn: r.Float64()}
	left := s.Cells - min(s.cells.Load(), s.Cells)
	share := float64(left) / float64(s.Kills-s.summary.Kills)
	// The factor's mean is above 1, since a life that is killed at its start takes none.
	p.batches = int(min(share*(0.05+2.2*r.Float64()), float64(left)))/int(s.batchCells) + 1
	if r.IntN(5) == 0 {
		p.rest = upTo(300 * time.Millisecond)
	}
	p.delay = upTo(map[ending]time.Duration{
		killAtStart:     max(s.startTook, 20*time.Millisecond) * 5 / 4,
		killUnderWrites: 2 * time.Millisecond,
		killWhenIdle:    300 * time.Millisecond,
		killAtShutdown:  50 * time.Millisecond,
	}[p.ending])
	return p
}

func (p plan) carryOut(l *life) error {
	if p.ending == killAtStart {
		pause(l.ctx, p.delay)
		select {
		case <-l.server.Ready:
		default:
			l.summary.KillsAtStart++
		}
		return l.kill()
	}
	if err := l.begin(); err != nil {
		return err
	}
	l.startWriters()
	l.startCallers()
	early, interval := int(p.turn*float64(p.batches)), p.span/time.Duration(p.batches)
	l.feed(early, interval)
	for _, lane := range l.lanes {
		if err := lane.turnFault(l); err != nil {
			return err
		}
	}
	pause(l.ctx, p.rest)
	l.feed(p.batches-early, interval)
	if err := l.count(); err != nil {
		return err
	}
	if p.ending != killWhenIdle {
		l.feed(laneCount*writersPerLane, 0) // every connection has a write in flight
	}
	switch p.ending {
	case terminate:
		l.summary.Terminations++
		return l.terminate()
	case killAtShutdown:
		l.server.Terminate()
	}
	pause(l.ctx, p.delay)
	return l.kill()
}

// finish is the last life. It repairs the settings, writes the cells that are
// left, and verifies every table.
func (l *life) finish() error {
	if err := l.begin(); err != nil {
		return err
	}
	for _, lane := range l.lanes {
		if err := lane.repairForGood(l); err != nil {
			return err
		}
	}
	l.startWriters()
	left := l.Cells - min(l.cells.Load(), l.Cells)
	l.feed(int((left+l.batchCells-1)/l.batchCells), 0)
	l.stopWorkers()
	if err := l.count(); err != nil {
		return err
	}
	var verified uint64
	for _, t := range l.tables {
		if err := l.client.Proxy.OnlineTable(l.ctx, l.client.Credential, t.table, true); err != nil {
			return fmt.Errorf("bring table %s online: %w", t.table, err)
		}
		verdict, err := l.verify(l.ctx, l.client, t)
		if err != nil {
			return err
		}
		verified, l.summary.Landed = verified+verdict.Acknowledged, l.summary.Landed+verdict.Landed
	}
	if verified != l.cells.Load() || verified < l.Cells {
		return fmt.Errorf("%d cells were verified, of %d acknowledged and %d asked for", verified, l.cells.Load(), l.Cells)
	}
	return l.terminate()
}
