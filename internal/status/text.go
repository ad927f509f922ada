package status

import (
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"tabletd/cell"
)

// Printable makes text safe for a terminal. Unlike cell.Escape it leaves
// backslashes alone, since a message may quote rows that are escaped already.
func Printable(text string) string {
	parts := strings.Split(text, `\`)
	for i, part := range parts {
		parts[i] = cell.Escape([]byte(part))
	}
	return strings.Join(parts, `\`)
}

// Bytes is a size: rounded in text, and exact in JSON.
type Bytes int64

func (b Bytes) String() string { return humanize.IBytes(uint64(max(b, 0))) }

// Count is a number of things.
type Count int64

func (c Count) String() string { return humanize.Comma(int64(c)) }

// Of counts a noun: 1 tablet, or 10,000 tablets.
func (c Count) Of(noun string) string { return c.String() + " " + english.PluralWord(int(c), noun, "") }

// Time is a moment, in milliseconds since the Unix epoch. It is shown in UTC.
type Time int64

func (t Time) String() string { return time.UnixMilli(int64(t)).UTC().Format(time.RFC3339) }

// MarshalText makes JSON show what String does.
func (t Time) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// Until says how long it is from t to a later moment, in its two largest units.
func (t Time) Until(later Time) string {
	const day = 24 * time.Hour
	d := time.Duration(max(later-t, 0)) * time.Millisecond
	in := func(n time.Duration, unit string) string { return Count(n).String() + unit }
	switch {
	case d >= day:
		return in(d/day, "d ") + in(d%day/time.Hour, "h")
	case d >= time.Hour:
		return in(d/time.Hour, "h ") + in(d%time.Hour/time.Minute, "m")
	case d >= time.Minute:
		return in(d/time.Minute, "m ") + in(d%time.Minute/time.Second, "s")
	}
	return in(d/time.Second, "s")
}

// Rows is the range (PrevEndRow, EndRow], escaped. A nil end is unbounded.
type Rows struct {
	PrevEndRow *string `json:"prevEndRow"`
	EndRow     *string `json:"endRow"`
}

// NewRows takes nil for an unbounded end.
func NewRows(prevEndRow, endRow []byte) Rows {
	escape := func(row []byte) *string {
		if row == nil {
			return nil
		}
		return new(cell.Escape(row))
	}
	return Rows{escape(prevEndRow), escape(endRow)}
}

// Range shows the rows as an interval.
func (r Rows) Range() string {
	or := func(row *string, unbounded string) string {
		if row == nil {
			return unbounded
		}
		return *row
	}
	return "(" + or(r.PrevEndRow, "-inf") + ", " + or(r.EndRow, "+inf") + "]"
}

// Key is a cell's key, escaped.
type Key struct {
	Row        string `json:"row"`
	Family     string `json:"family"`
	Qualifier  string `json:"qualifier"`
	Visibility string `json:"visibility"`
	Timestamp  int64  `json:"timestamp"`
}

// NewKey escapes a key.
func NewKey(k *cell.Key) Key {
	return Key{cell.Escape(k.Row), cell.Escape(k.Family), cell.Escape(k.Qualifier), cell.Escape(k.Visibility), k.Timestamp}
}

func each[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i := range from {
		to[i] = convert(from[i])
	}
	return to
}
