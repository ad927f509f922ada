package migrate

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/internal/s3"
	"tabletd/internal/volumetest"
	"tabletd/internal/wal"
	"tabletd/volume"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got %v, want an error that says %q", err, part)
	}
}

// fixture is a killed server's /data, with six files, of which one is a spill, and a log.
var fixture = sync.OnceValue(func() *faultfs.Mem {
	disk, source := faultfs.NewMem(), os.DirFS("../../itest/testdata/v1")
	check(fs.WalkDir(source, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		return volumetest.Put(context.Background(), volume.OnFS(disk, "/data"), name, must(fs.ReadFile(source, name)))
	}))
	return disk
})

// shared is a store as one server of a cluster has it.
type shared struct {
	catalog.Shared
	store catalog.Store
}

func (s shared) Read(ctx context.Context, prefix string) ([]catalog.Item, catalog.Version, error) {
	return s.store.Read(ctx, prefix)
}

func (s shared) Commit(ctx context.Context, txn catalog.Txn) (catalog.Version, error) {
	return s.store.Commit(ctx, txn)
}

func (s shared) Watch(ctx context.Context, prefix string, after catalog.Version) <-chan catalog.Event {
	return s.store.Watch(ctx, prefix, after)
}

func (s shared) Latest(ctx context.Context) (catalog.Version, error) {
	_, version, err := s.Read(ctx, "instance")
	return version, err
}

func (shared) Close() error { return nil }

type rig struct {
	t *testing.T
	Options
}

func newStore(t *testing.T) catalog.Store {
	store := must(embedded.Create(faultfs.NewMem(), "/etcd"))
	t.Cleanup(func() { check(store.Close()) })
	return store
}

func newRig(t *testing.T, limits config.Server) rig {
	return rig{t, Options{FS: fixture().Clone(), DataDir: "/data", Store: newStore(t), Limits: limits}}
}

func (r rig) run() (*Report, error) { return Run(r.t.Context(), r.Options) }

// contents starts on a directory, and describes the instance that a server would have
// there, whichever volumes it is on.
func (r rig) contents(dir string, clustered bool) (string, error) {
	ctx := r.t.Context()
	o := datadir.Options{FS: r.FS, Path: dir, Limits: r.Limits, ReadOnly: true}
	if clustered {
		o.Cluster, o.Address = shared{store: r.Store}, dir
	}
	d, err := datadir.Open(ctx, o)
	if err != nil {
		return "", err
	}
	defer func() { check(d.Close()) }()
	volumes := must(d.Mount(ctx, r.Limits, clustered))
	s := d.Catalog.Snapshot(func() {})
	all := []any{s.Meta.Instance, s.Meta.System, s.Meta.Namespaces, s.Meta.Tables, s.Meta.Users}
	for _, tablet := range s.Tablets {
		tablet = tablet.Clone()
		for i, ref := range tablet.Files {
			v, err := volumes.Get(ref.Volume)
			if err != nil {
				return "", err
			}
			tablet.Files[i].Volume = catalog.VolumeID(fmt.Sprintf("%x", sha256.Sum256(must(volumetest.Get(ctx, v, ref.Name)))))
		}
		all = append(all, tablet)
	}
	for _, id := range s.Logs() {
		check(must(volumes.FindLog(id)).Replay(ctx, wal.End(s.Meta.Runs[id].End), func(payload []byte) error {
			all = append(all, string(id), slices.Clone(payload))
			return nil
		}))
	}
	return string(must(json.Marshal(all))), nil
}

func original(t *testing.T) string { return must(newRig(t, config.Server{}).contents("/data", false)) }

func (r rig) wantServedFrom(dir, want string) {
	r.t.Helper()
	if got, err := r.contents(dir, true); got != want {
		r.t.Fatalf("a server at %s has another instance than the embedded one had: %v\n%s\nwant\n%s", dir, err, got, want)
	}
}

