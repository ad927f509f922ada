package thrift

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"time"

	apache "github.com/apache/thrift/lib/go/thrift"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/thrift/proxy"
)

const (
	firstPageEntries = 1000
	maxPageEntries   = 8192
	targetPageBytes  = 512 << 10

	// abandonDelay is how long a loop that ends early waits for the page already
	// asked for. Giving up on it costs the connection.
	abandonDelay = 200 * time.Millisecond
	// closeTimeout limits closing a scanner, which would expire anyway.
	closeTimeout = 2 * time.Second
)

// Scan reads one range of a table in key order; nil options read all of it.
// Each loop over the result is a new scan. An entry and its bytes are valid
// until the loop's next turn, and an error is the last thing yielded. The loop
// may use the client.
func (c *Client) Scan(ctx context.Context, table string, options *proxy.ScanOptions) iter.Seq2[*cell.Entry, error] {
	return c.scan(ctx, func() (string, error) { return c.Proxy.CreateScanner(ctx, c.Credential, table, options) })
}

// BatchScan is [Client.Scan] for many ranges, in no promised order.
func (c *Client) BatchScan(ctx context.Context, table string, options *proxy.BatchScanOptions) iter.Seq2[*cell.Entry, error] {
	if options == nil {
		options = &proxy.BatchScanOptions{}
	}
	return c.scan(ctx, func() (string, error) { return c.Proxy.CreateBatchScanner(ctx, c.Credential, table, options) })
}

func (c *Client) scan(ctx context.Context, create func() (string, error)) iter.Seq2[*cell.Entry, error] {
	return func(yield func(*cell.Entry, error) bool) {
		id, err := create()
		if err == nil {
			err = c.readScanner(ctx, id, yield)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// page is one reply to nextK, with the frame that its entries point into.
type page struct {
	codec.Page
	frame []byte
}

var pagePool = sync.Pool{New: func() any { return new([2]page) }}

// readScanner yields one page while it fetches the next, then closes the scanner.
func (c *Client) readScanner(ctx context.Context, id string, yield func(*cell.Entry, error) bool) error {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_ = c.Proxy.CloseScanner(ctx, id) // a scan that failed is closed already
	}()
	pages := pagePool.Get().(*[2]page)
	defer func() {
		if cap(pages[0].frame) <= maxKeptBytes && cap(pages[1].frame) <= maxKeptBytes {
			pagePool.Put(pages)
		}
	}()
	fetchCtx, abandon := context.WithCancel(ctx)
	defer abandon()
	var fetcher sync.WaitGroup
	fetching := false
	defer func() {
		if fetching {
			defer time.AfterFunc(abandonDelay, abandon).Stop()
			fetcher.Wait()
		}
	}()

	p := pager{link: c.link, args: proxy.AccumuloProxyNextKArgs{Scanner: id, K: firstPageEntries}}
	current, next := &pages[0], &pages[1]
	err := p.fetch(fetchCtx, current)
	for ; err == nil; current, next = next, current {
		if current.More {
			fetching = true
			fetcher.Go(func() { err = p.fetch(fetchCtx, next) })
		}
		for i := range current.Entries {
			if !yield(&current.Entries[i], nil) {
				return nil
			}
		}
		if !fetching {
			return nil
		}
		fetcher.Wait()
		fetching = false
	}
	return err
}

// pager asks for pages, and fits their number of entries to the entries' size.
type pager struct {
	link *link
	args proxy.AccumuloProxyNextKArgs
}

func (p *pager) fetch(ctx context.Context, into *page) error {
	for {
		err := p.nextK(ctx, into)
		if err == nil {
			fit := int64(targetPageBytes) * int64(len(into.Entries)) / int64(len(into.frame))
			p.args.K = int32(max(1, min(fit, 2*int64(p.args.K), maxPageEntries)))
			return nil
		}
		raised, ok := errors.AsType[*proxy.AccumuloSecurityException](err)
		if !ok || !strings.Contains(raised.Msg, codec.ReplyTooLarge) || p.args.K == 1 {
			return err
		}
		p.args.K /= 2
	}
}

func (p *pager) nextK(ctx context.Context, into *page) error {
	l := p.link
	var body []byte
	err := l.withTurn(ctx, func(ctx context.Context) error {
		request, err := codec.Append(l.start("nextK", apache.CALL), l.protocol, &p.args)
		if err == nil {
			body, err = l.exchange(ctx, "nextK", request, &into.frame)
		}
		return err
	})
	if err != nil {
		return err
	}
	return into.Decode(l.protocol, body)
}
