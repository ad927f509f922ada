package stress

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"strings"

	"tabletd/cell"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// maxExamples bounds the cells that a verdict names, of each kind of fault.
const maxExamples = 5

// Verdict is what a table holds, set against its ledger.
type Verdict struct {
	// Acknowledged cells must be there. Of those InDoubt, Landed are.
	Acknowledged, InDoubt, Landed uint64
	// Lost cells are absent, though they were acknowledged, are pointed at, or
	// were found earlier. Doubled counts the entries after a cell's first, Corrupt
	// those that fail their checksum, and Invented intact ones that were never sent.
	Lost, Doubled, Corrupt, Invented, OutOfOrder uint64

	examples []string
}

// Err is nil if the table holds exactly what it should.
func (v *Verdict) Err() error {
	if len(v.examples) == 0 {
		return nil
	}
	return fmt.Errorf("of %d acknowledged cells: %d lost, %d doubled, %d corrupt, %d invented, %d out of order; among them:\n%s",
		v.Acknowledged, v.Lost, v.Doubled, v.Corrupt, v.Invented, v.OutOfOrder, strings.Join(v.examples, "\n"))
}

func (v *Verdict) note(count *uint64, cells uint64, example func() string) {
	if *count < maxExamples {
		v.examples = append(v.examples, example())
	}
	*count += cells
}

type bitmap []uint64

func newBitmap(size uint64) bitmap { return make(bitmap, (size+63)/64) }

func (b bitmap) has(n uint64) bool { return b[n/64]&(1<<(n%64)) != 0 }
func (b bitmap) set(n uint64)      { b[n/64] |= 1 << (n % 64) }

// Verify reads the whole table once. No write to it may be in flight. The error
// is for a scan that failed; what the scan found is in the verdict.
func Verify(ctx context.Context, l *Ledger, c *thrift.Client) (*Verdict, error) {
	return l.judge(c.Scan(ctx, l.table, nil))
}

func (l *Ledger) judge(entries iter.Seq2[*cell.Entry, error]) (*Verdict, error) {
	v := new(Verdict)
	v.Acknowledged, v.InDoubt = l.Counts()
	l.mu.Lock()
	defer l.mu.Unlock()
	present, needed := make([]bitmap, len(l.writers)), make([]bitmap, len(l.writers))
	for i := range l.writers {
		present[i], needed[i] = newBitmap(l.writers[i].Sent), newBitmap(l.writers[i].Sent)
	}
	sent := func(writer int, n uint64) bool { return writer < len(l.writers) && n < l.writers[writer].Sent }

	var previous []byte
	for e, err := range entries {
		if err != nil {
			return nil, fmt.Errorf("scan table %s: %w", l.table, err)
		}
		if bytes.Compare(e.Key.Row, previous) < 0 {
			v.note(&v.OutOfOrder, 1, func() string { return fmt.Sprintf("out of order: row %.32q", e.Key.Row) })
		}
		previous = append(previous[:0], e.Key.Row...)
		id, target, intact := l.layout.parse(e)
		writer, n := id.parts()
		targetWriter, targetN := target.parts()
		switch {
		case !intact:
			v.note(&v.Corrupt, 1, func() string { return fmt.Sprintf("corrupt: row %.32q", e.Key.Row) })
		case !sent(writer, n) || targetWriter != writer || targetN > n:
			v.note(&v.Invented, 1, func() string { return fmt.Sprintf("invented: row %s", e.Key.Row) })
		case present[writer].has(n):
			v.note(&v.Doubled, 1, func() string { return "doubled: " + l.describe(id) })
		default:
			present[writer].set(n)
			needed[writer].set(targetN)
		}
	}
	for writer := range l.writers {
		l.findLost(v, writer, present[writer], needed[writer])
	}
	return v, nil
}

func (l *Ledger) findLost(v *Verdict, writer int, present, needed bitmap) {
	a := &l.writers[writer]
	var next uint64
	needUpTo := func(end uint64) {
		for ; next < end; next++ {
			needed.set(next)
		}
	}
	for i := range a.Doubts {
		d := &a.Doubts[i]
		needUpTo(d.First)
		var landed uint64
		for ; next < d.End; next++ {
			if present.has(next) {
				landed++
			}
		}
		if landed < d.seen {
			v.note(&v.Lost, d.seen-landed, func() string {
				return fmt.Sprintf("lost: writer %d had %d of its cells %d to %d in the table, and now has %d", writer, d.seen, d.First, d.End-1, landed)
			})
		}
		v.Landed, d.seen = v.Landed+landed, max(d.seen, landed)
	}
	needUpTo(a.Sent)
	for i := range needed {
		for absent := needed[i] &^ present[i]; absent != 0; absent &= absent - 1 {
			v.note(&v.Lost, 1, func() string { return "lost: " + l.describe(idOf(writer, uint64(i*64+bits.TrailingZeros64(absent)))) })
		}
	}
}

func (l *Ledger) describe(id cellID) string {
	writer, n := id.parts()
	return fmt.Sprintf("row %s (cell %d of writer %d)", l.layout.row(id), n, writer)
}

// follow scans on from an acknowledged cell that a random number picks, while
// everything else goes on. It reports whether it read any.
func (l *Ledger) follow(ctx context.Context, c *thrift.Client, random uint64, cells int) (bool, error) {
	id, ok := l.anAcknowledgedCell(random)
	if !ok {
		return false, nil
	}
	row, seen := l.layout.row(id), 0
	from := &proxy.Range{Start: &proxy.Key{Row: bytes.Clone(row), Timestamp: math.MaxInt64}, StartInclusive: true}
	for e, err := range c.Scan(ctx, l.table, &proxy.ScanOptions{Range: from}) {
		if err != nil {
			return false, err
		}
		if _, _, intact := l.layout.parse(e); !intact {
			return false, wrong("corrupt: row %.32q", e.Key.Row)
		}
		order := bytes.Compare(e.Key.Row, row)
		if seen == 0 && order != 0 {
			break
		} else if seen > 0 && order <= 0 {
			return false, wrong("doubled or out of order: row %s follows row %s", e.Key.Row, row)
		}
		row = append(row[:0], e.Key.Row...)
		if seen++; seen == cells {
			break
		}
	}
	if seen == 0 {
		return false, wrong("lost: %s", l.describe(id))
	}
	return true, nil
}
