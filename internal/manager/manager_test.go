package manager

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/iterator"
	"tabletd/minc"
	"tabletd/thrift/proxy"
)

const (
	tableRead  = int64(proxy.TablePermission_READ)
	tableWrite = int64(proxy.TablePermission_WRITE)
	tableAlter = int64(proxy.TablePermission_ALTER_TABLE)
)

func TestNames(t *testing.T) {
	h := newHarness(t, "t")
	for _, name := range []string{"", ".t", "t.", "a.b.c", "a b", "t\n", "é", strings.Repeat("a", 1025)} {
		h.fails(h.CreateTable(h.ctx, h.root, name, false, false), Invalid, "invalid table name")
	}
	h.fails(h.CreateTable(h.ctx, h.root, "t", false, false), TableExists, "Table t exists")
	h.fails(h.CreateTable(h.ctx, h.root, "n.t", false, false), Invalid, "Namespace n does not exist")
	h.fails(h.CreateTable(h.ctx, h.root, "accumulo.t", false, false), Invalid, "cannot be created")
	h.fails(h.DeleteTable(h.ctx, h.root, "n.t"), TableNotFound, "Table n.t does not exist")
	h.fails(h.DeleteTable(h.ctx, h.root, "accumulo.metadata"), Invalid, "read-only")

	h.ok(h.CreateNamespace(h.ctx, h.root, "n"))
	h.ok(h.CreateTable(h.ctx, h.root, "n.t", false, false))
	h.fails(h.RenameTable(h.ctx, h.root, "n.t", "u"), Invalid, "namespace")
	h.fails(h.DeleteNamespace(h.ctx, h.root, "n"), NamespaceNotEmpty, "not empty")
	h.fails(h.RenameNamespace(h.ctx, h.root, "n", ""), NamespaceExists, "exists")
	h.denied(h.DeleteNamespace(h.ctx, h.root, ""), security.UnsupportedOperation)
	h.ok(h.RenameTable(h.ctx, h.root, "n.t", "n.u"))
	h.ok(h.RenameNamespace(h.ctx, h.root, "n", "m"))
	want := map[string]string{"t": "1", "m.u": "3", "accumulo.metadata": "!0", "accumulo.root": "+r"}
	if got := h.TableIDs(); !reflect.DeepEqual(got, want) {
		t.Errorf("tables %v", got)
	}
}

func TestCloneTakesOnlyWhatIsFlushed(t *testing.T) {
	h := newHarness(t, "t")
	file, spill := catalog.Ref{File: catalog.File{Name: "file"}, Size: 7}, catalog.Ref{File: catalog.File{Name: "spill"}, Raw: true}
	tablets := make([]*catalog.Tablet, 300) // more than one catalog write holds
	var previous []byte
	for i := range tablets {
		end := fmt.Appendf(nil, "%03d", i)
		tablets[i] = &catalog.Tablet{
			Rows: catalog.Rows{PrevEndRow: previous, EndRow: end}, Clock: 5, FlushedSeq: 9, Files: []catalog.Ref{spill, file},
			Owner: "run", Logs: []catalog.RunID{"run"}, Unloaded: true, FlushID: 3, CompactionID: 2, Epoch: 1,
		}
		previous = end
	}
	tablets[299].Rows.EndRow = nil
	h.reshape("t", tablets...)

	user := h.newUser("u")
	h.ok(h.SetPermission(h.ctx, h.root, "u", SystemScope(), int64(proxy.SystemPermission_CREATE_TABLE), true))
	change := PropertyChange{Set: map[string]string{"table.custom.a": "1", "table.custom.b": "2"}, Unset: []string{"table.custom.b", "table.constraint.1"}}
	h.denied(h.CloneTable(h.ctx, user, "t", "c", false, change), security.PermissionDenied)
	h.ok(h.SetPermission(h.ctx, h.root, "u", TableScope("t"), tableRead, true))
	h.denied(h.CloneTable(h.ctx, user, "t", "c", true, change), security.PermissionDenied)
	h.ok(h.CloneTable(h.ctx, user, "t", "c", false, change))

	clone := h.table("c")
	for i, got := range h.catalog.Tablets(clone.ID, cell.Extent{}) {
		want := &catalog.Tablet{ID: got.ID, Table: clone.ID, Rows: tablets[i].Rows, Clock: 5, FlushedSeq: 9, Files: []catalog.Ref{file}}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("tablet %+v, want %+v", got, want)
		}
	}
	if p := clone.Properties; len(p) != 7 || p["table.custom.a"] != "1" || len(h.table("t").Properties) != 7 {
		t.Errorf("properties %v from %v", p, h.table("t").Properties)
	}
	h.denied(h.CheckTable(h.root, "c", security.ToRead), security.PermissionDenied)
	if usage := must(h.DiskUsage(user, []string{"t", "c", "t"})); fmt.Sprint(usage) != "[{[c t] 7}]" {
		t.Errorf("usage %v", usage)
	}
}

