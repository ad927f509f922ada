package rpc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/internal/manager"
	"tabletd/internal/rpc/wire"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/thrift/proxy"
)

// scanner is an open scan. Only its pager changes.
type scanner struct {
	pager
	scan   *manager.Scan
	kind   proxy.ScanType
	client string
	opened time.Time
}

func (s *scanner) free(context.Context) { s.scan.Close() }

func (h *proxyHandler) CreateScanner(ctx context.Context, credential []byte, table string, options *proxy.ScanOptions) (string, error) {
	return ask(ctx, h, credential, func(who security.Principal) (string, error) {
		if options == nil {
			options = new(proxy.ScanOptions)
		}
		spec, err := scanSpec([]cell.Range{codec.RangeFromProxy(options.Range)}, options.Columns, options.Iterators, options.Authorizations)
		if err != nil {
			return "", err
		}
		return h.openScanner(ctx, who, table, spec, proxy.ScanType_SINGLE)
	})
}

func (h *proxyHandler) createBatchScanner(ctx context.Context, call *wire.Call) error {
	args, ranges, count, err := codec.DecodeCreateBatchScanner(call.Protocol, call.Args, h.maxRanges)
	if err != nil {
		return err
	}
	id, err := ask(ctx, h, args.Credential, func(who security.Principal) (string, error) {
		switch {
		case args.Options == nil:
			return "", absent("options")
		case ranges == nil:
			ranges = []cell.Range{{}}
		case count == 0:
			return "", manager.Invalidf("ranges must not be empty: leave it out to scan the whole table")
		case count > h.maxRanges:
			return "", manager.Invalidf("%d ranges are over the limit of %d set by general.server.scan.ranges.max", count, h.maxRanges)
		}
		for i := range ranges {
			ranges[i].StartInclusive, ranges[i].StopInclusive = true, false // as Accumulo does
		}
		spec, err := scanSpec(ranges, args.Options.Columns, args.Options.Iterators, args.Options.Authorizations)
		if err != nil {
			return "", err
		}
		return h.openScanner(ctx, who, args.TableName, spec, proxy.ScanType_BATCH)
	})
	if err == nil {
		call.Reply, err = codec.Append(call.Reply, call.Protocol, &proxy.AccumuloProxyCreateBatchScannerResult{Success: &id})
	}
	return err
}

func scanSpec(ranges []cell.Range, columns []*proxy.ScanColumn, iterators []*proxy.IteratorSetting, authorizations [][]byte) (spec tserver.ScanSpec, err error) {
	for _, r := range ranges {
		if err := checkRange(r); err != nil {
			return spec, err
		}
		alignToCells(r)
	}
	spec.Ranges, spec.Authorizations = ranges, authorizations
	for _, c := range columns {
		if c.ColFamily == nil {
			return spec, absent("a column's colFamily")
		}
		spec.Columns = append(spec.Columns, tserver.Column{Family: c.ColFamily, Qualifier: c.ColQualifier, HasQualifier: c.ColQualifier != nil})
	}
	spec.Iterators, err = settingsFromProxy(iterators)
	return spec, err
}

func (h *proxyHandler) openScanner(ctx context.Context, who security.Principal, table string, spec tserver.ScanSpec, kind proxy.ScanType) (string, error) {
	held := specBytes(&spec)
	scan, err := h.manager.OpenScan(who, table, spec)
	if err != nil {
		return "", err
	}
	s := &scanner{pager: pager{source: scan}, scan: scan, kind: kind, client: wire.ClientAddress(ctx), opened: time.Now()}
	return h.scanners.openHolding(ctx, s, held)
}

// read runs a call that hands out entries. A failure closes the scanner, unless
// asking for less would cure it.
func (h *proxyHandler) read(ctx context.Context, call *wire.Call, page func(s *scanner, k int) error) error {
	id, k, err := codec.DecodeNext(call.Protocol, call.Args)
	if err != nil {
		return err
	}
	return readError(h.scanners.use(ctx, string(id), func(s *session[*scanner]) error {
		err := h.mayRead(ctx, s.resource)
		if err == nil {
			err = page(s.resource, int(k))
		}
		switch {
		case errors.Is(err, errPageTooLarge):
			h.scanners.markBloated(ctx, s)
			return tooLarge(k <= 1 || s.resource.size(1) > call.MaxReply, call.MaxReply-codec.FramePrefix)
		case err != nil && !errors.Is(err, errNoMoreEntries):
			h.scanners.close(ctx, s)
		case s.resource.exhausted():
			h.scanners.markSpent(s)
		}
		return err
	}))
}

