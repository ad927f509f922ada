package iterator

import (
	"context"
	"log/slog"
	"math"
	"time"

	"tabletd/cell"
)

// keysOnly empties every value.
type keysOnly struct {
	Iterator
	entry cell.Entry
}

func newKeysOnly(source Iterator, _ map[string]string, _ Env) (Iterator, error) {
	return &keysOnly{Iterator: source}, nil
}

func (k *keysOnly) Next() (*cell.Entry, error) {
	e, err := k.Iterator.Next()
	if e == nil || err != nil {
		return nil, err
	}
	k.entry.Key = e.Key
	return &k.entry, nil
}

// devNull returns nothing.
type devNull struct{}

func newDevNull(Iterator, map[string]string, Env) (Iterator, error) { return devNull{}, nil }

func (devNull) Seek(cell.Range, cell.Families) error { return nil }
func (devNull) Next() (*cell.Entry, error)           { return nil, nil }

// tracer logs seeks and counts of entries, and never their contents.
type tracer struct {
	source  Iterator
	log     *slog.Logger
	entries int64
}

func newDebug(source Iterator, _ map[string]string, env Env) (Iterator, error) {
	return &tracer{source: source, log: slog.With("table_id", env.TableID, "scope", env.Scope, "iterator", env.Name)}, nil
}

func (t *tracer) Seek(r cell.Range, families cell.Families) error {
	t.log.Debug("iterator sought", "has_start", r.Start != nil, "has_stop", r.Stop != nil, "all_families", families.All())
	t.entries = 0
	return t.source.Seek(r, families)
}

func (t *tracer) Next() (*cell.Entry, error) {
	e, err := t.source.Next()
	if e != nil {
		t.entries++
	} else {
		t.log.Debug("iterator ended", "entries", t.entries, "failed", err != nil)
	}
	return e, err
}

// slow sleeps at each entry and each seek.
type slow struct {
	source            Iterator
	ctx               context.Context
	perEntry, perSeek time.Duration
}

func newSlow(source Iterator, options map[string]string, env Env) (Iterator, error) {
	o := optionReader{values: options}
	milliseconds := func(name string) time.Duration {
		return min(time.Duration(o.integer(name, 0)), math.MaxInt64/time.Millisecond) * time.Millisecond
	}
	s := &slow{source, env.Context, milliseconds("sleepTime"), milliseconds("seekSleepTime")}
	return s, o.err
}

func (s *slow) Seek(r cell.Range, families cell.Families) error {
	if err := s.sleep(s.perSeek); err != nil {
		return err
	}
	return s.source.Seek(r, families)
}

func (s *slow) Next() (*cell.Entry, error) {
	e, err := s.source.Next()
	if e == nil || err != nil {
		return nil, err
	}
	return e, s.sleep(s.perEntry)
}

func (s *slow) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}
