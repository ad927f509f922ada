package codec

import (
	"tabletd/cell"
	"tabletd/thrift/proxy"
)

// KeyFromProxy converts a key, sharing its bytes. Nil stays nil.
func KeyFromProxy(k *proxy.Key) *cell.Key {
	if k == nil {
		return nil
	}
	return &cell.Key{Row: k.Row, Family: k.ColFamily, Qualifier: k.ColQualifier, Visibility: k.ColVisibility, Timestamp: k.Timestamp}
}

// KeyToProxy converts a key, sharing its bytes. Nil stays nil. The wire has no
// place for the delete flag.
func KeyToProxy(k *cell.Key) *proxy.Key {
	if k == nil {
		return nil
	}
	return &proxy.Key{Row: k.Row, ColFamily: k.Family, ColQualifier: k.Qualifier, ColVisibility: k.Visibility, Timestamp: k.Timestamp}
}

// RangeFromProxy converts a range, sharing its bytes. Nil holds every key. It
// does not check that the ends are in order.
func RangeFromProxy(r *proxy.Range) cell.Range {
	if r == nil {
		return cell.Range{}
	}
	return cell.Range{
		Start: KeyFromProxy(r.Start), StartInclusive: r.StartInclusive,
		Stop: KeyFromProxy(r.Stop), StopInclusive: r.StopInclusive,
	}
}

// RangeToProxy returns a range that holds the same puts as r, sharing its bytes.
func RangeToProxy(r cell.Range) *proxy.Range {
	// An end that is a delete lies just before the put it turns into.
	return &proxy.Range{
		Start: KeyToProxy(r.Start), StartInclusive: r.StartInclusive || r.Start != nil && r.Start.Deleted,
		Stop: KeyToProxy(r.Stop), StopInclusive: r.StopInclusive && (r.Stop == nil || !r.Stop.Deleted),
	}
}
