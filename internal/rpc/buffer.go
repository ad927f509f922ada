package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"tabletd/cell"
	"tabletd/internal/guard"
)

const (
	// An update larger than maxBufferedUpdate is worth a sync of its own, and is
	// written straight from its frame.
	maxBufferedUpdate = 128 << 10
	maxWriterBuffer   = 2 << 20
	maxTotalBuffer    = 64 << 20

	// defaultLatency is Accumulo's.
	defaultLatency = 2 * time.Minute
)

var errUpdateCrashed = errors.New("the server crashed in an update; its log has the cause")

// destination is where a writer's mutations go: a [manager.Writer].
type destination interface {
	Table() string
	Admit(ctx context.Context, mutations []cell.Mutation) ([]cell.Mutation, error)
	Write(ctx context.Context, admitted []cell.Mutation) error
}

// writers holds the open writers, and bounds what they buffer together.
type writers struct {
	life     context.Context
	sessions *sessions[*writer]
	log      *slog.Logger
	buffered atomic.Int64
	// lost counts the buffers that could not be written as their writers ended.
	lost atomic.Int64
}

// writer gathers small updates, so that each does not pay for a sync. Its first
// failure is final: later updates are dropped, and every flush raises it.
type writer struct {
	all      *writers
	to       destination
	maxBytes int64
	latency  time.Duration

	buffer []cell.Mutation
	bytes  int64
	timer  *time.Timer // runs while the buffer is not empty
	err    error
}

func newWriters(life context.Context, sessions *sessions[*writer], log *slog.Logger) *writers {
	return &writers{life: life, sessions: sessions, log: log}
}

// open takes zero for a default. Like Accumulo, it sends at half of maxMemory.
func (ws *writers) open(ctx context.Context, to destination, maxMemory int64, latency time.Duration) (string, error) {
	w := &writer{all: ws, to: to, maxBytes: maxWriterBuffer, latency: cmp.Or(latency, defaultLatency)}
	if maxMemory > 0 {
		w.maxBytes = min(maxMemory/2, maxWriterBuffer)
	}
	return ws.sessions.open(ctx, w)
}

// update hands mutations to a writer, with the reason why any others that came
// with them were unusable. It fails only if the writer has not heard of them.
func (ws *writers) update(ctx context.Context, id string, mutations []cell.Mutation, unusable error) error {
	return ws.sessions.use(ctx, id, func(s *session[*writer]) error {
		w := s.resource
		if w.err != nil {
			return nil
		}
		w.err = errUpdateCrashed // stays if a constraint panics past its guard, or exits
		admitted, err := w.to.Admit(ctx, mutations)
		if err = errors.Join(unusable, err); err != nil || !w.hold(s.id, admitted) {
			err = errors.Join(err, w.write(ctx, admitted))
		}
		w.err = err
		return nil
	})
}

// flush writes a writer's buffer, and returns its table and its failure.
func (ws *writers) flush(ctx context.Context, id string, closing bool) (table string, err error) {
	err = ws.sessions.use(ctx, id, func(s *session[*writer]) error {
		w := s.resource
		table = w.to.Table()
		earlier := w.err
		w.err = cmp.Or(earlier, errUpdateCrashed)
		w.err = cmp.Or(earlier, w.write(ctx, nil))
		switch {
		case closing && w.err == nil:
			ws.sessions.close(ctx, s)
		case closing: // the id goes on telling of the failure, as in Accumulo
			ws.sessions.markSpent(s)
		}
		return w.err
	})
	return table, err
}

// closeAll writes every buffer.
func (ws *writers) closeAll(ctx context.Context) error {
	before := ws.lost.Load()
	ws.sessions.closeAll(ctx)
	if lost := ws.lost.Load() - before; lost > 0 {
		return fmt.Errorf("the unacknowledged updates of %d open writers could not be written", lost)
	}
	return nil
}

// hold copies mutations into the buffer, if they are few and there is room.
func (w *writer) hold(id string, mutations []cell.Mutation) bool {
	if len(mutations) == 0 {
		return true
	}
	size, small := measure(mutations, min(maxBufferedUpdate, w.maxBytes-w.bytes))
	if !small {
		return false
	}
	if w.all.buffered.Add(size.total) > maxTotalBuffer {
		w.all.buffered.Add(-size.total)
		return false
	}
	w.bytes += size.total
	a, updates := make(arena, 0, size.fields), make([]cell.Update, size.updates)
	for _, m := range mutations {
		n := copy(updates, m.Updates)
		m.Updates, updates = updates[:n:n], updates[n:]
		a.move(&m.Row)
		for i := range m.Updates {
			u := &m.Updates[i]
			a.move(&u.Family, &u.Qualifier, &u.Visibility, &u.Value)
		}
		w.buffer = append(w.buffer, m)
	}
	if w.timer == nil {
		w.timer = time.AfterFunc(w.latency, func() { _, _ = w.all.flush(w.all.life, id, false) }) // the writer keeps a failure
	}
	return true
}

// footprint is the memory that a copy of some mutations takes.
type footprint struct {
	fields, updates int
	total           int64
}

// measure stops early, with ok false, once the total passes limit.
func measure(mutations []cell.Mutation, limit int64) (f footprint, ok bool) {
	for i := range mutations {
		m := &mutations[i]
		f.fields += len(m.Row)
		f.updates += len(m.Updates)
		for j := range m.Updates {
			u := &m.Updates[j]
			f.fields += len(u.Family) + len(u.Qualifier) + len(u.Visibility) + len(u.Value)
		}
		f.total = int64(f.fields + f.updates*int(unsafe.Sizeof(cell.Update{})) + (i+1)*int(unsafe.Sizeof(*m)))
		if f.total > limit {
			return f, false
		}
	}
	return f, true
}

// write writes the buffer and then more, in one batch, and empties the buffer.
func (w *writer) write(ctx context.Context, more []cell.Mutation) error {
	if len(w.buffer) > 0 {
		more = append(w.buffer, more...)
		defer w.dropBuffer()
	}
	return w.to.Write(ctx, more)
}

func (w *writer) dropBuffer() {
	w.timer.Stop()
	w.all.buffered.Add(-w.bytes)
	w.buffer, w.bytes, w.timer = nil, 0, nil
}

func (w *writer) free(ctx context.Context) {
	if n := len(w.buffer); n > 0 {
		if err := w.write(ctx, nil); err != nil {
			w.all.lost.Add(1)
			w.all.log.WarnContext(ctx, "could not write the unacknowledged updates of a writer that was never closed",
				"table", w.to.Table(), "mutations", n, "cause", guard.Redact(err))
		}
	}
}

// arena is one allocation for many small fields.
type arena []byte

// move points each field at a copy of it in the arena.
func (a *arena) move(fields ...*[]byte) {
	for _, field := range fields {
		start := len(*a)
		*a = append(*a, *field...)
		*field = slices.Clip((*a)[start:])
	}
}
