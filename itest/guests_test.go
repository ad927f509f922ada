package itest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"tabletd/cell"
	"tabletd/internal/status"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

const (
	classpathOf   = "general.vfs.context.classpath."
	wasmTimeLimit = "tserver.wasm.call.timeout"
	// secretTags is a value that must never reach the log.
	secretTags = "hush,red"
)

// guestBuild returns the path of a Go guest, which it builds once.
func guestBuild(source string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		// Listing the source makes go test's cache of results depend on it.
		for _, dir := range []string{source, "../guest"} {
			if _, err := os.ReadDir(dir); err != nil {
				return "", err
			}
		}
		path := filepath.Join(programDir, filepath.Base(source)+".wasm")
		build := exec.Command("go", "build", "-buildvcs=false", "-buildmode=c-shared", "-o", path, source)
		build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
		if output, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", source, err, output)
		}
		return path, nil
	})
}

var buildUnruly, buildExamples = guestBuild("../internal/wasm/testdata/unruly"), guestBuild("../examples/wasm")

// guests is a server with the contexts "unruly" and "examples". Compiling is slow, so the tests share it.
type guests struct {
	*node
	unruly, examples string
}

func TestGuests(t *testing.T) {
	t.Parallel()
	g := guests{unruly: result(buildUnruly()).of(t), examples: result(buildExamples()).of(t)}
	// In a process of its own, the compiler runs without the race detector, and ten times as fast.
	g.node = startServe(t, t.TempDir(), "--set", classpathOf+"unruly="+g.unruly, "--set", "tserver.wasm.memory.max=32M", "--set", wasmTimeLimit+"=1m").node
	g.set("", classpathOf+"examples=file://"+g.examples)
	g.create("bystander", loaderContext+"=unruly", "table.iterator.minc.g=30,test.Rows", "table.iterator.scan.g=30,test.Rows")

	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(guests){
			"tags": guests.tags, "orders": guests.orders, "settings": guests.settings, "faults": guests.faults, "missing": guests.missing,
			"tenants": guests.tenants, "confinement": guests.confinement, "constraints": guests.constraints, "garbage": guests.garbage,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(guests{g.within(t), g.unruly, g.examples})
			})
		}
	})
	// The time limit is the server's, so this has it alone.
	t.Run("hangs", func(t *testing.T) { guests{g.within(t), g.unruly, g.examples}.hangs() })

	g.wantMetricAt(2, "tabletd_wasm_compilations_total")
	if log := g.log.String(); strings.Contains(log, "hush") || !strings.Contains(log, "the guest trapped") {
		t.Error("the log quotes a cell, or lacks a failure's cause")
	}
}

// install puts a module, or its first part, where a context of the table's name looks for it.
func (g guests) install(dir, table, module string, part float64) {
	g.t.Helper()
	contents := result(os.ReadFile(module)).of(g.t)
	must(g.t, os.WriteFile(filepath.Join(dir, table+".wasm"), contents[:int(part*float64(len(contents)))], 0o600))
}

// createWithGuest makes a table with unflushed cells, a context of its own, and a guest in its mincs.
func (g guests) createWithGuest(dir, table, class, how string) (want []string) {
	g.t.Helper()
	g.set("", classpathOf+table+"="+filepath.Join(dir, table+".wasm"))
	g.create(table, loaderContext+"="+table,
		"table.iterator.minc.g=30,"+class, "table.iterator.minc.g.opt.tag=red", "table.iterator.minc.g.opt.how="+how)
	g.write(table, put("a", secretTags), putColumn("a", "g", "q", "", secretTags), put("b", secretTags))
	return []string{"a f:q " + secretTags, "a g:q " + secretTags, "b f:q " + secretTags}
}

func scanThrough(class string, options ...string) *proxy.ScanOptions {
	return scanningWith(iteratorAt(40, "g", class, options...))
}

