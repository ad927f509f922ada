package cells

import (
	"context"

	"tabletd/cell"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// Table writes and reads the cells of a server's table.
type Table struct {
	Name string
	// Clients has a connection for each writer or reader.
	Clients []*thrift.Client
	// Authorizations go with every scan.
	Authorizations [][]byte
	// Progress, if not nil, is told of the cells written or read, a batch at a time, from any goroutine.
	Progress func(cells int)
}

func (t *Table) advance(cells int) {
	if t.Progress != nil {
		t.Progress(cells)
	}
}

// Write sends each batch of a feed as one call.
func (t *Table) Write(ctx context.Context, feed Feed) (Log, error) {
	return feed.Run(ctx, func(writer int, batch []cell.Mutation) error {
		defer t.advance(len(batch))
		return t.Clients[writer].Write(ctx, t.Name, batch)
	})
}

// Ingest writes a set, and waits for a flush.
func (t *Table) Ingest(ctx context.Context, set Set, writers int) (Log, error) {
	log, err := t.Write(ctx, Feed{Set: set, Workers: writers})
	if err != nil {
		return log, err
	}
	c := t.Clients[0]
	return log, c.Proxy.FlushTable(ctx, c.Credential, t.Name, nil, nil, true)
}

// Scan reads the whole table with one reader.
func (t *Table) Scan(ctx context.Context) (d Digest, err error) {
	for e, err := range t.Clients[0].Scan(ctx, t.Name, &proxy.ScanOptions{Authorizations: t.Authorizations}) {
		if err != nil {
			return d, err
		}
		if d.Add(&e.Key, e.Value); d.Count%PerBatch == 0 {
			t.advance(PerBatch)
		}
	}
	return d, nil
}

// Lookup reads the rows of a set. It asks by row alone, with a batch scanner for each batch.
func (t *Table) Lookup(ctx context.Context, set Set, readers int) (Digest, error) {
	lists := make([]rangeList, readers)
	return LookUp(ctx, set, readers, func(reader int, batch []cell.Mutation) (d Digest, err error) {
		defer t.advance(len(batch))
		options := &proxy.BatchScanOptions{Authorizations: t.Authorizations, Ranges: lists[reader].of(batch)}
		for e, err := range t.Clients[reader].BatchScan(ctx, t.Name, options) {
			if err != nil {
				return d, err
			}
			d.Add(&e.Key, e.Value)
		}
		return d, nil
	})
}

// LookUp shares batches of rows between readers, and adds up what they find.
func LookUp(ctx context.Context, set Set, readers int, read func(reader int, batch []cell.Mutation) (Digest, error)) (Digest, error) {
	found := make([]Digest, readers)
	_, err := Feed{Set: set, Workers: readers}.Run(ctx, func(reader int, batch []cell.Mutation) error {
		d, err := read(reader, batch)
		found[reader].Merge(d)
		return err
	})
	var all Digest
	for _, d := range found {
		all.Merge(d)
	}
	return all, err
}

// rangeList keeps a reader's ranges from one batch to the next.
type rangeList []*proxy.Range

func (l *rangeList) of(batch []cell.Mutation) []*proxy.Range {
	for i, m := range batch {
		if i == len(*l) {
			*l = append(*l, &proxy.Range{Start: proxy.NewKey(), StartInclusive: true, Stop: proxy.NewKey()})
		}
		r := (*l)[i]
		r.Start.Row, r.Stop.Row = m.Row, append(append(r.Stop.Row[:0], m.Row...), 0)
	}
	return (*l)[:len(batch)]
}
