package replica

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/internal/logrecord"
	"tabletd/volume"
)

const (
	home       catalog.VolumeID = "home"
	tabletID   catalog.TabletID = 0x100000001
	replicaDir                  = "/data/replicas/100000001"
	pieceBytes                  = 100
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contents is the source's nth file.
func contents(n int) []byte {
	b := make([]byte, 10*pieceBytes+n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func ref(n int) catalog.Ref {
	return catalog.Ref{File: catalog.File{Name: fmt.Sprintf("1_run_%d.tsf", n)}.CopyOn(home), Size: int64(len(contents(n)))}
}

func record(epoch, flushed uint64, files ...int) *catalog.Tablet {
	r := &catalog.Tablet{ID: tabletID, Table: "1", Epoch: epoch, FlushedSeq: flushed}
	for _, n := range files {
		r.Files = append(r.Files, ref(n))
	}
	return r
}

// counted is a transfer of the nth file.
type counted struct {
	Transfer
	fetched, kept atomic.Int64
}

func transferOf(n int) *counted {
	c := &counted{}
	c.Transfer = Transfer{
		PieceBytes: pieceBytes, Verify: true, Intact: func(context.Context) bool { return false },
		Read: func(_ context.Context, offset, length int64, sumOnly bool) (Piece, error) {
			data := contents(n)[offset : offset+length]
			if sumOnly {
				return Piece{Sum: Sum(data)}, nil
			}
			return Piece{Sum: Sum(data), Data: data}, nil
		},
		Got: func(bytes int64, kept bool) {
			map[bool]*atomic.Int64{true: &c.kept, false: &c.fetched}[kept].Add(bytes)
		},
	}
	return c
}

func learn(ctx context.Context, r *Replica, epoch, flushed uint64, files ...int) error {
	if err := r.Begin(record(epoch, flushed, files...)); err != nil {
		return err
	}
	for _, n := range files {
		if err := r.store.Pool.Obtain(ctx, ref(n), &transferOf(n).Transfer); err != nil {
			return err
		}
	}
	return r.Bootstrap(record(epoch, flushed, files...), time.UnixMilli(int64(flushed)))
}

func batch(epoch, after, through uint64) Batch {
	b := Batch{After: after, Through: through, CurrentAt: time.UnixMilli(int64(through))}
	for seq := after + 1; seq <= through; seq++ {
		b.Records = AppendRecord(b.Records, fmt.Append(logrecord.Header{Tablet: uint64(tabletID), Epoch: epoch, Seq: seq}.Append(nil), epoch, seq))
	}
	return b
}

func open(fsys volume.FS) *Replica {
	store := NewStore(fsys, "/data", home)
	r := store.Replica(tabletID)
	if ids, _ := store.List(); slices.Contains(ids, tabletID) {
		r.Load()
	}
	return r
}

func read(t testing.TB, fsys volume.FS, path string) []byte {
	t.Helper()
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	b, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	must(t, err)
	return b
}

func write(t testing.TB, fsys volume.FS, path string, b []byte) {
	t.Helper()
	must(t, fsys.MkdirAll(filepath.Dir(path)))
	file, err := fsys.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	must(t, err)
	_, err = file.WriteAt(b, 0)
	must(t, errors.Join(err, file.Close()))
}

// wantWhole requires a ready replica's files, and each write from them to Through once.
func wantWhole(t *testing.T, fsys volume.FS, r *Replica) View {
	t.Helper()
	v := r.View()
	if v.State != Ready {
		t.Fatalf("the replica is %q: %v", v.State, v.Flaw)
	}
	for _, file := range v.Record.Files {
		if !bytes.Equal(read(t, fsys, "/data/"+file.Name), contents(int(file.Size-10*pieceBytes))) {
			t.Fatalf("%s is wrong", file.Name)
		}
	}
	last := v.Record.FlushedSeq
	must(t, r.Replay(v, last, func(h logrecord.Header, cells []byte) error {
		if last++; h.Seq != last || string(cells) != fmt.Sprint(v.Record.Epoch, last) {
			return fmt.Errorf("write %d is %d, %q", last, h.Seq, cells)
		}
		return nil
	}))
	if last != v.Through {
		t.Fatalf("the log ends at %d of %d", last, v.Through)
	}
	return v
}

// life has a step for each thing that can happen to a replica.
func life(ctx context.Context, r *Replica) []func() error {
	add := func(epoch, after, through uint64) func() error {
		return func() error {
			_, err := r.Append(epoch, batch(epoch, after, through))
			return err
		}
	}
	return []func() error{
		func() error { return learn(ctx, r, 1, 10, 1, 2) },
		add(1, 10, 12), add(1, 11, 15),
		func() error { return learn(ctx, r, 1, 13, 3, 1, 2) },
		add(1, 15, 20),
		func() error { return learn(ctx, r, 1, 25, 4) },
		add(1, 20, 30),
		// A promotion elsewhere has used the numbers again.
		func() error { return learn(ctx, r, 2, 27, 5, 4) },
		add(2, 27, 32),
	}
}

func TestAFaultAtAnyStepCostsNothingAcknowledgedWithOrWithoutAPowerCut(t *testing.T) {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	for _, fault := range []faultfs.Fault{{Err: faultfs.ErrInjected}, {After: true}, {Short: true}} {
		for nth, hit := int64(1), true; hit; nth++ {
			disk := faultfs.NewMem()
			fsys := faultfs.Wrap(disk)
			r := open(fsys)
			var ops atomic.Int64
			fsys.Inject(func(faultfs.Op) faultfs.Fault {
				if ops.Add(1) == nth {
					return fault
				}
				return faultfs.Fault{}
			})
			survives := func() {
				promised, crashed := r.View(), disk.Clone().Crash(seed+uint64(nth))
				after := open(crashed)
				if promised.State != Ready && after.View().State != Ready {
					return
				}
				if got := wantWhole(t, crashed, after); promised.State == Ready && got.Record.Epoch <= promised.Record.Epoch && got.Through < promised.Through {
					t.Fatalf("after fault %d, write %d was acknowledged and a crash leaves %d", nth, promised.Through, got.Through)
				}
			}
			for _, step := range life(t.Context(), r) {
				if ops.Load() >= nth+30 { // the fault is long past
					must(t, step())
					continue
				}
				if step() != nil {
					if survives(); r.View().State == Copying {
						must(t, r.Tombstone())
					}
					must(t, step())
				}
				if ops.Load() >= nth {
					survives()
				}
			}
			hit = ops.Load() >= nth
			fsys.Inject(nil)
			if v := wantWhole(t, disk, r); v.Through != 32 || disk.OpenFiles() != 0 {
				t.Fatalf("after fault %d it has reached %d, with %d files open", nth, v.Through, disk.OpenFiles())
			}
		}
	}
}

func lived(t testing.TB, steps int) *faultfs.Mem {
	disk := faultfs.NewMem()
	for _, step := range life(context.Background(), open(disk))[:steps] {
		must(t, step())
	}
	return disk
}

func TestAReplicaThatIsIncompleteAtLoadIsLearnedAgain(t *testing.T) {
	const firstLog = replicaDir + "/0000000000000001-0000000000000001.log"
	for flaw, damage := range map[string]func(*faultfs.Mem){
		"writes 14 to 15 are in neither": func(d *faultfs.Mem) { must(t, d.Remove(firstLog)) },
		"there is a gap":                 func(d *faultfs.Mem) { write(t, d, firstLog, bytes.ToUpper(read(t, d, firstLog))) },
		"1_run_3.tsf":                    func(d *faultfs.Mem) { must(t, d.Remove("/data/"+ref(3).Name)) },
		"its size is wrong":              func(d *faultfs.Mem) { write(t, d, "/data/"+ref(1).Name, contents(1)[:950]) },
		"bad checksum": func(d *faultfs.Mem) {
			path := replicaDir + "/" + manifestName
			write(t, d, path, bytes.Replace(read(t, d, path), []byte(`"flushedSeq":13`), []byte(`"flushedSeq":19`), 1))
		},
		"format version 2": func(d *faultfs.Mem) { write(t, d, replicaDir+"/"+manifestName, []byte(`{"format":2,"checksum":[]}`)) },
	} {
		disk := lived(t, 5)
		damage(disk)
		r := open(disk)
		if v := r.View(); v.State != Broken || !strings.Contains(v.Flaw.Error(), flaw) {
			t.Errorf("want %q, and the replica is %q: %v", flaw, v.State, v.Flaw)
		}
		must(t, learn(t.Context(), r, 1, 13, 3, 1, 2))
		if v := wantWhole(t, disk, open(disk)); v.Through != 13 {
			t.Errorf("after %q it has kept its log up to %d", flaw, v.Through)
		}
	}
}

func TestATombstoneHoldsEvenIfItCannotBeWritten(t *testing.T) {
	disk := faultfs.NewMem()
	fsys := faultfs.Wrap(disk)
	r := open(fsys)
	must(t, r.Begin(record(1, 10, 1)))
	fsys.Inject(func(faultfs.Op) faultfs.Fault { return faultfs.Fault{Err: faultfs.ErrInjected} })
	if err := r.Tombstone(); err == nil || r.View().State != Tombstoned || !slices.Equal(r.View().Files, []catalog.File{ref(1).File}) {
		t.Fatalf("the tombstone gave %v, and left %+v", err, r.View())
	}
	restarted := disk.Clone()
	if m, _ := readManifest(restarted, replicaDir); m.State != Copying || open(restarted).View().State != Tombstoned {
		t.Errorf("a restart finds %q, and does not tombstone it", m.State)
	}
	if m, _ := readManifest(restarted, replicaDir); m.State != Tombstoned {
		t.Errorf("a restart leaves %q on disk", m.State)
	}
	fsys.Inject(nil)
	must(t, learn(t.Context(), r, 1, 10, 1))
	wantWhole(t, disk, open(disk))

	must(t, r.Remove())
	if ids, _ := r.store.List(); len(ids) > 0 || r.store.Pool.Check(ref(1)) != nil {
		t.Errorf("the removal has left %v, or taken a file that others may share", ids)
	}
}

func TestABatchThatDoesNotGoOnFromTheLogIsRefused(t *testing.T) {
	r := open(lived(t, 3))
	for _, b := range []struct{ epoch, after uint64 }{{1, 16}, {2, 15}} {
		if _, err := r.Append(b.epoch, batch(b.epoch, b.after, 20)); err == nil {
			t.Errorf("it took %+v", b)
		}
	}
}

func TestOnlyThePiecesThatAreMissingOrWrongAreFetched(t *testing.T) {
	flipped := func(b []byte) []byte {
		b[250]++
		return b
	}
	whole := contents(0)
	for name, c := range map[string]struct {
		suffix  string
		have    []byte
		fetched int64
	}{
		"most of it":    {partSuffix, whole[:930], 100},
		"a wrong piece": {partSuffix, flipped(contents(0)[:900]), 200},
		"too much":      {partSuffix, append(contents(0), 1), 1000},
		"all of it":     {"", whole, 0},
		"rotten":        {"", flipped(contents(0)), 100},
		"cut short":     {"", whole[:500], 500},
	} {
		disk, from := faultfs.NewMem(), transferOf(0)
		write(t, disk, "/data/"+ref(0).Name+c.suffix, c.have)
		pool := NewStore(disk, "/data", home).Pool
		must(t, pool.Obtain(t.Context(), ref(0), &from.Transfer))
		if sizes, _ := pool.List(); from.fetched.Load() != c.fetched || !bytes.Equal(read(t, disk, "/data/"+ref(0).Name), whole) || sizes[ref(0).Base()] != 1000 {
			t.Errorf("with %s it fetched %d bytes, and left %v", name, from.fetched.Load(), sizes)
		}
	}
}

func TestAnIntactFileIsNotReplacedByTheSourcesDamagedOne(t *testing.T) {
	disk, from := faultfs.NewMem(), transferOf(0)
	mine := bytes.Repeat([]byte{1}, 1000)
	write(t, disk, "/data/"+ref(0).Name, mine)
	from.Intact = func(context.Context) bool { return true }
	must(t, NewStore(disk, "/data", home).Pool.Obtain(t.Context(), ref(0), &from.Transfer))
	if !bytes.Equal(read(t, disk, "/data/"+ref(0).Name), mine) {
		t.Error("it was replaced")
	}
}

func TestAFileThatThisServerWroteIsLinkedAndOutlivesItsFirstName(t *testing.T) {
	dir, fsys := t.TempDir(), volume.Local()
	written := filepath.Join(dir, "files", ref(0).Base())
	write(t, fsys, written, contents(0))
	pool := NewStore(fsys, dir, home).Pool
	must(t, pool.Obtain(t.Context(), ref(0), nil))
	must(t, fsys.Remove(written))
	must(t, pool.Check(ref(0)))
	if pool.Obtain(t.Context(), ref(1), nil) == nil {
		t.Error("a file came from nowhere")
	}
}

var rewrite = flag.Bool("rewrite", false, "write the sample of the current format, which must be a new one")

func TestASampleOfEachFormatOpens(t *testing.T) {
	if *rewrite {
		r := NewStore(volume.Local(), fmt.Sprintf("testdata/v%d", FormatVersion), home).Replica(tabletID)
		for _, step := range life(t.Context(), r)[:5] {
			must(t, step())
		}
	}
	for version := 1; version <= FormatVersion; version++ {
		disk, sample := faultfs.NewMem(), fmt.Sprintf("testdata/v%d/", version)
		for _, pattern := range []string{"copies/*", "replicas/*/*"} {
			paths, _ := filepath.Glob(sample + pattern)
			for _, path := range paths {
				write(t, disk, "/data/"+strings.TrimPrefix(path, sample), read(t, volume.Local(), path))
			}
		}
		if v := wantWhole(t, disk, open(disk)); v.Through != 20 || len(v.Files) != 3 || v.At.UnixMilli() != 20 {
			t.Errorf("version %d reads as %+v", version, v)
		}
	}
}

func FuzzLoad(f *testing.F) {
	disk := lived(f, 3)
	const logPath = replicaDir + "/0000000000000001-0000000000000001.log"
	f.Add(read(f, disk, replicaDir+"/"+manifestName), read(f, disk, logPath))
	f.Fuzz(func(t *testing.T, manifest, log []byte) {
		damaged := disk.Clone()
		write(t, damaged, replicaDir+"/"+manifestName, manifest)
		write(t, damaged, logPath, log)
		if r := open(damaged); r.View().State == Ready {
			wantWhole(t, damaged, r)
		}
	})
}