func (r rig) names(dir string) (names []string) {
	for _, o := range must(volume.OnFS(r.FS, dir).List(r.t.Context(), "")) {
		names = append(names, o.Name)
	}
	return names
}

func (r rig) wantEmptiedDirectory() {
	r.t.Helper()
	if left := r.names("/data"); !slices.Equal(left, []string{"LOCK", "tabletd-volume.json"}) {
		r.t.Fatalf("the data directory still has %v", left)
	}
}

func TestWhatIsPrivateIsCopiedToWhatIsShared(t *testing.T) {
	for _, limits := range []config.Server{
		{Volumes: []string{"/a", "/b"}, LogVolume: "/log"},
		{Volumes: []string{"s3://bucket/p"}},
		{LogVolume: "s3://bucket/p"},
	} {
		limits.S3 = volumetest.NewStore(t).Settings
		r := newRig(t, limits)
		if report := must(r.run()); report.Files != 6 || report.Logs != 1 || report.PrivateFiles+report.PrivateLogs > 0 || report.Repeated {
			t.Errorf("%+v", report)
		}
		r.wantEmptiedDirectory()
		r.wantServedFrom("/another", original(t))
		r.wantServedFrom("/data", original(t))
		if limits.LogVolume == "/log" && !slices.ContainsFunc(r.names("/log"), datadir.IsSpill) {
			t.Errorf("the spill is not beside the log, with %v", r.names("/log"))
		}
	}
}

func TestWithNothingSharedAllStaysPrivate(t *testing.T) {
	r := newRig(t, config.Server{})
	home, orphan, stranger := volume.OnFS(r.FS, "/data"), "files/3_000001-13589816_99.tsf", "files/notes"
	check(errors.Join(volumetest.Put(t.Context(), home, orphan, nil), volumetest.Put(t.Context(), home, stranger, nil)))
	if report := must(r.run()); report.PrivateFiles != 6 || report.PrivateLogs != 1 || report.Files+report.Logs > 0 {
		t.Errorf("%+v", report)
	}
	if left := r.names("/data"); slices.Contains(left, orphan) || !slices.Contains(left, stranger) {
		t.Errorf("the directory has %v; want its garbage gone, and nothing else", left)
	}
	wantError(t, errOf(r.contents("/another", true)), "private to the server that has /data")
	r.wantServedFrom("/data", original(t))
	if _, err := r.contents("/data", false); !errors.Is(err, datadir.ErrClustered) || !must(r.run()).Repeated {
		t.Errorf("an embedded start: %v; want it refused, and the migration to say that it is done", err)
	}
}

// onAnotherDisk gives the fixture a new data directory, and keeps its files and log on /old.
func onAnotherDisk(t *testing.T, limits config.Server) rig {
	r := newRig(t, limits)
	mount := func(dir string) {
		d := must(datadir.Open(t.Context(), datadir.Options{FS: r.FS, Path: dir}))
		must(d.Mount(t.Context(), config.Server{Volumes: []string{"/old"}}, true))
		check(d.Close())
	}
	check(r.FS.Rename("/data", "/old"))
	mount("/old")
	check(errors.Join(r.FS.MkdirAll("/data"), r.FS.Rename("/old/catalog", "/data/catalog")))
	mount("/data")
	return r
}

func TestOtherVolumesAreSharedInPlaceOrCopied(t *testing.T) {
	r := onAnotherDisk(t, config.Server{})
	before := r.names("/old")
	wantError(t, errOf(r.run()), "file:///old has data in use")
	r.Limits.Volumes = []string{"/new"}
	if report := must(r.run()); report.Files != 6 || !slices.Equal(report.Former, []string{"file:///old"}) || !slices.Equal(r.names("/old"), before) {
		t.Errorf("%+v, and /old has %v", report, r.names("/old"))
	}
	r.wantServedFrom("/another", original(t))

	r = onAnotherDisk(t, config.Server{Volumes: []string{"/old"}})
	if report := must(r.run()); report.Files+report.Logs+report.PrivateFiles+report.PrivateLogs > 0 {
		t.Errorf("%+v", report)
	}
	r.wantServedFrom("/another", original(t))
}