// wantBroken requires counted failures, a refused close, and service meanwhile.
func (g guests) wantBroken(table, reason, cause string, cells []string) {
	g.t.Helper()
	err := g.Admin.Unload(g.ctx, g.Credential, table, &admin.TabletOptions{})
	wantRaised[*admin.Refused](g.t, err, cause)
	if refused, _ := errors.AsType[*admin.Refused](err); refused.Failure.GetReason() != reason {
		g.t.Fatalf("the refusal's failure is %v", refused.Failure)
	}
	if g.metric("tabletd_minc_failed_total", "table="+table, "reason="+reason) == 0 {
		g.t.Fatal("the failure is not counted")
	}
	g.wantTabletStates(table, "open")
	g.wantCells(table, cells)
}

// wantHealed asks for no flush: the new module must start one.
func (g guests) wantHealed(table string, cells []string) {
	g.t.Helper()
	g.awaitFlushed(table)
	must(g.t, g.Admin.Unload(g.ctx, g.Credential, table, &admin.TabletOptions{}))
	must(g.t, g.Admin.Load(g.ctx, g.Credential, table, &admin.TabletOptions{}))
	g.wantCells(table, cells)
}

func (g guests) wantBystanderWell() {
	g.t.Helper()
	want := g.fill("bystander", 0, 50)
	g.flush("bystander")
	g.wantCells("bystander", want)
	g.wantMetricAt(0, "tabletd_minc_failed_total", "table=bystander")
}

func (g guests) faults() {
	dir, cells := g.t.TempDir(), map[string][]string{}
	for _, fault := range []struct{ how, class, cause string }{
		{"errs", "example.HasTag", "the guest failed: cannot stand " + secretTags},
		{"panics", "example.HasTag", "panic: cannot stand " + secretTags},
		{"traps", "example.HasTag", "the guest trapped (out of bounds memory access): cannot stand " + secretTags},
		{"exits", "example.HasTag", "the guest exited with status 3"},
		{"grows", "example.HasTag", "more than its 33554432 bytes of memory (tserver.wasm.memory.max)"},
		{"reverses", "test.Rows", "keys out of order"},
		{"strays", "test.Rows", "outside the tablet"},
	} {
		g.install(dir, fault.how, g.unruly, 1)
		want := g.createWithGuest(dir, fault.how, fault.class, fault.how)
		g.wantBroken(fault.how, "iterator", fault.cause, want)
		wantError(g.t, errorOf(g.tryScan(fault.how, scanThrough(fault.class, "how="+fault.how))), fault.class, fault.cause)
		if fault.class == "example.HasTag" {
			cells[fault.how] = want
		}
	}
	// What a guest printed before it trapped may be of any cell in the batch, with any label.
	reader := g.newUser("reader")
	g.allow("reader", "traps", proxy.TablePermission_READ)
	if message := reader.tablets("traps")[0].Failure.GetMessage(); strings.Contains(message, secretTags) || !strings.Contains(message, "trapped") {
		g.t.Errorf("a reader is told: %s", message)
	}
	g.wantBystanderWell()
	for table := range cells {
		g.install(dir, table, g.examples, 1)
	}
	for table, want := range cells {
		g.wantHealed(table, want)
	}
}

func (g guests) missing() {
	dir := g.t.TempDir()
	cells := g.createWithGuest(dir, "missing", "example.HasTag", "")
	g.wantBroken("missing", "context", "missing.wasm: no such file", cells)
	wantError(g.t, errorOf(g.tryScan("missing", scanThrough("example.HasTag"))), "missing.wasm: no such file")
	g.wantMetricAt(1, "tabletd_table_settings_invalid", "table=missing")
	if repair := status.RepairTablet(g.tablets("missing")[0]); !strings.Contains(repair.Advice, "module") || strings.Contains(repair.Command, "unset") {
		g.t.Errorf("to repair: %v", repair)
	}

	g.install(dir, "missing", g.examples, 0.5)
	eventually(g.t, "the half is found wanting", func() bool {
		return strings.Contains(g.tablets("missing")[0].Failure.GetMessage(), "cut short")
	})
	g.wantBroken("missing", "context", "cut short", cells)

	g.set("", classpathOf+"missing="+g.examples)
	g.wantHealed("missing", cells)
	g.wantMetricAt(0, "tabletd_table_settings_invalid", "table=missing")
}