func TestConfigureDryRuns(t *testing.T) {
	h := newHarness(t, "a", "b")
	h.fails(h.Configure(h.ctx, h.root, TableScope("a"), set(brokenKey, "x")), Invalid, "table a could not work (iterator): x")
	h.fails(h.Configure(h.ctx, h.root, NamespaceScope(""), set(brokenKey, "x")), Invalid, "table a")
	if _, stored := h.tableProperties(h.catalog.Meta(), h.table("a").ID)[brokenKey]; stored {
		t.Fatal("a refused change was stored")
	}

	h.ok(h.SetProperties(h.ctx, h.root, TableScope("a"), set(brokenKey, "x")))
	h.ok(h.Configure(h.ctx, h.root, SystemScope(), set("table.file.max", "9")))
	h.fails(h.Configure(h.ctx, h.root, SystemScope(), set(brokenKey, "y")), Invalid, "table b")
	h.fails(h.Configure(h.ctx, h.root, TableScope("a"), set("table.file.max", "8")), Invalid, "table a")
	if problems := must(h.Problems(h.ctx, h.root, SystemScope())); len(problems) != 1 || problems[0].Table != "a" {
		t.Errorf("problems %v", problems)
	}

	context := set("table.class.loader.context", "nowhere")
	h.fails(h.SetProperties(h.ctx, h.root, TableScope("b"), context), Invalid, "nowhere")
	context.Force = true
	h.ok(h.Configure(h.ctx, h.root, TableScope("b"), context))
	context.Set["table.file.max"] = "many"
	h.fails(h.Configure(h.ctx, h.root, TableScope("b"), context), Invalid, "table.file.max")
}

func TestConfigureRepeatsAnOvertakenDryRun(t *testing.T) {
	h := newHarness(t, "t")
	h.fake.onCheck = func() { h.ok(h.SetProperties(h.ctx, h.root, NamespaceScope(""), set(brokenKey, "x"))) }
	h.fails(h.Configure(h.ctx, h.root, TableScope("t"), set("table.file.max", "9")), Invalid, "could not work")
}

func TestIteratorsAndConstraintsAreProperties(t *testing.T) {
	h := newHarness(t, "t")
	table, namespace, scan := TableScope("t"), NamespaceScope(""), []iterator.Scope{iterator.Scan}
	setting := iterator.Setting{Priority: 5, Name: "x", Class: "no.Such", Options: map[string]string{"a.b": "c"}}
	h.ok(h.AttachIterator(h.ctx, h.root, namespace, setting, scan))
	h.fails(h.AttachIterator(h.ctx, h.root, table, setting, scan), Invalid, "conflict")
	h.ok(h.RemoveIterator(h.ctx, h.root, table, "x", scan))
	h.ok(h.SetProperties(h.ctx, h.root, table, set("table.iterator.scan.bad", "malformed")))
	if got := must(h.Iterator(h.root, table, "x", iterator.Scan)); !reflect.DeepEqual(got, setting) {
		t.Errorf("inherited setting %v", got)
	}
	if got := fmt.Sprint(must(h.Iterators(h.root, table))); got != "map[bad:[scan] vers:[minc majc scan] x:[scan]]" {
		t.Errorf("iterators %s", got)
	}

	second := must(h.AddConstraint(h.ctx, h.root, table, "A"))
	_, err := h.AddConstraint(h.ctx, h.root, table, "A")
	h.fails(err, Invalid, "already exists")
	h.ok(h.RemoveConstraint(h.ctx, h.root, table, 1))
	first := must(h.AddConstraint(h.ctx, h.root, table, "B"))
	if got := fmt.Sprint(must(h.Constraints(h.root, table))); first != 1 || second != 2 || got != "map[A:2 B:1]" {
		t.Errorf("numbers %d and %d in %s", first, second, got)
	}
}

func TestIteratorSettingHidesInheritedSecrets(t *testing.T) {
	h := newHarness(t, "t")
	table, namespace := TableScope("t"), NamespaceScope("")
	setting := iterator.Setting{Priority: 5, Name: "secret", Class: "no.Such", Options: map[string]string{"mode": "a", "password": "b"}}
	h.ok(h.AttachIterator(h.ctx, h.root, namespace, setting, []iterator.Scope{iterator.Scan}))
	h.ok(h.SetProperties(h.ctx, h.root, table, set("table.iterator.scan.secret.opt.token", "c")))
	for scope, want := range map[Scope]string{namespace: "map[mode:a password:b]", table: "map[mode:a token:c]"} {
		if got := fmt.Sprint(must(h.Iterator(h.root, scope, "secret", iterator.Scan)).Options); got != want {
			t.Errorf("%v: got %s, want %s", scope, got, want)
		}
	}
}