// mortal is a process that dies at one of its writes, to its disk or to the store.
type mortal struct {
	catalog.Store
	mu   sync.Mutex
	left int
	die  func()
}

func (m *mortal) dead() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.left--; m.left == -1 {
		m.die()
	}
	return m.left < 0
}

func (m *mortal) Commit(ctx context.Context, txn catalog.Txn) (catalog.Version, error) {
	if m.dead() {
		return 0, faultfs.ErrInjected
	}
	return m.Store.Commit(ctx, txn)
}

// dieAfter runs a migration that gets so many writes done.
func (r rig) dieAfter(writes int, die func()) error {
	process := &mortal{Store: r.Store, left: writes, die: die}
	disk := faultfs.Wrap(r.FS)
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind.Mutates() && process.dead() {
			return faultfs.Fault{Err: faultfs.ErrInjected}
		}
		return faultfs.Fault{}
	})
	r.FS, r.Store = disk, process
	return errOf(r.run())
}

func TestAPowerCutAnywhereLosesNothing(t *testing.T) {
	seed, want := rand.Uint64(), original(t)
	t.Logf("seed %d", seed)
	seen := map[string]bool{}
	recoverFrom := func(r rig, left *faultfs.Mem, writes int) {
		r.FS = left
		alone, embeddedErr := rig{t, Options{FS: left}}.contents("/data", false)
		together, clusterErr := r.contents("/another", true)
		if embeddedErr == nil && (alone != want || clusterErr == nil) || clusterErr == nil && together != want {
			t.Fatalf("after %d writes, a part of the instance or two of it can start: %v, %v", writes, embeddedErr, clusterErr)
		}
		if clusterErr != nil && !errors.Is(clusterErr, catalog.ErrEmpty) {
			wantError(t, clusterErr, "migration of data directory /data to this name has not finished")
		}
		seen[fmt.Sprint(embeddedErr == nil, clusterErr == nil)] = true
		must(r.run())
		r.wantEmptiedDirectory()
		r.wantServedFrom("/data", want)
	}
	for writes := 0; ; writes++ {
		r := newRig(t, config.Server{Volumes: []string{"/shared"}})
		var left *faultfs.Mem
		err := r.dieAfter(writes, func() { left = r.FS.(*faultfs.Mem).Crash(seed + uint64(writes)) })
		if left == nil {
			check(err)
			break
		}
		recoverFrom(r, left, writes)
	}
	// Copiers race to make directories, so the count above can step over the publishing.
	r := newRig(t, config.Server{Volumes: []string{"/shared"}})
	r.stopAtCommit(3)
	recoverFrom(r, r.FS.(*faultfs.Mem).Crash(seed), -1)
	if len(seen) != 3 {
		t.Errorf("embedded and cluster could start as %v; want either alone, and neither", seen)
	}
}

// What a killed attempt wrote reads back from the page cache, synced or not.
func TestAPowerCutAfterASecondAttemptLosesNothing(t *testing.T) {
	seed, want := rand.Uint64(), original(t)
	t.Logf("seed %d", seed)
	for writes, killed := 0, true; killed; writes++ {
		r := newRig(t, config.Server{Volumes: []string{"/shared"}})
		killed = false
		if err := r.dieAfter(writes, func() { killed = true }); !killed {
			check(err)
		}
		must(r.run())
		r.FS = r.FS.(*faultfs.Mem).Crash(seed + uint64(writes))
		r.wantServedFrom("/another", want)
	}
}

// stopAtCommit runs a migration whose store fails from its nth commit on. The third publishes.
func (r rig) stopAtCommit(n int) {
	r.Store = &mortal{Store: r.Store, left: n - 1, die: func() {}}
	wantError(r.t, errOf(r.run()), faultfs.ErrInjected.Error())
}

