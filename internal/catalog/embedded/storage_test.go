package embedded

import (
	"crypto/rand"
	"strconv"
	"sync/atomic"
	"testing"

	"tabletd/internal/faultfs"
)

// An opening fails if any step does. On a disk that fails now and then, one of
// hundreds of steps would never get through.
func TestOpeningAfterAFullJournalTakesFewMoreSteps(t *testing.T) {
	stepsAfter := func(commits int) int64 {
		mem := faultfs.NewMem()
		s := must(Create(mem, dir))
		for i := range commits {
			value := make([]byte, 4<<10)
			must(rand.Read(value)) // so that it does not compress
			must(s.Commit(t.Context(), put(strconv.Itoa(i), string(value))))
		}
		check(s.Close())

		var steps atomic.Int64
		disk := faultfs.Wrap(mem)
		disk.Inject(func(op faultfs.Op) faultfs.Fault {
			if op.Kind.Mutates() {
				steps.Add(1)
			}
			return faultfs.Fault{}
		})
		s = must(Open(disk, dir))
		if items, _, err := s.Read(t.Context(), ""); err != nil || len(items) != commits {
			t.Errorf("read %d of %d items: %v", len(items), commits, err)
		}
		check(s.Close())
		return steps.Load()
	}
	if few, many := stepsAfter(1), stepsAfter(200); many > few+2 {
		t.Errorf("opening takes %d steps after one commit, and %d after 200", few, many)
	}
}
