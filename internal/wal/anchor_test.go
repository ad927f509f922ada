package wal

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"tabletd/internal/faultfs"
)

// readFrom returns at most limit records, and the position after them.
func readFrom(t *testing.T, l *Log, from Position, limit int) (got []string, next Position) {
	t.Helper()
	next, err := l.Read(t.Context(), from, l.Head(), func(_ Position, payload []byte) bool {
		if len(got) == limit {
			return false
		}
		got = append(got, string(payload))
		return true
	})
	must(t, err)
	return got, next
}

func TestAnAnchorKeepsReleasedSegmentsReadableAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{SegmentBytes: 512})
		anchor := l.Anchor()
		var want []string
		for i := range 40 {
			want = append(want, string(payload(i, 100)))
			put(t, l, atSync, payload(i, 100)).Release()
		}
		synctest.Wait()
		if stats := l.Stats(); stats.Oldest != stats.Current || anchor.HeldBytes()+stats.LiveBytes != int64(len(strings.Join(want, ""))+len(want)*recordHeaderBytes) {
			t.Fatalf("the anchor holds %d bytes, beside %+v", anchor.HeldBytes(), stats)
		}
		backup := beginCopy(t, l)
		for len(want) > 0 {
			held := anchor.HeldBytes()
			got, next := readFrom(t, l, anchor.At(), 7)
			if !slices.Equal(got, want[:min(7, len(want))]) {
				t.Fatalf("read %q with %d records to go", got, len(want))
			}
			want = want[len(got):]
			if anchor.Advance(next); anchor.HeldBytes() >= held {
				t.Errorf("the anchor still holds %d bytes", held)
			}
		}
		backup.Release()
		anchor.Release()
		anchor.Release()
		synctest.Wait()
		if files := segmentFiles(t, disk); files > 1+maxSpares || l.AnchoredBytes() != 0 {
			t.Errorf("%d files and %d bytes are left", files, l.AnchoredBytes())
		}
		if _, err := l.Read(t.Context(), StartOf(1), l.Head(), func(Position, []byte) bool { return true }); err == nil {
			t.Error("a read passed over segments that are gone")
		}
	})
}

func TestAReaderSeesOnlyWhatIsSyncedAndNothingThatWasCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, fs := start(t, Options{})
		anchor := l.Anchor()
		defer anchor.Release()
		put(t, l, atSync, []byte("synced"))
		put(t, l, atFlush, []byte("carried"))
		if got, _ := readFrom(t, l, anchor.At(), 9); !slices.Equal(got, []string{"synced"}) {
			t.Errorf("before the sync, read %q", got)
		}
		once(fs, faultfs.Sync, faultfs.Fault{Err: faultfs.ErrInjected})
		if add(t, l, atSync, []byte("failed")).Wait(t.Context()) == nil {
			t.Fatal("the sync did not fail")
		}
		put(t, l, atSync, []byte("later"))
		if got, next := readFrom(t, l, anchor.At(), 9); !slices.Equal(got, []string{"synced", "carried", "later"}) || next != l.Head() {
			t.Errorf("after the repair, read %q up to %v", got, next)
		}
	})
}