func TestASecondAttemptFollowsTheEmbeddedCatalog(t *testing.T) {
	r := newRig(t, config.Server{LogVolume: "s3://bucket/p", S3: volumetest.NewStore(t).Settings})
	r.stopAtCommit(3)
	elsewhere := r
	elsewhere.Store = newStore(t)
	wantError(t, errOf(elsewhere.run()), "give the same --etcd and --instance")
	wantError(t, errOf(r.contents("/data", true)), "run the same `tabletd migrate` again")

	// The way back that the manual gives, and a change there.
	check(r.FS.Rename("/data/catalog.migrating", "/data/catalog"))
	d := must(datadir.Open(t.Context(), datadir.Options{FS: r.FS, Path: "/data"}))
	check(d.Catalog.Update(t.Context(), func(m *catalog.Meta) error {
		delete(m.Users, "clerk")
		m.EditSystem()["general.custom.later"] = "yes"
		return nil
	}))
	check(d.Close())
	want := must(rig{t, Options{FS: r.FS}}.contents("/data", false))
	must(r.run())
	r.wantServedFrom("/another", want)
}

func TestCopiesThatAreNoLongerNeededGo(t *testing.T) {
	first, second := config.Server{Volumes: []string{"/a"}, LogVolume: "/b"}, config.Server{Volumes: []string{"/b"}, LogVolume: "/a"}
	r, direct := newRig(t, first), newRig(t, second)
	r.stopAtCommit(2)
	r.Limits = second
	must(r.run())
	must(direct.run())
	for _, dir := range []string{"/a", "/b"} {
		if got, want := r.names(dir), direct.names(dir); !slices.Equal(got, want) {
			t.Errorf("%s has %v, want %v", dir, got, want)
		}
	}
	r.wantServedFrom("/another", original(t))
}

// duplicate copies the data directory, to be migrated to a store of its own.
func (r rig) duplicate() rig {
	for _, name := range r.names("/data") {
		check(volumetest.Put(r.t.Context(), volume.OnFS(r.FS, "/copy"), name, must(volumetest.Get(r.t.Context(), volume.OnFS(r.FS, "/data"), name))))
	}
	r.DataDir, r.Store = "/copy", newStore(r.t)
	return r
}

func TestASecondAttemptTakesNoOtherMigrationsVolume(t *testing.T) {
	r := newRig(t, config.Server{Volumes: []string{"/shared"}})
	r.stopAtCommit(2)
	rehearsal := r.duplicate()
	must(r.run())
	rehearsal.Limits.Volumes = []string{"/rehearsal"}
	rehearsal.stopAtCommit(2)
	rehearsal.Limits = r.Limits
	wantError(t, errOf(rehearsal.run()), "marked by another migration")
	r.wantServedFrom("/another", original(t))
}

func TestARetiredDirectoryIsNotGivenToTheClusterOfItsCopy(t *testing.T) {
	r := newRig(t, config.Server{Volumes: []string{"/shared"}})
	rehearsal := r.duplicate()
	rehearsal.Limits.Volumes = []string{"/rehearsal"}
	must(rehearsal.run())
	r.stopAtCommit(3)
	mistaken := r
	mistaken.Store = rehearsal.Store
	wantError(t, errOf(mistaken.run()), "give the same --etcd and --instance")
	must(r.run())
	r.wantServedFrom("/data", original(t))
}