func (g guests) hangs() {
	dir := g.t.TempDir()
	g.install(dir, "loops", g.unruly, 1)
	cells := g.createWithGuest(dir, "loops", "example.HasTag", "loops")
	g.create("stuck", loaderContext+"=unruly", "table.constraint.9=test.Check")

	g.set("", wasmTimeLimit+"=100ms")
	const cause = "stopped at its time limit of 100ms"
	g.wantBroken("loops", "iterator", cause, cells)
	for _, how := range []string{"loops", "sleeps"} {
		wantError(g.t, errorOf(g.tryScan("loops", scanThrough("example.HasTag", "how="+how))), cause)
	}
	wantError(g.t, g.Write(g.ctx, "stuck", []cell.Mutation{put("a", "loops"), put("b", "fine")}), "violations : 2", "code -1", cause)
	g.wantCells("stuck", nil)

	// Now only the new module can end the attempt.
	g.set("", wasmTimeLimit+"=1h")
	g.wantBystanderWell()
	g.install(dir, "loops", g.examples, 1)
	g.wantHealed("loops", cells)
}

func (g guests) tags() {
	settings := []string{loaderContext + "=examples"}
	for _, scope := range []string{"scan", "minc", "majc"} {
		settings = append(settings, "table.iterator."+scope+".union=10,example.TagUnion", "table.iterator."+scope+".union.opt.all=true")
	}
	g.create("tags", settings...)
	g.write("tags", put("apple", "red"), put("lime", "red"), put("plum", "red"))
	g.flush("tags")
	// The minc must keep the delete marker, or the lime's older tag comes back.
	g.write("tags", put("apple", "round"), erase("lime"))
	g.write("tags", put("apple", "sweet,red"), put("plum", "blue"))
	for _, step := range []func(string){func(string) {}, g.flush, g.compactFully} {
		step("tags")
		g.wantScan("tags", nil, "apple f:q red,round,sweet", "plum f:q blue,red")
		g.wantScan("tags", scanThrough("example.HasTag", "tag=blue"), "plum f:q blue,red")
	}
	if last := result(g.Proxy.GetMaxRow(g.ctx, g.Credential, "tags", nil, nil, true, nil, true)).of(g.t); string(last) != "plum" {
		g.t.Errorf("the last row is %q", last)
	}
	g.compactAll("tags", scanThrough("example.HasTag", "tag=sweet").Iterators...)
	g.wantScan("tags", nil, "apple f:q red,round,sweet")
}

// orders has a scan resume many times, across tablets, and within rows that its batches cannot hold.
func (g guests) orders() {
	g.create("orders", loaderContext+"=examples", "table.constraint.9=example.OrderLines", "table.iterator.scan.total=30,example.OrderTotal",
		"table.scan.max.memory=1K")
	var mutations []cell.Mutation
	var want, totals []string
	for i := range 300 {
		lines := 1 + i%3
		if i%100 == 7 {
			lines = 200
		}
		for line := range lines {
			mutations = append(mutations, putColumn(rowName(i), "line", rowName(line), "", "25"))
			want = append(want, fmt.Sprintf("%s line:%s 25", rowName(i), rowName(line)))
		}
		totals = append(totals, fmt.Sprintf("%s order:total %d", rowName(i), 25*lines))
		want = append(want, totals[i])
	}
	wantError(g.t, g.Write(g.ctx, "orders", append(mutations, putColumn("bad", "line", "tea", "", "2.50"))), "violations : 1", "example.OrderLines, code 1", "whole number")
	g.split("orders", rowName(107), rowName(200))
	g.wantCells("orders", want)
	g.wantScan("orders", &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte("order")}}}, totals...)
}

