package iterator

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"tabletd/cell"
)

// reducer folds the values of one cell, newest first.
type reducer interface {
	reset()
	// add leaves the result as it was if the value cannot be decoded. Its error
	// does not quote the value.
	add(value []byte) error
	appendResult(dst []byte) ([]byte, error)
}

// combiner turns the versions of a cell, down to a delete marker, into one entry.
type combiner struct {
	reader
	reducer reducer
	lossy   bool
	columns combinedColumns

	wanted      cell.Range
	early, late bool // the source was sought beyond that end of the wanted range
	result      cell.Entry
}

// combinedColumns are those that a combiner's options select.
type combinedColumns struct {
	all    bool
	listed columnMap[struct{}]
}

func readCombinedColumns(o *optionReader) (c combinedColumns) {
	if c.all = o.boolean("all", false); c.all {
		return c
	}
	if o.values["columns"] == "" {
		o.fail("columns", errors.New("it is required, unless all is true"))
	}
	for column := range strings.SplitSeq(o.values["columns"], ",") {
		if err := c.listed.add(column, struct{}{}); err != nil {
			o.fail("columns", err)
		}
	}
	return c
}

// has is false for a delete marker.
func (c *combinedColumns) has(k *cell.Key) bool {
	if k.Deleted || c.all {
		return !k.Deleted
	}
	_, listed := c.listed.find(k)
	return listed
}

func skipsCombining(o *optionReader, env Env) bool {
	return env.Scope == Majc && !env.FullMajc && o.boolean("reduceOnFullCompactionOnly", false)
}

// combinerOf returns the factory of a combiner whose reducer newReducer makes.
func combinerOf(newReducer func(*optionReader) reducer) Factory {
	return func(source Iterator, options map[string]string, env Env) (Iterator, error) {
		o := optionReader{values: options}
		c := &combiner{reader: reader{source: source}, columns: readCombinedColumns(&o), lossy: o.boolean("lossy", false)}
		c.reducer = newReducer(&o)
		if skipsCombining(&o, env) {
			return source, o.err
		}
		return c, o.err
	}
}

func (c *combiner) Seek(r cell.Range, families cell.Families) error {
	c.wanted = r
	r, c.early = fromCellStart(r)
	r, c.late = toCellEnd(r)
	return c.seek(r, families)
}

func (c *combiner) Next() (*cell.Entry, error) {
	for {
		e, err := c.next()
		if e == nil || err != nil || c.late && c.wanted.AfterStop(&e.Key) {
			return nil, err
		}
		c.early = c.early && c.wanted.BeforeStart(&e.Key)
		if c.columns.has(&e.Key) {
			e, err = c.combine(e)
		}
		if !c.early || err != nil {
			return e, err
		}
	}
}

// combine consumes e and its older versions. It decodes nothing if the result
// would lie before the wanted range.
func (c *combiner) combine(e *cell.Entry) (*cell.Entry, error) {
	c.result.Key.Set(&e.Key)
	c.reducer.reset()
	var err error
	for e != nil && !e.Key.Deleted && e.Key.SameCell(&c.result.Key) {
		if !c.early {
			if err := c.reducer.add(e.Value); err != nil && !c.lossy {
				return nil, &Error{Key: &e.Key, Err: fmt.Errorf("cannot decode a value: %w (delete the cell, or set the option lossy)", err)}
			}
		}
		if e, err = c.next(); err != nil {
			return nil, err
		}
	}
	c.unread(e)
	if c.early {
		return nil, nil
	}
	if c.result.Value, err = c.reducer.appendResult(c.result.Value[:0]); err != nil {
		return nil, &Error{Key: &c.result.Key, Err: err}
	}
	return &c.result, nil
}

func saturatingAdd(a, b int64) int64 {
	switch sum := a + b; {
	case b > 0 && sum < a:
		return math.MaxInt64
	case b < 0 && sum > a:
		return math.MinInt64
	default:
		return sum
	}
}

var (
	newSummingCombiner = numberCombiner(0, saturatingAdd)
	newMinCombiner     = numberCombiner(math.MaxInt64, func(a, b int64) int64 { return min(a, b) })
	newMaxCombiner     = numberCombiner(math.MinInt64, func(a, b int64) int64 { return max(a, b) })

	newSummingArrayCombiner = combinerOf(func(o *optionReader) reducer {
		return &arraySum{encoding: encodingOption(o, arrayEncodings)}
	})
)

func numberCombiner(identity int64, fold func(a, b int64) int64) Factory {
	return combinerOf(func(o *optionReader) reducer {
		return &numberFold{encoding: encodingOption(o, numberEncodings), identity: identity, fold: fold}
	})
}

type numberFold struct {
	encoding         numberEncoding
	fold             func(a, b int64) int64
	identity, result int64
}

func (f *numberFold) reset() { f.result = f.identity }

func (f *numberFold) add(value []byte) error {
	n, _, err := f.encoding.decode(value)
	if err == nil {
		f.result = f.fold(f.result, n)
	}
	return err
}

func (f *numberFold) appendResult(dst []byte) ([]byte, error) {
	return f.encoding.append(dst, f.result), nil
}

type arraySum struct {
	encoding    arrayEncoding
	sums, items []int64
}

func (s *arraySum) reset() { s.sums = s.sums[:0] }

func (s *arraySum) add(value []byte) (err error) {
	if s.items, err = s.encoding.decode(s.items[:0], value); err != nil {
		return err
	}
	common := min(len(s.sums), len(s.items))
	for i := range common {
		s.sums[i] = saturatingAdd(s.sums[i], s.items[i])
	}
	s.sums = append(s.sums, s.items[common:]...)
	return nil
}

func (s *arraySum) appendResult(dst []byte) ([]byte, error) {
	return s.encoding.append(dst, s.sums), nil
}