func TestRefusals(t *testing.T) {
	r := newRig(t, config.Server{Volumes: []string{"/data"}})
	wantError(t, errOf(r.run()), "a server's data directory")
	r.Limits.Volumes, r.DataDir = []string{"/shared"}, "/nowhere"
	wantError(t, errOf(r.run()), "not the data directory")
	r.DataDir = "/data"
	running := must(r.FS.Lock("/data/LOCK"))
	wantError(t, errOf(r.run()), "in use by another tabletd")
	check(running.Close())

	taken := r
	taken.Store = newStore(t)
	must(taken.Store.Commit(t.Context(), catalog.Txn{Then: []catalog.Write{{Key: "system", Value: []byte("{}")}}}))
	wantError(t, errOf(taken.run()), "the name is taken")
	check(catalog.Initialize(t.Context(), taken.Store, func(*catalog.Meta) error { return nil }))
	wantError(t, errOf(taken.run()), "the name is taken by instance")
	if items, _, _ := r.Store.Read(t.Context(), ""); len(items) > 0 || len(r.names("/shared")) > 0 {
		t.Errorf("the refusals left %d records, and %v", len(items), r.names("/shared"))
	}

	duplicate := r.duplicate()
	duplicate.Store = r.Store
	r.stopAtCommit(2)
	wantError(t, errOf(duplicate.run()), "migration of data directory /data")
	if err := catalog.Initialize(t.Context(), r.Store, func(*catalog.Meta) error { return nil }); !errors.Is(err, catalog.ErrConflict) {
		t.Errorf("a server's first start during the migration: %v", err)
	}
	must(r.run())
	wantError(t, errOf(duplicate.run()), "/copy is a copy")
	duplicate.Store = newStore(t)
	wantError(t, errOf(duplicate.run()), "marked by another migration")
	r.Store = duplicate.Store
	wantError(t, errOf(r.run()), "belongs to a cluster already")
}

func TestDamageStopsItBeforeAnythingIsLost(t *testing.T) {
	for _, kind := range []string{".tsf", ".seg"} {
		r := newRig(t, config.Server{Volumes: []string{"/shared"}})
		names := r.names("/data")
		path := "/data/" + names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, kind) })]
		check(r.FS.Rename(path, "/aside"))
		if _, err := r.run(); !errors.Is(err, ErrDamaged) {
			t.Errorf("without %s: got %v, want %v", path, err, ErrDamaged)
		}
		check(r.FS.Rename("/aside", path))
		must(r.run())
		r.wantServedFrom("/another", original(t))
	}
}

// garbling alters what is written to sorted files.
type garbling struct{ volume.FS }

type garbledFile struct{ volume.File }

func (g garbling) OpenFile(path string, flag int) (volume.File, error) {
	f, err := g.FS.OpenFile(path, flag)
	if err == nil && strings.HasSuffix(path, ".tsf") {
		f = garbledFile{f}
	}
	return f, err
}

func (f garbledFile) WriteAt(p []byte, offset int64) (int, error) {
	return f.File.WriteAt(append([]byte{^p[0]}, p[1:]...), offset)
}

func TestAnObjectStoreKeepsOnlyTheRightCopies(t *testing.T) {
	store := volumetest.NewStore(t)
	r := newRig(t, config.Server{Volumes: []string{"s3://bucket"}, S3: store.Settings})
	r.stopAtCommit(2)
	client := must(s3.Open(store.Settings))
	defer client.Close()
	v := must(client.Volume("s3://bucket"))
	for i, o := range must(v.List(t.Context(), "files"))[:2] {
		check(errors.Join(v.Remove(t.Context(), o.Name), volumetest.Put(t.Context(), v, o.Name, make([]byte, int(o.Size)-i))))
	}
	var sent atomic.Int32
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".tsf") {
			sent.Add(1)
		}
		next(w, r)
	})
	if must(r.run()); sent.Load() != 2 {
		t.Errorf("%d files were sent again, want the 2 that were wrong", sent.Load())
	}
	r.wantServedFrom("/another", original(t))
}

func TestABadCopyIsNoticedAndReplaced(t *testing.T) {
	r := newRig(t, config.Server{Volumes: []string{"/shared"}})
	faulty := r
	faulty.FS = garbling{r.FS}
	wantError(t, errOf(faulty.run()), errDiffers.Error())
	must(r.run())
	r.wantServedFrom("/another", original(t))
}
