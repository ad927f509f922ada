package itest

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

const (
	rigSecret = "the rig's secret"
	rigDir    = "/data"

	// The parts of a data directory.
	rigCatalog = rigDir + "/catalog"
	rigLogs    = rigDir + "/wal"
	rigFiles   = rigDir + "/files"
	rigSpills  = rigDir + "/spills"
)

// rig is a server on a disk in memory that fails on demand. It outlives the
// server's runs. Every table sums its values, and has a ledger of what it may hold.
type rig struct {
	*node // nil while no server runs
	t     *testing.T

	mem     *faultfs.Mem
	disk    *faultfs.FS
	site    map[string]string
	classes *iterator.Registry
	ledgers map[string]*ledger
}

// blankInstance spares each rig the hashing of root's password.
var blankInstance = sync.OnceValues(func() (*faultfs.Mem, error) {
	mem := faultfs.NewMem()
	s, err := server.Start(context.Background(), server.Options{
		FS: mem, DataDir: rigDir, RootPassword: rootPassword, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	return mem, s.Shutdown(context.Background())
})

// newRig starts a server with these KEY=VALUE site properties.
func newRig(t *testing.T, properties ...string) *rig {
	t.Helper()
	blank, err := blankInstance()
	must(t, err)
	return diskImage{blank, rigSite(properties...), nil}.boot(t)
}

// rigSite is these KEY=VALUE properties, and those that make every table sum.
func rigSite(properties ...string) map[string]string {
	site := pairs(properties...)
	sum := iterator.Setting{Priority: 10, Name: "sum", Class: userIterators + "SummingCombiner", Options: pairs("all=true", "type=STRING")}
	for _, scope := range []iterator.Scope{iterator.Scan, iterator.Minc, iterator.Majc} {
		maps.Copy(site, sum.Properties(scope))
	}
	return site
}

// diskImage is a disk at one moment, with what its tables may hold then.
type diskImage struct {
	mem     *faultfs.Mem
	site    map[string]string
	ledgers map[string]*ledger
}

// killed returns the disk as kill -9 would leave it now. The server runs on.
func (r *rig) killed() diskImage {
	image := diskImage{site: r.site, ledgers: map[string]*ledger{}}
	for table, l := range r.ledgers {
		image.ledgers[table] = l.copy()
	}
	image.mem = r.mem.Clone()
	for table, l := range r.ledgers {
		image.ledgers[table].allowLaterWrites(l)
	}
	return image
}

// powerCut also loses or tears what was not synced.
func (im diskImage) powerCut(seed uint64) diskImage {
	im.mem = im.mem.Crash(seed)
	return im
}

// stopped returns a rig on a copy of the image, with no server yet.
func (im diskImage) stopped(t *testing.T) *rig {
	r := &rig{t: t, mem: im.mem.Clone(), site: maps.Clone(im.site), classes: iterator.NewRegistry(), ledgers: map[string]*ledger{}}
	r.disk = faultfs.Wrap(r.mem)
	for table, l := range im.ledgers {
		r.ledgers[table] = l.copy()
	}
	return r
}

func (im diskImage) boot(t *testing.T) *rig {
	t.Helper()
	r := im.stopped(t)
	must(t, r.boot())
	return r
}

// crash cuts the power, and returns a rig that has recovered from that.
func (r *rig) crash() *rig {
	r.t.Helper()
	return r.killed().powerCut(seeded(r.t).Uint64()).boot(r.t)
}

func (r *rig) serverOptions(log *logBuffer) server.Options {
	return server.Options{
		FS: r.disk, DataDir: rigDir, Properties: r.site, Registry: r.classes, SharedSecret: rigSecret,
		Logger: slog.New(slog.NewTextHandler(log, nil)),
	}
}

func (r *rig) boot() error {
	log := newLogBuffer(r.t)
	s, err := server.Start(r.t.Context(), r.serverOptions(log))
	if err == nil {
		r.adopt(s, log)
	}
	return err
}

func (r *rig) adopt(s *server.Server, log *logBuffer) {
	n := &node{t: r.t, ctx: r.t.Context(), log: log, server: s, address: s.Address(), httpAddress: s.HTTPAddress()}
	r.t.Cleanup(func() {
		r.repairDisk()
		_ = n.stop() // a test may leave a table broken
	})
	r.node = n
	n.Client = r.connect()
}

// halt shuts the server down, with no grace for tablets whose mincs fail.
func (r *rig) halt() error {
	n := r.node
	r.node = nil
	_ = n.Close()
	return n.stop()
}

// connect opens a further connection.
func (r *rig) connect() *thrift.Client {
	r.t.Helper()
	c, err := thrift.Dial(r.t.Context(), r.address, thrift.Options{SharedSecret: rigSecret, Timeout: 2 * patience})
	must(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

// table makes a table and its ledger. Its time is logical, so that a delete hides
// exactly the writes before it.
func (r *rig) table(name string, properties ...string) {
	r.t.Helper()
	must(r.t, r.Proxy.CreateTable(r.ctx, r.Credential, name, false, proxy.TimeType_LOGICAL))
	r.ledgers[name] = newLedger()
	if len(properties) > 0 {
		r.set(name, properties...)
	}
}

// tryChange adds to rows first to end-1, in one call, but deletes some of them.
func (r *rig) tryChange(table string, first, end int) error {
	return r.ledgers[table].change(r.ctx, r.Client, table, rowNames(first, end, 1))
}

func (r *rig) change(table string, first, end int) {
	r.t.Helper()
	must(r.t, r.tryChange(table, first, end))
}

func rowNames(first, end, step int) (rows []string) {
	for i := first; i < end; i += step {
		rows = append(rows, rowName(i))
	}
	return rows
}

// wantData compares tables with their ledgers; with none named, all of them.
func (r *rig) wantData(tables ...string) {
	r.t.Helper()
	if tables == nil {
		for table := range r.ledgers {
			tables = append(tables, table)
		}
	}
	for _, table := range tables {
		must(r.t, r.ledgers[table].compare(r.ctx, r.Client, table))
	}
}

const (
	rigFaultProperty = "table.iterator.minc.fault"
	rigFaultMessage  = "the rig broke this table"
)

// breakMincs gives a table a fault iterator with these KEY=VALUE options.
func (r *rig) breakMincs(table string, options ...string) {
	r.t.Helper()
	properties := []string{rigFaultProperty + "=5," + iterator.FaultClass, rigFaultProperty + ".opt.message=" + rigFaultMessage}
	for _, option := range options {
		properties = append(properties, rigFaultProperty+".opt."+option)
	}
	r.set(table, properties...)
}

func (r *rig) repairMincs(table string) {
	r.t.Helper()
	r.unset(table, rigFaultProperty)
}

// failUnder applies a fault to the operations that can change what is under dir.
func (r *rig) failUnder(dir string, fault faultfs.Fault) {
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind.Mutates() && strings.HasPrefix(op.Path, dir) {
			return fault
		}
		return faultfs.Fault{}
	})
}

// hang holds the operations that match until release is called, or the test ends.
func (r *rig) hang(match func(faultfs.Op) bool) (release func()) {
	released := make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	context.AfterFunc(r.t.Context(), release)
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if match(op) {
			return faultfs.Fault{Stall: released}
		}
		return faultfs.Fault{}
	})
	return release
}

