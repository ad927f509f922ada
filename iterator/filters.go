package iterator

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"time"

	"tabletd/cell"
	"tabletd/internal/visibility"
)

// predicate reports whether a filter keeps an entry.
type predicate func(*cell.Entry) (bool, error)

// filter passes the entries that a predicate keeps, and all delete markers.
type filter struct {
	Iterator
	keeps  predicate
	negate bool
}

// filterOf returns the factory of a filter whose predicate newPredicate makes.
func filterOf(newPredicate func(*optionReader, Env) predicate) Factory {
	return func(source Iterator, options map[string]string, env Env) (Iterator, error) {
		o := optionReader{values: options}
		keeps := newPredicate(&o, env)
		return &filter{Iterator: source, keeps: keeps, negate: o.boolean("negate", false)}, o.err
	}
}

func (f *filter) Next() (*cell.Entry, error) {
	for {
		e, err := f.Iterator.Next()
		if e == nil || err != nil || e.Key.Deleted {
			return e, err
		}
		kept, err := f.keeps(e)
		if err != nil {
			return nil, err
		}
		if kept != f.negate {
			return e, nil
		}
	}
}

// oldestKept returns now - ttl, held within the int64 limits.
func oldestKept(now, ttl int64) int64 {
	if ttl == math.MinInt64 { // it has no negative
		return saturatingAdd(saturatingAdd(now, math.MaxInt64), 1)
	}
	return saturatingAdd(now, -ttl)
}

func ageOff(o *optionReader, _ Env) predicate {
	o.required("ttl")
	oldest := oldestKept(o.integer("currentTime", time.Now().UnixMilli()), o.integer("ttl", 0))
	return func(e *cell.Entry) (bool, error) { return e.Key.Timestamp >= oldest, nil }
}

func columnAgeOff(o *optionReader, _ Env) predicate {
	var oldest columnMap[int64]
	now := time.Now().UnixMilli()
	for _, column := range o.names() {
		if value := o.values[column]; column == "negate" && (strings.EqualFold(value, "true") || strings.EqualFold(value, "false")) {
			continue
		}
		if err := oldest.add(column, oldestKept(now, o.integer(column, 0))); err != nil {
			o.fail(column, err)
		}
	}
	return func(e *cell.Entry) (bool, error) {
		limit, listed := oldest.find(&e.Key)
		return !listed || e.Key.Timestamp >= limit, nil
	}
}

func timestampRange(o *optionReader, _ Env) predicate {
	if !o.has("start") && !o.has("end") {
		o.fail("start", errors.New("it or end is required"))
	}
	bound := func(name string, absent int64) (at int64, inclusive bool) {
		if !o.has(name) {
			return absent, true
		}
		at, err := parseTimestamp(o.values[name])
		if err != nil {
			o.fail(name, err)
		}
		return at, o.boolean(name+"Inclusive", true)
	}
	start, startInclusive := bound("start", math.MinInt64)
	end, endInclusive := bound("end", math.MaxInt64)
	return func(e *cell.Entry) (bool, error) {
		t := e.Key.Timestamp
		return (t > start || startInclusive && t == start) && (t < end || endInclusive && t == end), nil
	}
}

func grep(o *optionReader, _ Env) predicate {
	var (
		term      = []byte(o.required("term"))
		row       = o.boolean("matchRow", true)
		family    = o.boolean("matchColumnFamily", true)
		qualifier = o.boolean("matchColumnQualifier", true)
		label     = o.boolean("matchColumnVisibility", false)
		value     = o.boolean("matchValue", true)
	)
	return func(e *cell.Entry) (bool, error) {
		return value && bytes.Contains(e.Value, term) ||
			row && bytes.Contains(e.Key.Row, term) ||
			family && bytes.Contains(e.Key.Family, term) ||
			qualifier && bytes.Contains(e.Key.Qualifier, term) ||
			label && bytes.Contains(e.Key.Visibility, term), nil
	}
}

func hasLabel(*optionReader, Env) predicate {
	return func(e *cell.Entry) (bool, error) { return len(e.Key.Visibility) > 0, nil }
}

func labelSatisfied(o *optionReader, _ Env) predicate {
	list, encoded := strings.CutPrefix(o.values["auths"], "!AUTH1:")
	var authorizations [][]byte
	for item := range strings.SplitSeq(list, ",") {
		authorization := []byte(item)
		if encoded {
			authorization = o.base64("auths", item)
		}
		authorizations = append(authorizations, authorization)
	}
	if o.boolean("filterInvalid", false) {
		return func(e *cell.Entry) (bool, error) { return visibility.Validate(e.Key.Visibility) == nil, nil }
	}
	evaluator := visibility.NewEvaluator(authorizations)
	return func(e *cell.Entry) (bool, error) { return evaluator.Visible(e.Key.Visibility), nil }
}
