package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/internal/manager"
	"tabletd/internal/rpc/wire"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/thrift/proxy"
)

// maxPooledFrame keeps the decoded form of one huge frame from staying for good.
const maxPooledFrame = 1 << 20

var updatesPool = sync.Pool{New: func() any { return new(codec.Updates) }}

func recycle(u *codec.Updates, call *wire.Call) {
	if len(call.Args) <= maxPooledFrame {
		u.Reset()
		updatesPool.Put(u)
	}
}

// unusable says why some of a call's cells did not become mutations.
func unusable(u *codec.Updates) error {
	switch {
	case !u.HasCells:
		return absent("cells")
	case len(u.Invalid) > 0:
		return manager.Invalidf("%v (rows refused for this or the like: %d)", u.Invalid[0].Err, len(u.Invalid))
	}
	return nil
}

func (h *proxyHandler) updateAndFlush(ctx context.Context, call *wire.Call) error {
	u := updatesPool.Get().(*codec.Updates)
	defer recycle(u, call)
	if err := u.DecodeUpdateAndFlush(call.Protocol, call.Args); err != nil {
		return err
	}
	w, err := ask(ctx, h, u.Credential, func(who security.Principal) (*manager.Writer, error) {
		return h.manager.OpenWriter(who, string(u.Table), cell.DurabilityDefault)
	})
	if err != nil {
		return err
	}
	admitted, refused := w.Admit(ctx, u.Mutations)
	if err := w.Write(ctx, admitted); err != nil {
		return writeError(w.Table(), err) // alone, or it would seem that the others were written
	}
	return writeError(w.Table(), errors.Join(unusable(u), refused))
}

func (h *proxyHandler) CreateWriter(ctx context.Context, credential []byte, table string, options *proxy.WriterOptions) (string, error) {
	return ask(ctx, h, credential, func(who security.Principal) (string, error) {
		if options == nil {
			options = new(proxy.WriterOptions)
		}
		durability, err := durabilityFromProxy(options.Durability)
		if err != nil {
			return "", err
		}
		w, err := h.manager.OpenWriter(who, table, durability)
		if err != nil {
			return "", err
		}
		return h.writers.open(ctx, confirming{w, h.currency}, options.MaxMemory, milliseconds(options.LatencyMs))
	})
}

func (h *proxyHandler) update(ctx context.Context, call *wire.Call) error {
	u := updatesPool.Get().(*codec.Updates)
	defer recycle(u, call)
	if err := u.DecodeUpdate(call.Protocol, call.Args); err != nil {
		_ = h.writers.update(ctx, string(u.Writer), nil, err) // for a flush on another connection
		return err
	}
	if err := h.writers.update(ctx, string(u.Writer), u.Mutations, unusable(u)); err != nil {
		return undelivered(err)
	}
	return nil
}

func undelivered(cause error) error {
	return fmt.Errorf("%w: an update was not delivered: %w", wire.ErrCloseConnection, cause)
}

func (h *proxyHandler) Flush(ctx context.Context, id string) error {
	return flushError(h.writers.flush(ctx, id, false))
}

func (h *proxyHandler) CloseWriter(ctx context.Context, id string) error {
	return flushError(h.writers.flush(ctx, id, true))
}

// conditionalWriter holds nothing that needs freeing.
type conditionalWriter struct{ *manager.ConditionalWriter }

func (conditionalWriter) free(context.Context) {}

func (h *proxyHandler) CreateConditionalWriter(ctx context.Context, credential []byte, table string, options *proxy.ConditionalWriterOptions) (string, error) {
	return ask(ctx, h, credential, func(who security.Principal) (string, error) {
		if options == nil {
			return "", absent("options")
		}
		durability, err := durabilityFromProxy(options.Durability)
		if err != nil {
			return "", err
		}
		w, err := h.manager.OpenConditionalWriter(who, table, options.Authorizations, durability)
		if err != nil {
			return "", err
		}
		return h.conditionals.openHolding(ctx, conditionalWriter{w}, listBytes(options.Authorizations))
	})
}

func (h *proxyHandler) UpdateRowConditionally(ctx context.Context, credential []byte, table string, row []byte, updates *proxy.ConditionalUpdates) (proxy.ConditionalStatus, error) {
	return ask(ctx, h, credential, func(who security.Principal) (proxy.ConditionalStatus, error) {
		w, err := h.manager.OpenConditionalWriter(who, table, nil, cell.DurabilityDefault)
		if err != nil {
			return 0, err
		}
		if row == nil {
			return 0, absent("row")
		}
		statuses, err := writeIf(ctx, w, map[string]*proxy.ConditionalUpdates{string(row): updates})
		return statuses[string(row)], err
	})
}

func (h *proxyHandler) UpdateRowsConditionally(ctx context.Context, id string, updates map[string]*proxy.ConditionalUpdates) (map[string]proxy.ConditionalStatus, error) {
	// The write runs outside the turn, so that threads can share a writer.
	var w conditionalWriter
	err := h.conditionals.use(ctx, id, func(s *session[conditionalWriter]) error {
		w = s.resource
		return nil
	})
	if err == nil {
		err = h.currency.confirm(ctx)
	}
	if err != nil {
		return nil, conditionalError(err)
	}
	statuses, err := writeIf(ctx, w.ConditionalWriter, updates)
	return statuses, conditionalError(err)
}

func writeIf(ctx context.Context, w *manager.ConditionalWriter, updates map[string]*proxy.ConditionalUpdates) (map[string]proxy.ConditionalStatus, error) {
	rows := slices.Sorted(maps.Keys(updates))
	mutations := make([]tserver.Conditional, len(rows))
	for i, row := range rows {
		var err error
		if mutations[i], err = conditionalFromProxy([]byte(row), updates[row]); err != nil {
			return nil, err
		}
	}
	outcomes, err := w.Write(ctx, mutations)
	if err != nil {
		return nil, err
	}
	statuses := make(map[string]proxy.ConditionalStatus, len(rows))
	for i, row := range rows {
		statuses[row] = proxy.ConditionalStatus(outcomes[i])
	}
	return statuses, nil
}

func (h *proxyHandler) CloseConditionalWriter(ctx context.Context, id string) error {
	_ = h.conditionals.closeID(ctx, id) // the call has no way to say that the id is unknown
	return nil
}