func TestRefusedOfflineIsCarriedOutLaterUnlessWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // a goroutine of goleveldb outlives its Close
		h := newHarness(t, "waited", "later", "withdrawn")
		h.fake.refusal.Store(&minc.Failure{Reason: minc.ReasonIO, Err: errors.New("disk")})
		h.fails(h.OfflineTable(h.ctx, h.root, "waited", true), Refused, "disk")
		h.ok(h.OfflineTable(h.ctx, h.root, "later", false))
		h.ok(h.OfflineTable(h.ctx, h.root, "withdrawn", false))
		time.Sleep(time.Minute)
		h.ok(h.OnlineTable(h.ctx, h.root, "withdrawn", true))
		h.Close()
		h.fake.refusal.Store(nil)
		h.start()
		time.Sleep(time.Minute)
		for _, table := range h.catalog.Meta().Tables {
			if table.Offline != (table.Name == "later") || table.GoingOffline {
				t.Errorf("%+v", table)
			}
		}
		_, err := h.OpenWriter(h.root, "later", cell.DurabilityDefault)
		h.fails(err, TableOffline, "Table later (2) is offline")
	})
}

func TestOnlyThoseWhoMayReadAKeyAreShownIt(t *testing.T) {
	h := newHarness(t, "t")
	key := &cell.Key{Row: []byte("private"), Visibility: []byte("A")}
	h.fake.refusal.Store(&minc.Failure{Reason: minc.ReasonIterator, Err: &iterator.Error{Name: "it", Key: key, Err: errors.New("value hidden")}})
	user := h.newUser("u")
	h.ok(h.SetPermission(h.ctx, h.root, "u", TableScope("t"), tableAlter, true))
	check := func(who security.Principal, shown bool) {
		t.Helper()
		e, ok := errors.AsType[*Error](h.OfflineTable(h.ctx, who, "t", true))
		if !ok || e.Failure == nil || e.Failure.Iterator != "it" || (e.Failure.Key != nil) != shown {
			t.Fatalf("%+v", e)
		}
		for _, secret := range []string{"private", "value hidden"} {
			if strings.Contains(e.Message, secret) != shown || strings.Contains(e.Failure.Message, secret) != shown || strings.Contains(guard.Redact(e), secret) {
				t.Errorf("%q in %q, or in logs %q", secret, e.Message, guard.Redact(e))
			}
		}
	}
	check(h.root, true)
	h.ok(h.SetAuthorizations(h.ctx, h.root, "u", [][]byte{[]byte("A")}))
	check(user, false)
	h.ok(h.SetPermission(h.ctx, h.root, "u", TableScope("t"), tableRead, true))
	check(user, true)
	key.Visibility = []byte("B")
	check(user, false)
	key.Visibility = nil
	h.ok(h.SetProperties(h.ctx, h.root, TableScope("t"), set("table.security.scan.visibility.default", "B")))
	check(user, false)
}

func TestChangesReachOpenScansAndWriters(t *testing.T) {
	h := newHarness(t, "t")
	user := h.newUser("u")
	h.ok(h.SetAuthorizations(h.ctx, h.root, "u", [][]byte{[]byte("A")}))
	scan, writer := must(h.OpenScan(user, "t", tserver.ScanSpec{})), must(h.OpenWriter(user, "t", cell.DurabilityDefault))
	write := func() error { return writer.Write(h.ctx, make([]cell.Mutation, 1)) }
	for _, granted := range []bool{true, false, true} {
		h.ok(h.SetPermission(h.ctx, h.root, "u", TableScope("t"), tableRead, granted))
		h.ok(h.SetPermission(h.ctx, h.root, "u", TableScope("t"), tableWrite, granted))
		if readErr, writeErr := scan.Check(), write(); (readErr == nil) != granted || (writeErr == nil) != granted {
			t.Errorf("granted %v: %v, %v", granted, readErr, writeErr)
		}
	}
	h.ok(h.RenameTable(h.ctx, h.root, "t", "renamed"))
	h.ok(scan.Check())
	h.ok(h.SetAuthorizations(h.ctx, h.root, "u", [][]byte{}))
	h.denied(scan.Check(), security.BadAuthorizations)
	h.ok(h.DropUser(h.ctx, h.root, "u"))
	again := h.newUser("u")
	h.denied(write(), security.BadCredentials)
	h.denied(h.CheckTable(again, "renamed", security.ToRead), security.PermissionDenied)
	h.ok(h.SetPermission(h.ctx, h.root, "u", TableScope("renamed"), tableRead, false))
	if grants := h.table("renamed").Grants; len(grants) != 1 {
		t.Errorf("dead grants were kept: %v", grants)
	}
}

