package stress

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"sync"

	"tabletd/cell"
	"tabletd/thrift"
)

// Each addition has a hex digit of its own in a few sums, so a sum says how often
// each of its additions was applied.
const (
	sumFamily = "sum"
	digitBits = 4
	sumDigits = 15
	// rowsPerAddition spreads one call over tablets.
	rowsPerAddition = 4
)

// sums records additions to a table that has a summing combiner.
type sums struct {
	layout layout

	mu sync.Mutex
	// acknowledged has an element for each addition that was sent.
	acknowledged []bool
	// seen has the digits that a verification has found. They must stay.
	seen map[cellID]uint64
}

// addition returns the mutations of the nth.
func (s *sums) addition(n int) []cell.Mutation {
	update := []cell.Update{{Family: []byte(sumFamily), Value: strconv.AppendUint(nil, 1<<(n%sumDigits*digitBits), 10)}}
	mutations := make([]cell.Mutation, rowsPerAddition)
	for i := range mutations {
		mutations[i] = cell.Mutation{Row: s.layout.row(idOf(i, uint64(n/sumDigits))), Updates: update}
	}
	return mutations
}

func (s *sums) add(ctx context.Context, c *thrift.Client) error {
	s.mu.Lock()
	n := len(s.acknowledged)
	s.acknowledged = append(s.acknowledged, false)
	s.mu.Unlock()
	err := c.Write(ctx, SumsTable, s.addition(n))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.acknowledged[n] = err == nil
	return err
}

// judge reads the whole table. No addition may be in flight.
func (s *sums) judge(entries iter.Seq2[*cell.Entry, error]) (acknowledged, inDoubt int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[cellID]uint64{}
	for e, err := range entries {
		if err != nil {
			return 0, 0, fmt.Errorf("scan table %s: %w", SumsTable, err)
		}
		place, rowErr := strconv.ParseUint(string(e.Key.Row), 16, 64)
		sum, valueErr := strconv.ParseUint(string(e.Value), 10, 64)
		id := s.layout.id(place)
		if _, repeated := found[id]; rowErr != nil || valueErr != nil || repeated {
			return 0, 0, wrong("row %.32q of table %s is corrupt, or has two sums", e.Key.Row, SumsTable)
		}
		found[id] = sum
	}
	unexplained := maps.Clone(found)
	for n, isAcknowledged := range s.acknowledged {
		if isAcknowledged {
			acknowledged++
		} else {
			inDoubt++
		}
		for i := range rowsPerAddition {
			id, shift := idOf(i, uint64(n/sumDigits)), n%sumDigits*digitBits
			times := func(sum uint64) uint64 { return sum >> shift % (1 << digitBits) }
			switch applied := times(found[id]); {
			case applied > 1:
				return 0, 0, wrong("doubled: addition %d was applied %d times to row %s of table %s", n, applied, s.layout.row(id), SumsTable)
			case applied == 0 && (isAcknowledged || times(s.seen[id]) > 0):
				return 0, 0, wrong("lost: addition %d to row %s of table %s", n, s.layout.row(id), SumsTable)
			default:
				unexplained[id] -= applied << shift
			}
		}
	}
	for id, rest := range unexplained {
		if rest != 0 {
			return 0, 0, wrong("invented: %#x in row %s of table %s", rest, s.layout.row(id), SumsTable)
		}
	}
	s.seen = found
	return acknowledged, inDoubt, nil
}
