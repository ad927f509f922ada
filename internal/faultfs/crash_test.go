package faultfs_test

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/volume"
)

// sectors spells a file with one letter for each 512 bytes.
func sectors(letters string) string {
	var text strings.Builder
	for _, letter := range letters {
		text.WriteString(strings.Repeat(string(letter), 512))
	}
	return text.String()
}

func createDurable(disk volume.FS, path, text string) volume.File {
	f := create(disk, path, text)
	check(f.Sync())
	check(disk.SyncDir("/"))
	return f
}

// wantOutcomes checks the set of states that power cuts leave the files in.
func wantOutcomes(t *testing.T, mem *faultfs.Mem, paths string, want ...string) {
	t.Helper()
	describe := func(seed uint64) string {
		crashed := mem.Crash(seed)
		var texts []string
		for path := range strings.FieldsSeq(paths) {
			texts = append(texts, textOf(crashed, path))
		}
		return strings.NewReplacer(sectors("a"), "a", sectors("b"), "b", sectors("c"), "c", sectors("\x00"), "0", missing, "-").
			Replace(strings.Join(texts, " "))
	}
	seen := map[string]bool{}
	for seed := range uint64(400) {
		outcome := describe(seed)
		if seen[outcome] = true; describe(seed) != outcome {
			t.Fatalf("seed %d gave two results", seed)
		}
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Errorf("outcomes %q, want %q", got, want)
	}
}

func TestCrashTearsAppends(t *testing.T) {
	mem := faultfs.NewMem()
	f := createDurable(mem, "f", sectors("a"))
	must(f.WriteAt([]byte(sectors("bc")), 512))
	wantOutcomes(t, mem, "f", "a", "ab", "abc", "a0c", "ab0", "a00")
	check(f.Sync())
	wantOutcomes(t, mem, "f", "abc")
}

func TestCrashTearsOverwrites(t *testing.T) {
	mem := faultfs.NewMem()
	f := createDurable(mem, "f", sectors("aa"))
	must(f.WriteAt([]byte(sectors("bb")), 0))
	must(f.WriteAt([]byte(sectors("c")), 0))
	wantOutcomes(t, mem, "f", "aa", "ab", "ba", "bb", "ca", "cb")
}

func TestCrashMayUndoATruncation(t *testing.T) {
	mem := faultfs.NewMem()
	createDurable(mem, "f", sectors("aa"))
	f := create(mem, "f", sectors("b"))
	wantOutcomes(t, mem, "f", "aa", "", "0", "b")
	check(f.Sync())
	wantOutcomes(t, mem, "f", "b")
}

func TestCrashLosesUnsyncedNames(t *testing.T) {
	mem := faultfs.NewMem()
	createDurable(mem, "current", sectors("a"))
	check(create(mem, "temp", sectors("b")).Sync())
	check(mem.Rename("temp", "current"))
	check(mem.MkdirAll("d/e"))
	check(mem.SyncDir("d"))
	wantOutcomes(t, mem, "current temp", "a -", "a b", "b -")
	check(mem.SyncDir("/"))
	check(mem.Rename("current", "d/e/moved"))
	wantOutcomes(t, mem, "current d/e/moved", "b -", "- b")
	check(mem.SyncDir("d/e"))
	check(mem.Remove("d/e/moved"))
	wantOutcomes(t, mem, "current d/e/moved", "- b", "- -")
}

func TestFailedSyncIsNotRepeated(t *testing.T) {
	mem := faultfs.NewMem()
	disk := faultfs.Wrap(faultfs.Wrap(mem))
	f := createDurable(disk, "f", sectors("aa"))
	must(f.WriteAt([]byte(sectors("bb")), 0))
	disk.Inject(always(faultfs.Fault{Err: syscall.EIO}))
	wantErr(t, f.Sync(), syscall.EIO)
	disk.Inject(nil)
	must(f.WriteAt([]byte(sectors("c")), 512))
	check(f.Sync())
	wantText(t, mem.Clone(), "f", sectors("bc"))
	wantOutcomes(t, mem, "f", "ac")
}

func TestCloneKeepsWhatIsUnsyncedUnsynced(t *testing.T) {
	mem := faultfs.NewMem()
	must(mem.Lock("LOCK"))
	f := create(mem, "f", sectors("a"))
	clone := mem.Clone()
	must(f.WriteAt([]byte(sectors("b")), 0))
	check(f.Sync())
	if mem.OpenFiles() != 2 || clone.OpenFiles() != 0 {
		t.Errorf("%d files open, and %d in the clone", mem.OpenFiles(), clone.OpenFiles())
	}
	wantText(t, clone, "f", sectors("a"))
	wantOutcomes(t, clone, "f", "-", "", "0", "a")
	must(clone.Lock("LOCK"))
	must(mem.Crash(1).Lock("LOCK"))
}

func TestCapacity(t *testing.T) {
	mem := faultfs.NewMem()
	mem.SetCapacity(10)
	createDurable(mem, "a", "123456")
	f := createDurable(mem, "b", "")
	wantErr(t, errOf(f.WriteAt([]byte("123456"), 0)), syscall.ENOSPC)
	must(f.WriteAt([]byte("x"), 0))
	check(f.Sync())
	wantText(t, mem, "b", "x234")
	check(mem.Remove("a"))
	check(mem.SyncDir("/"))
	for _, disk := range []volume.FS{mem, mem.Clone(), mem.Crash(1)} {
		if space := must(disk.Space("/")); space != (volume.Space{FreeBytes: 6, TotalBytes: 10}) {
			t.Errorf("space %+v", space)
		}
	}
}
