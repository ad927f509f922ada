package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"tabletd/internal/codec"
	"tabletd/internal/signal"
	"tabletd/internal/tserver"
)

// partsCheckEvery is how often the scans that are within a row are looked over.
const partsCheckEvery = time.Second

var errNoPart = errors.New("the scan was within a row too large for one batch, and was ended: it was unused for longer than " +
	"general.server.session.idle.max, or such scans kept more flushed memory than tserver.memory.maps.max")

// readRequest begins a part of a scan or, with Part, goes on with one.
type readRequest struct {
	Spec       tserver.ScanSpec
	BatchBytes int
	Part       string
}

type readReply struct {
	tserver.Position
	// Part is set if the batch ends within a row.
	Part    string
	entries *codec.Entries
}

func (r *readReply) appendBulk(dst []byte) []byte {
	if r.entries == nil {
		return dst
	}
	defer r.entries.Free()
	return r.entries.AppendTo(dst)
}

func (r *readReply) parseBulk(b []byte) (err error) {
	if len(b) > 0 {
		r.entries, err = codec.ParseEntries(b)
	}
	return err
}

var read = newMethod("read", func(h *Host, ctx context.Context, r *readRequest) (reply readReply, err error) {
	var part *tserver.Part
	if r.Part == "" {
		part = h.ScanPart(r.Spec, r.BatchBytes)
	} else if part = h.parts.take(r.Part); part == nil {
		return reply, errNoPart
	}
	reply.entries, reply.Position, err = part.Read(ctx)
	if err == nil && reply.MidRow {
		reply.Part, err = h.parts.keep(part, h.Limits().MaxScanners)
	}
	if reply.Part == "" {
		part.Close()
	}
	return reply, err
})

var closePart = newAction("closePart", func(h *Host, _ context.Context, id *string) error {
	h.parts.close(*id)
	return nil
})

// parts holds the scans that are within a row of one of this server's tablets.
type parts struct {
	mu   sync.Mutex
	byID map[string]idlePart
}

type idlePart struct {
	*tserver.Part
	id    string
	since time.Time
}

func (ps *parts) keep(part *tserver.Part, limit int) (id string, err error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.byID) >= limit {
		return "", fmt.Errorf("%d scans are within large rows on the tablet's server, which is the limit set by general.server.scanners.max", limit)
	} else if ps.byID == nil {
		ps.byID = map[string]idlePart{}
	}
	id = rand.Text()
	ps.byID[id] = idlePart{part, id, time.Now()}
	return id, nil
}

func (ps *parts) take(id string) *tserver.Part {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	defer delete(ps.byID, id)
	return ps.byID[id].Part
}

func (ps *parts) close(id string) {
	if part := ps.take(id); part != nil {
		part.Close()
	}
}

// trim ends those that have been idle for too long, and the idlest of those that keep too much.
func (ps *parts) trim(idle time.Duration, maxPinnedBytes int64) {
	ps.mu.Lock()
	latestFirst := slices.SortedFunc(maps.Values(ps.byID), func(a, b idlePart) int { return b.since.Compare(a.since) })
	ps.mu.Unlock()
	var pinned int64
	for i, part := range latestFirst {
		own := part.PinnedBytes()
		if pinned += own; time.Since(part.since) >= idle || i > 0 && own > 0 && pinned > maxPinnedBytes {
			ps.close(part.id)
		}
	}
}

func (h *Host) expireParts(ctx context.Context) {
	for signal.Pause(ctx, partsCheckEvery, nil) == nil {
		limits := h.Limits()
		h.parts.trim(limits.SessionIdle, limits.MemoryBytes)
	}
	h.parts.trim(0, 0)
}