func (r *rig) repairDisk() {
	r.disk.Inject(nil)
	r.mem.SetCapacity(-1)
}

// flushOnce, unload and load make one attempt, on the tablet of a row or on all.
func (r *rig) flushOnce(table string, row ...string) error {
	return r.Admin.Flush(r.ctx, r.Credential, table, tabletAt(row))
}

func (r *rig) unload(table string, row ...string) error {
	return r.Admin.Unload(r.ctx, r.Credential, table, tabletAt(row))
}

func (r *rig) load(table string, row ...string) error {
	return r.Admin.Load(r.ctx, r.Credential, table, tabletAt(row))
}

func tabletAt(row []string) *admin.TabletOptions {
	if len(row) == 0 {
		return &admin.TabletOptions{}
	}
	return &admin.TabletOptions{Row: []byte(row[0])}
}

// compact waits for a full majc of the tablets in (start, end], with no flush.
func (r *rig) compact(table string, start, end []byte) error {
	return r.Proxy.CompactTable(r.ctx, r.Credential, table, start, end, nil, false, true, nil, nil)
}

func (r *rig) status() *admin.ServerStatus {
	r.t.Helper()
	status, err := r.Admin.Status(r.ctx, r.Credential)
	must(r.t, err)
	return status
}

func (r *rig) spills(table string) (count int) {
	r.t.Helper()
	for _, tablet := range r.tablets(table) {
		count += int(tablet.Spills)
	}
	return count
}

// scanRow reads one row.
func (r *rig) scanRow(table, row string) ([]string, error) {
	return r.tryScan(table, &proxy.ScanOptions{Range: &proxy.Range{
		Start: &proxy.Key{Row: []byte(row)}, StartInclusive: true, Stop: &proxy.Key{Row: cell.Successor([]byte(row))},
	}})
}

// stored returns the paths of the files under dir.
func (r *rig) stored(dir string) []string { return filesUnder(r.mem, dir) }

// listed returns those of them that the catalog refers to. Where mincs are being
// retried, only these can be counted on: the output of an attempt comes and goes.
func (r *rig) listed(dir string) []string {
	r.t.Helper()
	needed := result(walkCatalog(r.ctx, r.mem.Clone())).of(r.t).files()
	return slices.DeleteFunc(r.stored(dir), func(path string) bool { return !needed[path] })
}

func filesUnder(mem *faultfs.Mem, dir string) (paths []string) {
	entries, _ := mem.ReadDir(dir) // a missing directory has none
	for _, e := range entries {
		if e.IsDir {
			paths = append(paths, filesUnder(mem, path.Join(dir, e.Name))...)
		} else {
			paths = append(paths, path.Join(dir, e.Name))
		}
	}
	return paths
}

func (r *rig) readFile(path string) []byte {
	r.t.Helper()
	f, err := r.mem.OpenFile(path, os.O_RDONLY)
	must(r.t, err)
	size, err := f.Size()
	must(r.t, err)
	contents := make([]byte, size)
	_, err = f.ReadAt(contents, 0)
	must(r.t, err)
	must(r.t, f.Close())
	return contents
}

func (r *rig) writeFile(path string, contents []byte) {
	r.t.Helper()
	f, err := r.mem.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	must(r.t, err)
	_, err = f.WriteAt(contents, 0)
	must(r.t, err)
	must(r.t, f.Sync())
	must(r.t, f.Close())
}

// succeeds tries until there is no error, less and less often, and reports the last one.
func succeeds(t *testing.T, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * patience) // the server's clean-up may rest for half of patience
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		began := time.Now()
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		<-time.After(max(pause, 3*time.Since(began)))
	}
}
