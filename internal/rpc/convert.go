package rpc

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/manager"
	"tabletd/internal/tserver"
	"tabletd/iterator"
	"tabletd/thrift/proxy"
)

func absent(what string) error { return manager.Invalidf("%s must be present", what) }

func each[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i := range from {
		to[i] = convert(from[i])
	}
	return to
}

func tryEach[From, To any](from []From, convert func(From) (To, error)) (to []To, err error) {
	to = make([]To, len(from))
	for i := range from {
		if to[i], err = convert(from[i]); err != nil {
			return nil, err
		}
	}
	return to, nil
}

// milliseconds takes a negative count as 0, and anything above a year as a year.
func milliseconds(n int64) time.Duration {
	const year = 365 * 24 * time.Hour
	return time.Duration(min(max(n, 0), year.Milliseconds())) * time.Millisecond
}

func checkRange(r cell.Range) error {
	if r.Start != nil && r.Stop != nil && r.BeforeStart(r.Stop) {
		return manager.Invalidf("Start key must be less than end key in range")
	}
	return nil
}

// alignToCells moves an end that lies just after a cell's first possible key to
// just before it. Scans show no delete marker, so they return the same, but a
// range of one row then stays within that row.
func alignToCells(r cell.Range) {
	if r.Start != nil && r.StartInclusive && r.Start.Timestamp == cell.MaxTimestamp {
		r.Start.Deleted = true
	}
	if r.Stop != nil && !r.StopInclusive && r.Stop.Timestamp == cell.MaxTimestamp {
		r.Stop.Deleted = true
	}
}

// rowSpan returns the keys of the rows between two bounds, where nil is unbounded.
func rowSpan(start []byte, startInclusive bool, end []byte, endInclusive bool) cell.Range {
	r := cell.Range{StartInclusive: true}
	if start != nil {
		if !startInclusive {
			start = cell.Successor(start)
		}
		r.Start = cell.RowStart(start)
	}
	if end != nil {
		if endInclusive {
			end = cell.Successor(end)
		}
		r.Stop = cell.RowStart(end)
	}
	return r
}

func following(key *proxy.Key, part proxy.PartialKey) (*proxy.Key, error) {
	if key == nil {
		return nil, errors.New("key must be present")
	}
	if part < proxy.PartialKey_ROW || part > proxy.PartialKey_ROW_COLFAM_COLQUAL_COLVIS_TIME {
		return nil, fmt.Errorf("no key follows in part %d: use one from ROW to ROW_COLFAM_COLQUAL_COLVIS_TIME", int64(part))
	}
	next := *key
	fields := []*[]byte{&next.Row, &next.ColFamily, &next.ColQualifier, &next.ColVisibility}
	if int(part) == len(fields) {
		next.Timestamp--
		return &next, nil
	}
	*fields[part], next.Timestamp = cell.Successor(*fields[part]), cell.MaxTimestamp
	for _, later := range fields[part+1:] {
		*later = nil
	}
	return &next, nil
}

// iteratorScopes is in the order of the Thrift values.
var iteratorScopes = []iterator.Scope{iterator.Minc, iterator.Majc, iterator.Scan}

func scopeFromProxy(scope proxy.IteratorScope) (iterator.Scope, error) {
	if scope < 0 || int(scope) >= len(iteratorScopes) {
		return "", manager.Invalidf("the iterator scope is absent or unknown (%d)", int64(scope))
	}
	return iteratorScopes[scope], nil
}

func scopesFromProxy(scopes []proxy.IteratorScope) ([]iterator.Scope, error) {
	if scopes == nil {
		return nil, absent("scopes")
	}
	slices.Sort(scopes)
	return tryEach(slices.Compact(scopes), scopeFromProxy)
}

func scopeToProxy(scope iterator.Scope) proxy.IteratorScope {
	return proxy.IteratorScope(slices.Index(iteratorScopes, scope))
}

func settingFromProxy(s *proxy.IteratorSetting) (iterator.Setting, error) {
	switch {
	case s == nil:
		return iterator.Setting{}, absent("the iterator's setting")
	case s.Properties == nil:
		return iterator.Setting{}, absent("an iterator's properties")
	}
	return iterator.Setting{Priority: int(s.Priority), Name: s.Name, Class: s.IteratorClass, Options: s.Properties}, nil
}

func settingsFromProxy(settings []*proxy.IteratorSetting) ([]iterator.Setting, error) {
	return tryEach(settings, settingFromProxy)
}

func settingToProxy(s iterator.Setting) *proxy.IteratorSetting {
	return &proxy.IteratorSetting{Priority: int32(s.Priority), Name: text(s.Name), IteratorClass: text(s.Class), Properties: s.Options}
}

func durabilityFromProxy(d *proxy.Durability) (cell.Durability, error) {
	switch {
	case d == nil:
		return cell.DurabilityDefault, nil
	case *d < proxy.Durability_DEFAULT || *d > proxy.Durability_SYNC:
		return 0, manager.Invalidf("unknown durability %d", int64(*d))
	}
	return cell.Durability(*d), nil
}

func conditionalFromProxy(row []byte, updates *proxy.ConditionalUpdates) (c tserver.Conditional, err error) {
	if updates == nil {
		return c, absent("updates")
	}
	c.Mutation.Row = row
	if c.Mutation.Updates, err = tryEach(updates.Updates, updateFromProxy); err != nil {
		return c, err
	}
	c.Conditions, err = tryEach(updates.Conditions, conditionFromProxy)
	return c, err
}

func updateFromProxy(u *proxy.ColumnUpdate) (cell.Update, error) {
	if u.ColFamily == nil || u.ColQualifier == nil {
		return cell.Update{}, absent("an update's column family and qualifier")
	}
	return cell.Update{
		Family: u.ColFamily, Qualifier: u.ColQualifier, Visibility: u.ColVisibility, Value: u.Value,
		Timestamp: u.GetTimestamp(), HasTimestamp: u.IsSetTimestamp(), Delete: u.GetDeleteCell(),
	}, nil
}

func conditionFromProxy(c *proxy.Condition) (tserver.Condition, error) {
	if c.Column == nil || c.Column.ColFamily == nil || c.Column.ColQualifier == nil {
		return tserver.Condition{}, absent("a condition's column family and qualifier")
	}
	iterators, err := settingsFromProxy(c.Iterators)
	return tserver.Condition{
		Family: c.Column.ColFamily, Qualifier: c.Column.ColQualifier, Visibility: c.Column.ColVisibility,
		Timestamp: c.GetTimestamp(), HasTimestamp: c.IsSetTimestamp(),
		Value: c.Value, HasValue: c.Value != nil, Iterators: iterators,
	}, err
}
