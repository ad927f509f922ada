package tablet

import (
	"context"
	"errors"
	"testing"

	"tabletd/cell"
	"tabletd/memtable"
)

type brokenLog struct{}

func (brokenLog) Append(context.Context, cell.Durability, []byte, []byte) (Entry, error) {
	return nil, errBroken
}

// Each of two callers has begun on one tablet, and the log breaks before it
// begins on the other. Were a failed Begin to wait for the writes before it,
// each caller would wait for the other.
func TestAFailedAppendWaitsForNoOtherWrite(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		tablets := []*Tablet{w.tablet, w.newTablet(false)}
		w.must(tablets[1].Open(1))
		var begun []*Write
		for _, w.tablet = range tablets {
			write, err := w.begin("kept", WriteOptions{})
			w.must(err)
			begun, w.tablet.log = append(begun, write), brokenLog{}
		}

		results := make(chan error)
		for i, write := range begun {
			go func() {
				var batch memtable.Batch
				batch.Add(&cell.Mutation{Row: []byte("r"), Updates: []cell.Update{{Value: []byte("refused")}}})
				if _, err := tablets[1-i].Begin(t.Context(), &batch, WriteOptions{Durability: cell.DurabilitySync}); !errors.Is(err, errBroken) {
					t.Errorf("a write to a broken log: %v", err)
				}
				batch.Reset() // it is the caller's again
				results <- Finish(t.Context(), write)
			}()
		}
		w.must(errors.Join(<-results, <-results))

		for _, w.tablet = range tablets {
			w.tablet.log = w
			w.wantServing("kept")
			w.tablet.Discard()
		}
		w.wantNothingHeld()
	})
}