func (g guests) settings() {
	t := g.t
	g.create("settings")
	try := func(table string, properties ...string) error {
		return g.Admin.UpdateConfig(g.ctx, g.Credential, scopeOf(table), &admin.ConfigChange{ToSet: pairs(properties...)})
	}
	g.set("", classpathOf+"jars=file:///opt/old.jar", classpathOf+"both="+g.unruly+","+g.examples, classpathOf+"mine="+g.examples)
	wantError(t, g.Proxy.SetTableProperty(g.ctx, g.Credential, "settings", loaderContext, "jars"), "jars cannot be loaded")
	wantError(t, try("settings", loaderContext+"=both"), "(context)", "example.HasTag is there twice")
	must(t, g.Proxy.SetTableProperty(g.ctx, g.Credential, "settings", loaderContext, "mine"))

	wantError(t, try("settings", "table.iterator.scan.g=30,example.Absent"), "(iterator)", `in context "mine"`)
	wantError(t, try("settings", "table.iterator.scan.g=30,example.HasTag"), "the option tag is required")
	wantError(t, try("settings", "table.iterator.scan.g=30,example.OrderLines"), "not an iterator")
	wantError(t, try("settings", "table.constraint.9=example.HasTag"), "not a constraint")
	wantError(t, try("settings", "table.iterator.majc.g=30,example.OrderTotal"), "only for scans")
	must(t, try("settings", "table.iterator.scan.g=30,example.OrderTotal"))
	wantError(t, try("", classpathOf+"mine="+g.unruly), "table settings could not work", "example.OrderTotal")

	const core = "org.apache.accumulo.core."
	for pair, want := range map[[2]string]bool{
		{"example.HasTag", core + "iterators.SortedKeyValueIterator"}:     true,
		{"example.HasTag", core + "iterators.Filter"}:                     true,
		{"example.HasTag", core + "data.constraints.Constraint"}:          false,
		{"example.OrderLines", core + "data.constraints.Constraint"}:      true,
		{"example.OrderLines", core + "iterators.SortedKeyValueIterator"}: false,
		{"example.Absent", "java.lang.Object"}:                            false,
		{userIterators + "AgeOffFilter", core + "iterators.Filter"}:       true,
	} {
		if got := result(g.Proxy.TestTableClassLoad(g.ctx, g.Credential, "settings", pair[0], pair[1])).of(t); got != want {
			t.Errorf("testTableClassLoad%v is %v", pair, got)
		}
	}
	if result(g.Proxy.TestClassLoad(g.ctx, g.Credential, "example.HasTag", "java.lang.Object")).of(t) {
		t.Error("a context's class loads without the context")
	}

	// Whoever may alter a table may not say which files the server reads.
	owner := g.newUser("owner")
	g.allow("owner", "settings", proxy.TablePermission_ALTER_TABLE)
	wantRaised[*proxy.AccumuloSecurityException](t, owner.Proxy.SetProperty(g.ctx, owner.Credential, classpathOf+"mine", g.unruly))
	_ = owner.Proxy.SetTableProperty(g.ctx, owner.Credential, "settings", classpathOf+"mine", g.unruly) // refused or ignored
	if result(g.Proxy.TestTableClassLoad(g.ctx, g.Credential, "settings", "test.Rows", "java.lang.Object")).of(t) {
		t.Error("a table chose its context's modules")
	}
}

// tenants asks a guest for every value that its instance has seen.
func (g guests) tenants() {
	remembers := scanThrough("test.Rows", "how=remembers")
	for _, table := range []string{"mine", "yours"} {
		g.create(table, loaderContext+"=unruly")
	}
	g.write("mine", put("a", "first"), put("b", "second"), putColumn("b", "f", "r", "top", "labelled"))
	g.write("yours", put("a", "other"))
	ann, bob := g.newUser("ann"), g.newUser("bob")
	for _, user := range []string{"ann", "bob"} {
		g.authorize(user, "top")
		g.allow(user, "mine", proxy.TablePermission_READ)
		g.allow(user, "yours", proxy.TablePermission_READ)
	}
	onlyA := *remembers
	onlyA.Range = &proxy.Range{Stop: &proxy.Key{Row: []byte("b")}}

	ann.wantScan("mine", remembers, "a f:q [first]", "b f:q [first second labelled]")
	ann.wantScan("mine", &onlyA, "a f:q [first second labelled]") // her instance is used again
	bob.wantScan("mine", &onlyA, "a f:q [first]")
	ann.wantScan("yours", remembers, "a f:q [other]")
	g.authorize("ann")
	ann.wantScan("mine", remembers, "a f:q [first]", "b f:q [first second]")

	// A compaction sees every label.
	g.compactAll("mine", remembers.Iterators...)
	g.write("mine", put("a", "third"))
	g.wantScan("mine", &onlyA, "a f:q [third]")
}