// tooLarge advises asking for fewer entries only where that can help.
func tooLarge(firstEntry bool, limit int) error {
	what, advice := "the entries asked for pass", "the scanner has not moved, so ask for fewer"
	if firstEntry {
		what, advice = "the next entry alone passes", "raise that, or pack less into one entry"
	}
	return fmt.Errorf("%s: %s the limit of %d bytes set by general.server.message.size.max; %s", codec.ReplyTooLarge, what, limit, advice)
}

func (h *proxyHandler) nextK(ctx context.Context, call *wire.Call) error {
	return h.read(ctx, call, func(s *scanner, k int) error {
		n, err := s.peek(ctx, max(k, 0), call.MaxReply)
		if err != nil {
			return err
		}
		if call.Reply = codec.AppendPage(call.Reply, call.Protocol, s.spans(n), n == k); len(call.Reply) > call.MaxReply {
			return errPageTooLarge
		}
		s.skip(n)
		return nil
	})
}

func (h *proxyHandler) nextEntry(ctx context.Context, call *wire.Call) error {
	return h.read(ctx, call, func(s *scanner, _ int) error {
		n, err := s.peek(ctx, 2, math.MaxInt)
		switch {
		case n == 0 && err != nil:
			return err
		case n == 0:
			return errNoMoreEntries
		}
		// If looking ahead failed, the next call raises that.
		call.Reply = codec.AppendNextEntry(call.Reply, call.Protocol, s.spans(1)[0], n > 1 || err != nil)
		if len(call.Reply) > call.MaxReply {
			return errPageTooLarge
		}
		s.skip(1)
		return nil
	})
}

func (h *proxyHandler) HasNext(ctx context.Context, id string) (has bool, err error) {
	err = h.scanners.use(ctx, id, func(s *session[*scanner]) error {
		if err := h.mayRead(ctx, s.resource); err != nil {
			return err
		}
		n, err := s.resource.peek(ctx, 1, math.MaxInt)
		if has = n > 0; s.resource.exhausted() {
			h.scanners.markSpent(s)
		}
		return err
	})
	return has, proxyError(err)
}

func (h *proxyHandler) CloseScanner(ctx context.Context, id string) error {
	s, ok := h.scanners.find(id)
	if !ok {
		return proxyError(&unknownSession{scannerKind})
	}
	// A read may hold the turn for as long as its filters find nothing, so end it first.
	s.scan.Close()
	_ = h.scanners.closeID(ctx, id) // the read that failed may have done so
	return nil
}

func (h *proxyHandler) GetActiveScans(ctx context.Context, credential []byte, address string) ([]*proxy.ActiveScan, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([]*proxy.ActiveScan, error) {
		other := h.relay.at(address)
		if other != nil {
			address = h.manager.Address() // that one is known to be a server's
		}
		if err := h.manager.CheckServer(who, address, security.ToOperate); err != nil {
			return nil, err
		}
		if other != nil {
			return h.relay.activeScans(ctx, other)
		}
		return h.activeScans(), nil
	})
}

func (h *proxyHandler) activeScans() []*proxy.ActiveScan {
	active := h.scanners.active()
	slices.SortFunc(active, func(a, b activity[*scanner]) int { return a.resource.opened.Compare(b.resource.opened) })
	return each(active, activeScan)
}

func activeScan(a activity[*scanner]) *proxy.ActiveScan {
	s, spec := a.resource, a.resource.scan.Spec()
	described := &proxy.ActiveScan{
		Client: s.client, User: s.scan.User(), Table: s.scan.Table(), Type: s.kind,
		Age: time.Since(s.opened).Milliseconds(), State: proxy.ScanState_RUNNING,
		Extent: &proxy.KeyExtent{TableId: string(spec.Table)},
		Columns: each(spec.Columns, func(c tserver.Column) *proxy.Column {
			return &proxy.Column{ColFamily: c.Family, ColQualifier: c.Qualifier}
		}),
		Iterators: each(spec.Iterators, settingToProxy), Authorizations: spec.Authorizations,
	}
	if !a.running {
		described.State, described.IdleTime = proxy.ScanState_IDLE, time.Since(a.lastUsed).Milliseconds()
	}
	return described
}

func (h *proxyHandler) GetMaxRow(ctx context.Context, credential []byte, table string, authorizations [][]byte,
	start []byte, startInclusive bool, end []byte, endInclusive bool,
) ([]byte, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([]byte, error) {
		return h.manager.MaxRow(ctx, who, table, rowSpan(start, startInclusive, end, endInclusive), authorizations)
	})
}

func (h *proxyHandler) GetRowRange(_ context.Context, row []byte) (*proxy.Range, error) {
	return codec.RangeToProxy(cell.RowRange(row)), nil
}

func (h *proxyHandler) GetFollowing(_ context.Context, key *proxy.Key, part proxy.PartialKey) (*proxy.Key, error) {
	return following(key, part)
}
