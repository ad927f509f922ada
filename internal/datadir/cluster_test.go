package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/internal/faultfs"
	"tabletd/internal/security"
	"tabletd/internal/volumetest"
	"tabletd/volume"
)

func TestMain(m *testing.M) {
	security.UseCheapHashes()
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error that says %q", err, part)
	}
}

// shared lets several servers use one embedded store. No lease ends.
type shared struct{ catalog.Store }

func (s shared) Join(ctx context.Context, key string, value []byte) (catalog.Version, error) {
	return s.Commit(ctx, catalog.Txn{Then: []catalog.Write{{Key: key, Value: value}}})
}

func (s shared) Latest(ctx context.Context) (catalog.Version, error) {
	_, version, err := s.Read(ctx, "instance")
	return version, err
}

func (shared) Leave(context.Context) error { return nil }
func (shared) Close() error                { return nil }

// cluster is what servers start with. Without a store they are embedded.
type cluster struct {
	t      *testing.T
	disk   volume.FS
	store  catalog.Shared
	limits config.Server
	// beforeCreate runs once a server has made its password.
	beforeCreate func()
}

func newCluster(t *testing.T, limits config.Server) cluster {
	store := must(embedded.Create(faultfs.NewMem(), "/etcd"))
	t.Cleanup(func() { check(store.Close()) })
	return cluster{t: t, disk: faultfs.NewMem(), store: shared{store}, limits: limits, beforeCreate: func() {}}
}

// start opens and mounts /NAME, whose generated password is its name.
func (c cluster) start(name string) (*Dir, *Volumes, error) {
	d, err := Open(c.t.Context(), Options{FS: c.disk, Path: "/" + name, Limits: c.limits, Cluster: c.store, Address: name + ":1", SetUp: func(m *catalog.Meta) error {
		check(WriteFile(c.disk, "/"+name+"/"+RootPasswordFile, []byte(name+"\n")))
		c.beforeCreate()
		return security.AddRoot(m, name)
	}})
	if err != nil {
		return nil, nil, err
	}
	vs, err := d.Mount(c.t.Context(), c.limits, true)
	if err != nil {
		return nil, nil, errors.Join(err, d.Close())
	}
	return d, vs, nil
}

func (c cluster) startAndStop(name string) error {
	d, _, err := c.start(name)
	if err != nil {
		return err
	}
	return d.Close()
}

func TestServersThatRaceAgree(t *testing.T) {
	c := newCluster(t, config.Server{Volumes: []string{"/shared", "s3://bucket/files"}, LogVolume: "s3://bucket/log", S3: volumetest.NewStore(t).Settings})
	names := []string{"a", "b", "c"}
	var creating, servers sync.WaitGroup
	creating.Add(len(names))
	c.beforeCreate = func() { creating.Done(); creating.Wait() }
	dirs, volumes := make([]*Dir, len(names)), make([]*Volumes, len(names))
	for i, name := range names {
		servers.Go(func() {
			var err error
			dirs[i], volumes[i], err = c.start(name)
			check(err)
			t.Cleanup(func() { check(dirs[i].Close()) })
		})
	}
	servers.Wait()
	check(dirs[0].Catalog.Refresh(t.Context()))
	meta, passwords := dirs[0].Catalog.Meta(), 0
	for i, name := range names {
		for j, v := range volumes[i].All {
			want := catalog.Volume{ID: volumes[0].All[j].ID, URI: v.URI}
			if j == 0 {
				want.ID, want.Server = v.ID, name+":1"
			}
			if *meta.Volumes[v.ID] != want || v.Shared != (j > 0) {
				t.Errorf("%s has %+v, shared %v; want %+v", name, meta.Volumes[v.ID], v.Shared, want)
			}
		}
		if must(has(c.disk, "/"+name, RootPasswordFile)) {
			passwords++
			must(security.NewAuthenticator("", "").Login(t.Context(), meta, security.Root, []byte(name)))
		}
	}
	if len(meta.Volumes) != 6 || passwords != 1 {
		t.Errorf("%d volumes and %d passwords, want 6 and 1", len(meta.Volumes), passwords)
	}
	_, err := volumes[0].Get(volumes[1].All[0].ID)
	wantError(t, err, "private to the server b:1")
}

func TestOnlyTheFirstMarkerCounts(t *testing.T) {
	d, objects := &Dir{FS: faultfs.NewMem()}, volumetest.NewStore(t).Settings
	defer func() { check(d.Close()) }()
	for _, uri := range []string{"/shared", "s3://bucket/p"} {
		s, first := must(d.locate(uri, objects)), newMarker("i")
		for _, m := range []marker{first, newMarker("i")} {
			if got := must(s.mark(t.Context(), m, true)); got != first {
				t.Errorf("%s has %v, want %v", uri, got, first)
			}
		}
	}
}

func TestMarkersKeepTheirFormat(t *testing.T) {
	for text, m := range map[string]marker{
		`{"format":1,"instance":"i","volume":"v"}`:                {Format: 1, Instance: "i", Volume: "v"},
		`{"format":1,"instance":"i","volume":"v","private":true}`: {Format: 1, Instance: "i", Volume: "v", Private: true},
	} {
		if got := string(m.encode()); got != text+"\n" || must(decodeMarker(strings.NewReader(text), "")) != m {
			t.Errorf("got %s, want %s, and back", got, text)
		}
	}
}

