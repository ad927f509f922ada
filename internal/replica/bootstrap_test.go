package replica

import (
	"slices"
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

func TestBootstrapDropsTheLogFilesThatItsFilesCoverAndKeepsTheRest(t *testing.T) {
	disk := lived(t, 5)
	first, second := logFile{epoch: 1, number: 1}.name(), logFile{epoch: 1, number: 2}.name() // through writes 15 and 20
	r := open(disk)
	for _, step := range []struct {
		epoch, flushed, through uint64
		left                    []string
	}{
		{1, 14, 20, []string{first, second, manifestName}},
		{1, 15, 20, []string{second, manifestName}},
		{1, 19, 20, []string{second, manifestName}},
		{2, 19, 19, []string{manifestName}}, // another epoch may use number 20 again
	} {
		must(t, learn(t.Context(), r, step.epoch, step.flushed, 4))
		entries, err := disk.ReadDir(replicaDir)
		must(t, err)
		var left []string
		for _, e := range entries {
			left = append(left, e.Name)
		}
		if !slices.Equal(left, step.left) {
			t.Fatalf("files through write %d of epoch %d leave %q, want %q", step.flushed, step.epoch, left, step.left)
		}
		if v := wantWhole(t, disk, open(disk)); v.Through != step.through {
			t.Fatalf("with files through write %d of epoch %d it has reached %d, want %d", step.flushed, step.epoch, v.Through, step.through)
		}
	}
}
