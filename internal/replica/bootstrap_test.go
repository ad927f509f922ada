package replica

import (
	"testing"

	"tabletd/internal/faultfs"
)

func TestLearningNothingNewWritesNothing(t *testing.T) {
	disk := faultfs.Wrap(faultfs.NewMem())
	r := open(disk)
	must(t, learn(t.Context(), r, 1, 10, 1))
	disk.Inject(func(op faultfs.Op) faultfs.Fault { return faultfs.Fault{After: op.Kind == faultfs.Rename} })
	must(t, learn(t.Context(), r, 1, 10, 1))
	if learn(t.Context(), r, 1, 20, 1) == nil {
		t.Fatal("a new record was not written")
	}
	// Now it is unknown which manifest is on disk.
	disk.Inject(nil)
	must(t, learn(t.Context(), r, 1, 10, 1))
	if v := wantWhole(t, disk, open(disk)); v.Through != 10 {
		t.Errorf("the replica on disk goes through write %d", v.Through)
	}
}