func (g guests) confinement() {
	path := filepath.Join(g.t.TempDir(), "plain")
	must(g.t, os.WriteFile(path, []byte("text"), 0o600))
	g.create("confined", loaderContext+"=unruly")
	g.write("confined", put("a", "1"))
	g.wantScan("confined", scanThrough("test.Rows", "how=looks", "path="+path), "a f:q read=false wrote=false descriptor=false environment=0 arguments=0")
	// 8 is WASI's EBADF. A socket that is merely idle would give another error.
	g.wantScan("confined", scanThrough("test.Rows", "how=listens"), "a f:q map[accept=8:253 recv=8:253 send=8:253]")
	wantError(g.t, errorOf(g.tryScan("confined", scanThrough("test.Rows", "how=floods"))), "response is over the limit of 8388608 bytes")

	g.write("confined", put("b", strings.Repeat("x", 8<<20)))
	for _, class := range []string{"test.Rows", "example.HasTag"} {
		wantError(g.t, errorOf(g.tryScan("confined", scanThrough(class))), "too large for a guest")
	}
}

func (g guests) constraints() {
	g.create("checked", loaderContext+"=unruly", "table.constraint.9=test.Check")
	writer := g.newUser("writer")
	g.authorize("writer", "pen")
	g.allow("writer", "checked", proxy.TablePermission_WRITE, proxy.TablePermission_READ)
	wantError(g.t, writer.Write(g.ctx, "checked", []cell.Mutation{put("a", "errs"), put("b", "panics"), put("c", "fine")}),
		"violations : 2", "test.Check, code 7: not from writer with [pen]", "code -1: the constraint panicked")
	wantError(g.t, writer.Write(g.ctx, "checked", []cell.Mutation{put("d", "traps")}), "code -1: the guest trapped")
	for value, want := range map[string]proxy.ConditionalStatus{"errs": proxy.ConditionalStatus_VIOLATED, "good": proxy.ConditionalStatus_ACCEPTED} {
		absent := &proxy.Condition{Column: &proxy.Column{ColFamily: []byte("f"), ColQualifier: []byte("q")}, Iterators: scanThrough("test.Rows").Iterators}
		got := result(writer.Proxy.UpdateRowConditionally(g.ctx, writer.Credential, "checked", []byte(value), &proxy.ConditionalUpdates{
			Conditions: []*proxy.Condition{absent}, Updates: []*proxy.ColumnUpdate{{ColFamily: []byte("f"), ColQualifier: []byte("q"), Value: []byte(value)}},
		})).of(g.t)
		if got != want {
			g.t.Errorf("a conditional write of %s is %v", value, got)
		}
	}
	g.wantCells("checked", []string{"c f:q fine", "good f:q good"})

	// Built-in constraints need no context; a module's refuse everything without it.
	g.set("", classpathOf+"gone="+filepath.Join(g.t.TempDir(), "gone.wasm"))
	g.set("checked", loaderContext+"=gone")
	wantError(g.t, g.Write(g.ctx, "checked", []cell.Mutation{put("e", "fine")}), "Failed to load constraints", "gone.wasm")
	g.unset("checked", "table.constraint.9")
	g.write("checked", put("e", "fine"))
}

// garbage shows that a Go guest collects its garbage, though it runs only during calls.
func (g guests) garbage() {
	g.create("garbage", loaderContext+"=unruly")
	want := g.fill("garbage", 0, 400) // 100 MiB of garbage
	g.wantScan("garbage", scanThrough("example.HasTag", "how=litters"), want...)
}