func TestAnEmptiedStoreGetsNoNewInstance(t *testing.T) {
	for _, uri := range []string{"/shared", "s3://bucket/p"} {
		c := newCluster(t, config.Server{Volumes: []string{uri}, S3: volumetest.NewStore(t).Settings})
		check(c.startAndStop("a"))
		c.store = newCluster(t, c.limits).store
		wantError(t, c.startAndStop("a"), "etcd has no instance of this name, but data directory /a belongs to")
		wantError(t, c.startAndStop("new"), uri+" belongs to instance")
		if items, _, err := c.store.Read(t.Context(), ""); len(items) > 0 || err != nil {
			t.Errorf("the store has %d records, %v", len(items), err)
		}
		c.limits.Volumes = nil
		check(c.startAndStop("new"))
		wantError(t, c.startAndStop("a"), "and etcd has instance")
	}
}

func TestDirectoriesKeepTheirKind(t *testing.T) {
	c := newCluster(t, config.Server{Volumes: []string{"/shared"}})
	alone := c
	alone.store, alone.limits = nil, config.Server{}
	check(errors.Join(c.startAndStop("a"), alone.startAndStop("embedded")))
	wantError(t, c.startAndStop("embedded"), "tabletd migrate")
	wantError(t, c.startAndStop("shared"), "a directory of its own")
	wantError(t, alone.startAndStop("a"), "--etcd")
	if _, err := Open(t.Context(), Options{FS: c.disk, Path: "/a", ReadOnly: true}); !errors.Is(err, ErrClustered) {
		t.Errorf("got %v, want %v", err, ErrClustered)
	}
	check(c.disk.MkdirAll("/starting"))
	check(must(c.disk.Lock("/starting/LOCK")).Close())
	for _, uri := range []string{"/a", "/b", "/starting"} {
		for _, c.limits = range []config.Server{{Volumes: []string{uri}}, {LogVolume: uri}} {
			wantError(t, c.startAndStop("b"), "a server's data directory")
		}
	}
	c.limits = config.Server{Volumes: []string{"/shared"}}
	check(errors.Join(c.startAndStop("a"), c.startAndStop("b"), alone.startAndStop("embedded")))
}

func TestADirectoryThatIsNotSharedIsNoticed(t *testing.T) {
	c := newCluster(t, config.Server{LogVolume: "/log"})
	check(c.startAndStop("a"))
	// Another machine, with the same paths on its own disk.
	elsewhere := c
	elsewhere.disk = faultfs.NewMem()
	check(elsewhere.startAndStop("b"))

	d, vs, err := c.start("a")
	check(err)
	defer func() { check(d.Close()) }()
	must(d.Catalog.Join(t.Context(), catalog.Member{Address: "a:1", Volumes: []catalog.VolumeID{vs.All[0].ID, vs.Log.ID}}, catalog.Run{LogVolume: vs.Log.ID}))
	wantError(t, elsewhere.startAndStop("b"), "the server a:1 has another volume there")
	elsewhere.disk = faultfs.NewMem()
	wantError(t, elsewhere.startAndStop("a"), "is its disk mounted?")
	elsewhere.limits = config.Server{}
	check(elsewhere.startAndStop("a"))
}

func TestAStoreThatCannotFenceHoldsNoLog(t *testing.T) {
	store := volumetest.NewStore(t)
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		r.Header.Del("If-None-Match")
		next(w, r)
	})
	c := newCluster(t, config.Server{Volumes: []string{"s3://bucket/p"}, S3: store.Settings})
	check(c.startAndStop("a"))
	c.limits.LogVolume = "s3://bucket/p"
	wantError(t, c.startAndStop("a"), "ignores If-None-Match")
	store.Intercept(nil)
	check(c.startAndStop("a"))
}

func TestAKnownStoreThatFailsStopsNoStart(t *testing.T) {
	store := volumetest.NewStore(t)
	c := newCluster(t, config.Server{Volumes: []string{"s3://bucket/p"}, S3: store.Settings})
	check(c.startAndStop("a"))
	store.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		volumetest.Refuse(w, http.StatusForbidden, "AccessDenied", "")
	})
	d, vs, err := c.start("a")
	check(err)
	defer func() { check(d.Close()) }()
	v := vs.ForFiles[0]
	if _, err := v.Open(t.Context(), "files/x"); errors.Is(err, fs.ErrNotExist) || !strings.Contains(fmt.Sprint(err), "AccessDenied") {
		t.Errorf("got %v, want the store's refusal", err)
	}
	store.Intercept(nil)
	check(volumetest.Put(t.Context(), v, "files/x", nil))
	if got := must(v.Files(t.Context())); !slices.Equal(got, []string{"files/x"}) || v.Path(got[0]) != "s3://bucket/p/files/x" {
		t.Errorf("the volume has %v, at %s", got, v.Path(""))
	}
}
