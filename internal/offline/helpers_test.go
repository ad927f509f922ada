package offline

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
	"tabletd/volume"
)

const (
	dataDir = "/data"
	secret  = "secret"
	stuckID = "2"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got %v, want an error that says %q", err, part)
	}
}

// seeded returns a random source and prints its seed. TABLETD_SEED repeats a run.
func seeded(t *testing.T) *rand.Rand {
	seed, err := strconv.ParseUint(os.Getenv("TABLETD_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Logf("TABLETD_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// disk is a stopped server's storage, and a model of what was written to it.
type disk struct {
	*faultfs.Mem
	site map[string]string
	// rows has each tablet's writes, one row each, so that row n-1 took sequence
	// number n. Tables are split at "m", and a key is the table and "a" or "z".
	rows map[string][]string
}

func keyOf(t Tablet) string {
	if t.Rows.Contains([]byte("a")) {
		return t.Table + " a"
	}
	return t.Table + " z"
}

func (d *disk) on(mem *faultfs.Mem) *disk { return &disk{mem, maps.Clone(d.site), maps.Clone(d.rows)} }

func (d *disk) options() Options { return Options{FS: d.Mem, DataDir: dataDir, Properties: d.site} }

// running is a server on a disk.
type running struct {
	*thrift.Client
	t    *testing.T
	disk *disk
	stop func()
}

func (d *disk) start(t *testing.T) *running {
	t.Helper()
	s, err := server.Start(t.Context(), server.Options{
		DataDir: dataDir, FS: d.Mem, Properties: d.site, SharedSecret: secret, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	c, err := thrift.Dial(t.Context(), s.Address(), thrift.Options{SharedSecret: secret})
	must(t, err)
	r := &running{Client: c, t: t, disk: d, stop: sync.OnceFunc(func() {
		_ = c.Close()
		noGrace, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		_ = s.Shutdown(noGrace) // table "stuck" cannot close
	})}
	t.Cleanup(r.stop)
	return r
}

// kill returns the disk as kill -9 leaves it. That may have the empty output of
// a minc of "stuck" that was being retried, so it is made to have one always.
func (r *running) kill() *disk {
	defer r.stop()
	d := r.disk.on(r.disk.Clone())
	logs := d.list(r.t, cmp.Or(d.site["tserver.wal.volume"], dataDir)+"/wal", "")
	run := catalog.RunID(filepath.Base(logs[len(logs)-1]))
	d.put(r.t, filepath.Join(cmp.Or(d.site["instance.volumes"], dataDir), datadir.FileName(false, stuckID, run, 998)), nil)
	return d
}

func (r *running) write(table string, each int) {
	for range each {
		for _, side := range []string{"a", "z"} {
			key := table + " " + side
			row := fmt.Sprintf("%s%04d", side, len(r.disk.rows[key])+1)
			must(r.t, r.Write(r.t.Context(), table, []cell.Mutation{{Row: []byte(row), Updates: []cell.Update{{Value: make([]byte, 100)}}}}))
			r.disk.rows[key] = append(slices.Clip(r.disk.rows[key]), row)
		}
	}
}

func (r *running) flush(table string) {
	must(r.t, r.Admin.Flush(r.t.Context(), r.Credential, table, &admin.TabletOptions{}))
}

// inError returns the keys of the tablets in state error.
func (r *running) inError() (keys []string) {
	for _, table := range []string{"plain", "stuck"} {
		tablets, err := r.Admin.Tablets(r.t.Context(), r.Credential, table)
		must(r.t, err)
		for _, tablet := range tablets {
			if tablet.State == "error" {
				keys = append(keys, keyOf(Tablet{Table: table, Rows: cell.Extent{PrevEndRow: tablet.PrevEndRow, EndRow: tablet.EndRow}}))
			}
		}
	}
	return keys
}

// wantModel requires that the tables hold each of the model's rows once, and no other.
func (r *running) wantModel() {
	r.t.Helper()
	for _, table := range []string{"plain", "stuck"} {
		var got []string
		for e, err := range r.Scan(r.t.Context(), table, nil) {
			must(r.t, err)
			got = append(got, string(e.Key.Row))
		}
		want := slices.DeleteFunc(slices.Concat(r.disk.rows[table+" a"], r.disk.rows[table+" z"]), func(row string) bool { return row == "" })
		if !slices.Equal(got, want) {
			r.t.Fatalf("table %s has\n%q, want\n%q", table, got, want)
		}
	}
}

// forget takes the writes from first to last out of the model, and counts them.
func (d *disk) forget(key string, first, last uint64) (lost int) {
	rows := slices.Clone(d.rows[key])
	for seq := first; seq <= min(last, uint64(len(rows))); seq++ {
		rows[seq-1], lost = "", lost+1
	}
	d.rows[key] = rows
	return lost
}

// believe takes out of the model what a plan says is lost, and counts it.
func (d *disk) believe(plan *Plan) (lost int) {
	for _, r := range plan.Tablets {
		for _, gap := range r.Missing {
			lost += d.forget(keyOf(r.Tablet), gap.First, gap.Last)
		}
		lost += d.forget(keyOf(r.Tablet), r.LastSeq+1, 1<<32)
	}
	return lost
}

// build kills a server twice. Every tablet has writes 1-10 in a file. Those of
// "stuck", whose mincs fail, have 11-40 in the first log and 41-70 in the second.
// Those of "plain" have 11-40 in another file, and 41-70 in the second log.
func build(t *testing.T, site map[string]string) *disk {
	site["tserver.wal.max.size"] = "4K"
	r := (&disk{faultfs.NewMem(), site, map[string][]string{}}).start(t)
	for _, table := range []string{"plain", "stuck"} {
		must(t, r.Proxy.CreateTable(t.Context(), r.Credential, table, false, proxy.TimeType_LOGICAL))
		must(t, r.Admin.Split(t.Context(), r.Credential, table, [][]byte{[]byte("m")}, 0))
		r.write(table, 10)
		r.flush(table)
	}
	must(t, r.Admin.UpdateConfig(t.Context(), r.Credential, &admin.ConfigScope{Table: new("stuck")},
		&admin.ConfigChange{ToSet: map[string]string{"table.iterator.minc.fault": "10," + iterator.FaultClass}, Force: true}))
	writeBoth := func() {
		for range 30 {
			r.write("plain", 1)
			r.write("stuck", 1)
		}
	}
	writeBoth()
	r = r.kill().start(t)
	r.flush("plain")
	writeBoth()
	return r.kill()
}

var usual struct {
	sync.Mutex
	*disk
}

// killed returns a copy of a disk from build, with everything in the data directory.
func killed(t *testing.T) *disk {
	usual.Lock()
	defer usual.Unlock()
	if usual.disk == nil {
		usual.disk = build(t, map[string]string{})
	}
	return usual.on(usual.Clone())
}

// list returns the paths in a directory that have a suffix.
func (d *disk) list(t *testing.T, dir, suffix string) (paths []string) {
	entries, err := d.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		if strings.HasSuffix(e.Name, suffix) {
			paths = append(paths, filepath.Join(dir, e.Name))
		}
	}
	return paths
}

// filesOf returns the paths of the files that the catalog lists for a table.
func (d *disk) filesOf(t *testing.T, table string) (paths []string) {
	dir, err := datadir.Open(t.Context(), datadir.Options{FS: d.Clone(), Path: dataDir})
	must(t, err)
	for _, row := range []string{"a", "z"} {
		for _, ref := range dir.Catalog.Locate(dir.Catalog.Meta().TableNamed(table).ID, []byte(row)).Files {
			paths = append(paths, filepath.Join(dataDir, ref.Name))
		}
	}
	must(t, dir.Close())
	return slices.Sorted(slices.Values(paths))
}

// contents returns each file under a path, by the rest of its path.
func (d *disk) contents(t *testing.T, path string) map[string]string {
	entries, err := d.ReadDir(path)
	if err != nil {
		return map[string]string{"": string(d.read(t, path))}
	}
	all := map[string]string{}
	for _, e := range entries {
		for name, text := range d.contents(t, filepath.Join(path, e.Name)) {
			all[filepath.Join(e.Name, name)] = text
		}
	}
	return all
}

func (d *disk) read(t *testing.T, path string) []byte {
	t.Helper()
	f, err := d.OpenFile(path, os.O_RDONLY)
	must(t, err)
	size, err := f.Size()
	must(t, err)
	b := make([]byte, size)
	if size > 0 {
		_, err = f.ReadAt(b, 0)
		must(t, err)
	}
	must(t, f.Close())
	return b
}

func (d *disk) put(t *testing.T, path string, b []byte) { must(t, datadir.WriteFile(d.Mem, path, b)) }

func (d *disk) flip(t *testing.T, path string, offset int) {
	b := d.read(t, path)
	b[offset] ^= 0x10
	d.put(t, path, b)
}

func (d *disk) removeAll(t *testing.T, path string) {
	if _, err := d.ReadDir(path); err == nil {
		for _, inner := range d.list(t, path, "") {
			d.removeAll(t, inner)
		}
	}
	must(t, d.Remove(path))
	must(t, d.SyncDir(filepath.Dir(path)))
}

// readOnly fails the test at any change but taking the lock.
func readOnly(t *testing.T, fs volume.FS) volume.FS {
	watched := faultfs.Wrap(fs)
	watched.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind.Mutates() && op.Kind != faultfs.Lock {
			t.Errorf("%v of %s, where nothing may be written", op.Kind, op.Path)
		}
		return faultfs.Fault{}
	})
	return watched
}

func (d *disk) check(t *testing.T) *Report {
	t.Helper()
	o := d.options()
	o.FS = readOnly(t, o.FS)
	r, err := Check(t.Context(), o)
	must(t, err)
	return r
}

func (d *disk) wantClean(t *testing.T) *Report {
	t.Helper()
	r := d.check(t)
	if len(r.Problems) > 0 {
		t.Fatalf("the check found %+v", r.Problems)
	}
	return r
}

// wantProblem requires one problem, and returns it.
func (d *disk) wantProblem(t *testing.T, kind Kind, path string) Problem {
	t.Helper()
	problems := d.check(t).Problems
	if len(problems) != 1 || problems[0].Kind != kind || problems[0].Path != path {
		t.Fatalf("the check found %+v, want %s at %s", problems, kind, path)
	}
	return problems[0]
}

func (d *disk) trySalvage(t *testing.T, o SalvageOptions) (plan *Plan, err error) {
	if o.FS == nil {
		o.FS = d.Mem
	}
	o.DataDir, o.Properties = dataDir, d.site
	err = Salvage(t.Context(), o, func(p *Plan) error { plan = p; return nil })
	return plan, err
}

func (d *disk) salvage(t *testing.T, o SalvageOptions) *Plan {
	t.Helper()
	plan, err := d.trySalvage(t, o)
	must(t, err)
	return plan
}

func keysOf(tablets []Tablet) (keys []string) {
	for _, t := range tablets {
		keys = append(keys, keyOf(t))
	}
	return keys
}
