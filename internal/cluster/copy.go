package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"tabletd/internal/catalog"
	"tabletd/internal/replica"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
)

// pieceHeadBytes is room for what comes before a piece in its reply.
const pieceHeadBytes = 256

// pieceBuffers spare both sides of a copy an allocation for each piece. With a small
// heap, collecting those costs more than the copy does.
var pieceBuffers = sync.Pool{New: func() any { return new([]byte) }}

// pieceReply is a replica.Piece. On the source its data is in a pooled buffer.
type pieceReply struct {
	Sum    uint64
	data   []byte
	buffer *[]byte
}

func (r *pieceReply) appendBulk(dst []byte) []byte {
	if r.buffer != nil {
		defer pieceBuffers.Put(r.buffer)
	}
	return append(dst, r.data...)
}

func (r *pieceReply) parseBulk(b []byte) error {
	r.data = b // a reply is its caller's to keep
	return nil
}

type shipmentReply struct{ standby.Shipment }

func (r *shipmentReply) appendBulk(dst []byte) []byte {
	for _, b := range r.Batches {
		dst = append(binary.AppendUvarint(dst, uint64(len(b.Records))), b.Records...)
	}
	return dst
}

func (r *shipmentReply) parseBulk(b []byte) error {
	for i := range r.Batches {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b)-n) {
			return errors.New("a shipment of log records is cut short")
		}
		r.Batches[i].Records, b = b[n:n+int(size)], b[n+int(size):]
	}
	return nil
}

var (
	beginCopy = newMethod("beginCopy", func(h *Host, ctx context.Context, b *standby.Begin) (standby.Listing, error) {
		return h.BeginCopy(ctx, b)
	})
	readCopy = newMethod("readCopy", func(h *Host, ctx context.Context, r *standby.Read) (pieceReply, error) {
		buffer := pieceBuffers.Get().(*[]byte)
		piece, err := h.ReadCopy(ctx, r, buffer)
		return pieceReply{piece.Sum, piece.Data, buffer}, err
	})
	startCopy = newMethod("startCopy", func(h *Host, _ context.Context, id *standby.SessionID) (standby.Backlog, error) {
		return h.StartCopy(*id)
	})
	pollCopy = newMethod("pollCopies", func(h *Host, ctx context.Context, p *standby.Poll) (shipmentReply, error) {
		shipment, err := h.PollCopies(ctx, p)
		return shipmentReply{shipment}, err
	})
	catchUp = newMethod("catchUp", func(h *Host, ctx context.Context, c *standby.CatchUp) ([]catalog.Ref, error) {
		return h.standbys.CatchUp(ctx, c)
	})
	copiesOf = newMethod("copies", func(h *Host, _ context.Context, table *catalog.TableID) (Copies, error) {
		return h.LocalCopies(*table), nil
	})
)

// source is another member, as a [standby.Source].
type source struct {
	host   *Host
	member *catalog.Member
}

func (s source) Begin(ctx context.Context, b *standby.Begin) (standby.Listing, error) {
	return beginCopy.call(ctx, s.host, s.member, b)
}

func (s source) Read(ctx context.Context, r *standby.Read) (replica.Piece, error) {
	if r.SumOnly {
		reply, err := readCopy.call(ctx, s.host, s.member, r)
		return replica.Piece{Sum: reply.Sum}, err
	}
	buffer := pieceBuffers.Get().(*[]byte)
	*buffer = slices.Grow((*buffer)[:0], pieceHeadBytes+int(r.Length))
	reply, err := readCopy.callInto(ctx, s.host, s.member, r, *buffer)
	return replica.Piece{Sum: reply.Sum, Data: reply.data, Free: func() { pieceBuffers.Put(buffer) }}, err
}

func (s source) Start(ctx context.Context, id standby.SessionID) (standby.Backlog, error) {
	return startCopy.call(ctx, s.host, s.member, &id)
}

func (s source) Poll(ctx context.Context, p *standby.Poll) (standby.Shipment, error) {
	reply, err := pollCopy.call(ctx, s.host, s.member, p)
	return reply.Shipment, err
}

func (h *Host) newKeeper(store *replica.Store) *standby.Keeper {
	return standby.New(h.life, standby.Options{
		Catalog: h.catalog, Store: store, Home: h.Home(), Limits: h.Limits, Logger: h.logger, Intact: h.Intact,
		Dial: func(m *catalog.Member) standby.Source { return source{h, m} },
		Held: func(ctx context.Context, files []catalog.File) ([]catalog.File, error) {
			held, err := h.holding(ctx, tserver.Stored{Files: files})
			return held.Files, err
		},
	})
}

// Copies is one server's part in tablet copies.
type Copies struct {
	// Sent are those that it is the source of, and Kept its replicas.
	Sent       []tserver.CopyStatus
	Kept       []standby.ReplicaStatus
	SentTotals tserver.CopyTotals
	KeptTotals standby.Totals
	// Promotions counts the tablets that it has taken over in this run.
	Promotions uint64
}

// LocalCopies describes this server's, of one table or, with "", of all.
func (h *Host) LocalCopies(table catalog.TableID) Copies {
	c := Copies{SentTotals: h.CopyTotals(), KeptTotals: h.standbys.Totals(), Promotions: h.counts.promotions.Load()}
	for id := range h.catalog.Meta().Tables {
		if table == "" || id == table {
			c.Sent = append(c.Sent, h.Copies(id)...)
		}
	}
	for _, r := range h.standbys.Replicas() {
		if table == "" || r.Table == table {
			c.Kept = append(c.Kept, r)
		}
	}
	return c
}

// CopiesOf is LocalCopies on a member.
func (h *Host) CopiesOf(ctx context.Context, member *catalog.Member, table catalog.TableID) (Copies, error) {
	return copiesOf.call(ctx, h, member, &table)
}
