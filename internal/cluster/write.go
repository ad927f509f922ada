package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/tserver"
	"tabletd/memtable"
)

// maxForwardedBytes is the size from which the rest of a server's mutations go in a further call.
const maxForwardedBytes = 16 << 20

// batch is the mutations of a call that go to one member.
type batch struct {
	member *catalog.Member
	// indexes are into the call's mutations, in order.
	indexes []int
	bytes   int64
}

// route sorts the pending mutations by owner, all as of one moment, so that those
// of one row go to one. The rest are for a later try, for the cause given.
func (h *Host) route(id catalog.TableID, pending []int, mutation func(int) *cell.Mutation) (batches []*batch, rest []int, cause, err error) {
	records := h.catalog.LocateAll(id, len(pending), func(i int) []byte { return mutation(pending[i]).Row })
	if records == nil {
		return nil, nil, nil, tserver.ErrTableGone
	}
	byRun := map[catalog.RunID]*batch{}
	var b *batch
	for i, record := range records {
		if i == 0 || record != records[i-1] {
			var known bool
			// Those with no owner differ in why.
			if b, known = byRun[record.Owner]; b == nil {
				m, err := h.owner(record)
				if err != nil && !declined(err) {
					return nil, nil, nil, err
				} else if err != nil {
					cause = err
				} else if !known {
					b = &batch{member: m, indexes: make([]int, 0, len(pending)-i)}
					batches = append(batches, b)
				}
				byRun[record.Owner] = b
			}
		}
		if b == nil || b.bytes >= maxForwardedBytes {
			rest = append(rest, pending[i])
			continue
		}
		if b.indexes = append(b.indexes, pending[i]); b.member.Run != h.run {
			b.bytes += memtable.EncodedSize(mutation(pending[i]))
		}
	}
	return batches, rest, cause, nil
}

// scatter sends n mutations to their owners until each has been taken by one. send
// returns the positions in its batch of those to send again. It returns those never
// taken if it fails: the others may have been applied, by a send that succeeded or not.
func (h *Host) scatter(ctx context.Context, id catalog.TableID, n int, mutation func(int) *cell.Mutation, send func(*batch) ([]int, error)) (pending []int, err error) {
	pending = make([]int, n)
	for i := range pending {
		pending[i] = i
	}
	for p := (patience{host: h}); len(pending) > 0; {
		batches, rest, cause, err := h.route(id, pending, mutation)
		if err != nil {
			return pending, err
		}
		var mu sync.Mutex
		errs := each(batches, func(b *batch) error {
			left, err := send(b)
			mu.Lock()
			defer mu.Unlock()
			if declined(err) {
				rest, cause = append(rest, b.indexes...), err
				return nil
			} else if errors.Is(err, errNoAnswer) {
				h.counts.unknownOutcomes.Add(1)
				return fmt.Errorf("%w: %w", tserver.ErrUnknownOutcome, err)
			} else if err != nil && !isAny(err, tserver.ErrUnknownOutcome, tserver.ErrPartlyWritten) {
				rest = append(rest, b.indexes...)
				return err
			}
			for _, i := range left {
				rest, cause = append(rest, b.indexes[i]), tserver.ErrElsewhere
			}
			return err
		})
		if len(rest) < len(pending) {
			p.advance()
		}
		slices.Sort(rest)
		pending = rest
		if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, tserver.ErrUnknownOutcome) }); i >= 0 {
			return pending, errs[i]
		} else if err := gravest(errs...); err != nil {
			return pending, err
		}
		if cause != nil {
			if err := p.wait(ctx, cause); err != nil {
				return pending, err
			}
		}
	}
	return nil, nil
}

func pick[T any](all []T, indexes []int) []T {
	if len(indexes) == len(all) {
		return all
	}
	picked := make([]T, len(indexes))
	for i, index := range indexes {
		picked[i] = all[index]
	}
	return picked
}

type writeRequest struct {
	Table      catalog.TableID
	Durability cell.Durability

	mutations []cell.Mutation
	decoded   *codec.Updates
	pooled    bool
}

var updatesPool = sync.Pool{New: func() any { return new(codec.Updates) }}

func (r *writeRequest) appendBulk(dst []byte) []byte { return codec.AppendMutations(dst, r.mutations) }

func (r *writeRequest) parseBulk(b []byte) error {
	if r.decoded = new(codec.Updates); len(b) <= maxPooledBytes {
		r.decoded, r.pooled = updatesPool.Get().(*codec.Updates), true
	}
	err := r.decoded.DecodeMutations(b)
	r.mutations = r.decoded.Mutations
	return err
}

func (r *writeRequest) free() {
	if r.pooled {
		r.decoded.Reset()
		updatesPool.Put(r.decoded)
	}
}

var write = newMethod("write", func(h *Host, ctx context.Context, r *writeRequest) ([]int, error) {
	return h.WriteOwn(ctx, r.Table, r.mutations, r.Durability)
})

// Write is [tserver.Server.Write], on whichever servers have the rows.
func (h *Host) Write(ctx context.Context, id catalog.TableID, mutations []cell.Mutation, d cell.Durability) error {
	unwritten, err := h.scatter(ctx, id, len(mutations), func(i int) *cell.Mutation { return &mutations[i] }, func(b *batch) ([]int, error) {
		return write.call(ctx, h, b.member, &writeRequest{Table: id, Durability: d, mutations: pick(mutations, b.indexes)})
	})
	if err != nil && len(unwritten) < len(mutations) {
		return tserver.PartlyWritten(err)
	}
	return err
}

type writeIfRequest struct {
	Table          catalog.TableID
	Mutations      []tserver.Conditional
	Authorizations [][]byte
	Durability     cell.Durability
}

var writeIf = newMethod("writeIf", func(h *Host, ctx context.Context, r *writeIfRequest) ([]tserver.Outcome, error) {
	return h.Server.WriteIf(ctx, r.Table, r.Mutations, r.Authorizations, r.Durability)
})

// WriteIf is [tserver.Server.WriteIf], on whichever servers have the rows. If some
// may have been written, the outcome of any that fails is unknown.
func (h *Host) WriteIf(ctx context.Context, id catalog.TableID, mutations []tserver.Conditional, authorizations [][]byte, d cell.Durability) ([]tserver.Outcome, error) {
	outcomes := slices.Repeat([]tserver.Outcome{tserver.Unknown}, len(mutations))
	untried, err := h.scatter(ctx, id, len(mutations), func(i int) *cell.Mutation { return &mutations[i].Mutation }, func(b *batch) (left []int, _ error) {
		found, err := writeIf.call(ctx, h, b.member, &writeIfRequest{id, pick(mutations, b.indexes), authorizations, d})
		for i, outcome := range found {
			if outcome == tserver.Elsewhere {
				left = append(left, i)
			} else {
				outcomes[b.indexes[i]] = outcome
			}
		}
		return left, err
	})
	if err != nil && len(untried) == len(mutations) {
		return nil, err
	}
	return outcomes, nil
}