func TestRootIsProtected(t *testing.T) {
	h := newHarness(t)
	h.denied(h.DropUser(h.ctx, h.root, security.Root), security.PermissionDenied)
	h.denied(h.SetPermission(h.ctx, h.root, security.Root, SystemScope(), 0, false), security.PermissionDenied)
	h.denied(h.SetPermission(h.ctx, h.root, security.Root, NamespaceScope("n"), 0, true), security.NamespaceDoesntExist)
	h.denied(h.ChangePassword(h.ctx, h.newUser("u"), security.Root, []byte("x")), security.PermissionDenied)
}

func TestAdmitKeepsOnlyValidMutations(t *testing.T) {
	h := newHarness(t, "t")
	must(h.AddConstraint(h.ctx, h.root, TableScope("t"), "org.apache.accumulo.core.constraints.NoDeleteConstraint"))
	writer := must(h.OpenWriter(h.root, "t", cell.DurabilityDefault))
	mutation := func(row string, updates ...cell.Update) cell.Mutation {
		return cell.Mutation{Row: []byte(row), Updates: updates}
	}
	good, bad := cell.Update{Visibility: []byte("A&B")}, cell.Update{Visibility: []byte("A&")}
	admitted, err := writer.Admit(t.Context(), []cell.Mutation{
		mutation("label", good, bad), mutation("a", good), mutation("empty"), mutation("delete", cell.Update{Delete: true}),
		mutation(strings.Repeat("r", 1<<19), make([]cell.Update, 300)...), mutation("b", good),
	})
	h.fails(err, Invalid, "malformed visibility")
	if v, ok := errors.AsType[*Violations](err); !ok || v.Mutations != 1 || len(admitted) != 2 || string(admitted[0].Row)+string(admitted[1].Row) != "ab" {
		t.Errorf("%d admitted: %v", len(admitted), err)
	}

	must(h.AddConstraint(h.ctx, h.root, TableScope("t"), "no.Such"))
	admitted, err = writer.Admit(t.Context(), admitted)
	if v, ok := errors.AsType[*Violations](err); !ok || v.Kinds[0].Code != -1 || len(admitted) != 0 {
		t.Errorf("with a class that does not load, %d admitted: %v", len(admitted), err)
	}
}

func TestCompactionRequests(t *testing.T) {
	h := newHarness(t, "t")
	compact := func(c catalog.Compaction) error { return h.Compact(h.ctx, h.root, "t", c, false, false) }
	with := func(class, option string) catalog.Compaction {
		return catalog.Compaction{Iterators: []catalog.Iterator{{Priority: 1, Name: "x", Class: class, Options: map[string]string{"o": option}}}}
	}
	const versioning = "org.apache.accumulo.core.iterators.user.VersioningIterator"
	h.fails(compact(with("no.Such", "")), Invalid, "no.Such")
	h.fails(compact(with(versioning, "\xff")), Invalid, "UTF-8")
	h.fails(compact(catalog.Compaction{Selector: &catalog.Plugin{Class: "no.Such"}}), Invalid, "no.Such")
	h.fails(compact(catalog.Compaction{Rows: catalog.Rows{PrevEndRow: []byte("a"), EndRow: []byte{}}}), Invalid, "start row")
	h.ok(compact(with(versioning, "")))
	h.fails(compact(catalog.Compaction{}), Other, "another compaction")
	h.ok(h.CancelCompactions(h.ctx, h.root, "t"))
	for range maxCompactions {
		h.ok(compact(catalog.Compaction{}))
	}
	h.fails(compact(catalog.Compaction{}), Other, "limit")
	if id := h.table("t").Compactions[0].ID; id != 2 {
		t.Errorf("id %d after a cancelled request", id)
	}
}

func TestAChangeOfManyTablesWaitsForTheirServersOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // a goroutine of goleveldb outlives its Close
		h := newHarness(t, "a", "b", "c", "d", "e", "f")
		h.fake.syncTime = h.OperationWait() / 2
		began := time.Now()
		h.ok(h.SetProperties(h.ctx, h.root, SystemScope(), PropertyChange{Set: map[string]string{"table.file.max": "20"}}))
		if took := time.Since(began); took > h.OperationWait()+h.fake.syncTime {
			t.Fatalf("it took %v", took)
		}
	})
}
