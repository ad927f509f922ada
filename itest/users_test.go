package itest

import (
	"bytes"
	"strings"
	"sync"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

type securityException = *proxy.AccumuloSecurityException

func (n *node) tryToken(token []byte) error { return errorOf(n.Proxy.ListNamespaces(n.ctx, token)) }

func (n *node) tryLogin(user, password string) ([]byte, error) {
	return n.Proxy.Login(n.ctx, user, map[string]string{"password": password})
}

func TestTokensOutliveRestartsButNotTheirPassword(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	const password = "correct horse"
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "u", []byte(password)))
	token := result(n.tryLogin("u", password)).of(t)
	if bytes.Contains(token, []byte(password)) {
		t.Fatal("the token holds the password")
	}
	n.create("t")
	n.allow("u", "t", proxy.TablePermission_READ)
	n = n.killAndStart()
	scanner := result(n.Proxy.CreateScanner(n.ctx, token, "t", nil)).of(t)
	n.page(scanner, 1)
	wantRaised[securityException](t, startOnMem(t).tryToken(token), "INVALID_INSTANCEID")

	must(t, n.Proxy.ChangeLocalUserPassword(n.ctx, token, "u", []byte("second"))) // one's own needs no permission
	wantRaised[securityException](t, n.tryToken(token), "BAD_CREDENTIALS")
	wantRaised[securityException](t, errorOf(n.Proxy.NextK(n.ctx, scanner, 1)), "BAD_CREDENTIALS")
	wantRaised[securityException](t, errorOf(n.tryLogin("u", password)), "BAD_CREDENTIALS")
	token = result(n.tryLogin("u", "second")).of(t)
	must(t, n.tryToken(token))

	// A namesake with the same password inherits neither tokens nor grants.
	must(t, n.Proxy.DropLocalUser(n.ctx, n.Credential, "u"))
	wantRaised[*admin.Denied](t, errorOf(n.Admin.Tablets(n.ctx, token, "t")), "BAD_CREDENTIALS")
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "u", []byte("second")))
	wantRaised[securityException](t, n.tryToken(token), "BAD_CREDENTIALS")
	wantPrinted(t, result(n.Proxy.HasTablePermission(n.ctx, n.Credential, "u", "t", proxy.TablePermission_READ)).of(t), "false")
	if log := n.log.String(); strings.Contains(log, password) || strings.Contains(log, "second") {
		t.Fatal("a password is in the log")
	}
}

func TestRevocationReachesOpenScannersAndWriters(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	want := n.fill("t", 0, 10)
	u := n.newUser("u")
	n.allow("u", "t", proxy.TablePermission_READ, proxy.TablePermission_WRITE)
	n.authorize("u", "A")
	labelled, plain := u.newScanner("t", nil), u.newScanner("t", &proxy.ScanOptions{Authorizations: byteRows()})
	wantSame(t, append(u.page(labelled, 1), u.page(plain, 1)...), []string{want[0], want[0]}) // the rest is now read ahead
	conditional := result(u.Proxy.CreateConditionalWriter(u.ctx, u.Credential, "t", &proxy.ConditionalWriterOptions{Authorizations: byteRows("A")})).of(t)
	swap := func() error {
		return errorOf(u.Proxy.UpdateRowsConditionally(u.ctx, conditional, map[string]*proxy.ConditionalUpdates{"x": swapValue("1", "2")}))
	}
	must(t, swap())
	buffered, later := u.newWriter("t"), u.newWriter("t")
	must(t, u.Proxy.Update(u.ctx, buffered, cellsOf("y=1")))
	must(t, u.tryToken(u.Credential)) // the update has been handled

	n.authorize("u")
	wantRaised[securityException](t, errorOf(u.Proxy.NextEntry(u.ctx, labelled)), "BAD_AUTHORIZATIONS")
	wantRaised[securityException](t, swap(), "BAD_AUTHORIZATIONS")
	wantSame(t, u.page(plain, 1), want[1:2])

	must(t, n.Proxy.RevokeTablePermission(n.ctx, n.Credential, "u", "t", proxy.TablePermission_READ))
	wantError(t, errorOf(u.Proxy.HasNext(u.ctx, plain)), "PERMISSION_DENIED")
	wantRaised[securityException](t, errorOf(u.Proxy.NextK(u.ctx, plain, 1)), "Error PERMISSION_DENIED for user u on table t")
	wantRaised[securityException](t, swap(), "PERMISSION_DENIED")

	must(t, n.Proxy.RevokeTablePermission(n.ctx, n.Credential, "u", "t", proxy.TablePermission_WRITE))
	must(t, u.Proxy.Update(u.ctx, later, cellsOf("z=1")))
	for _, writer := range []string{buffered, later} {
		wantRaised[*proxy.MutationsRejectedException](t, u.Proxy.Flush(u.ctx, writer), "security codes: {t=[PERMISSION_DENIED]}")
	}
	n.wantCells("t", want)
}

func TestFailedLoginsLockNobodyOut(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "u", []byte("right")))
	n = n.restart() // forgets which passwords were right
	var failures sync.WaitGroup
	texts := make([]string, 8)
	for i := range texts {
		c := n.through(n.dial("root", rootPassword))
		failures.Go(func() {
			if _, err := c.tryLogin([]string{"u", "x"}[i/7], "wrong"); err != nil {
				texts[i] = strings.ReplaceAll(err.Error(), "user x", "user u")
			}
		})
	}
	must(t, errorOf(n.tryLogin("u", "right")))
	failures.Wait()
	must(t, errorOf(n.tryLogin("u", "right")))
	for _, text := range texts { // the last is for a user that does not exist
		if text != texts[0] || !strings.Contains(text, "BAD_CREDENTIALS") {
			t.Fatalf("the refusals are %q", texts)
		}
	}
}

func TestUserAdministration(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	u := n.newUser("u")
	wantPrinted(t, result(u.Proxy.ListLocalUsers(ctx, u.Credential)).of(t), "[root u]")
	wantRaised[securityException](t, n.Proxy.CreateLocalUser(ctx, root, "u", []byte("x")), "USER_EXISTS")
	wantRaised[securityException](t, n.Proxy.DropLocalUser(ctx, root, "nobody"), "USER_DOESNT_EXIST")
	wantRaised[securityException](t, n.Proxy.DropLocalUser(ctx, root, "root"), "PERMISSION_DENIED")
	wantRaised[securityException](t, n.Proxy.RevokeSystemPermission(ctx, root, "root", proxy.SystemPermission_GRANT), "PERMISSION_DENIED")
	wantPrinted(t, result(n.Proxy.AuthenticateUser(ctx, root, "u", pairs("password=u"))).of(t), "true")
	wantPrinted(t, result(n.Proxy.AuthenticateUser(ctx, root, "u", pairs("password=no"))).of(t), "false")
	wantRaised[*proxy.TableNotFoundException](t, n.Proxy.GrantTablePermission(ctx, root, "u", "gone", proxy.TablePermission_READ), "TABLE_DOESNT_EXIST")
	wantRaised[securityException](t, n.Proxy.GrantNamespacePermission(ctx, root, "u", "gone", proxy.NamespacePermission_READ), "NAMESPACE_DOESNT_EXIST")

	wantPrinted(t, result(n.Proxy.GetUserAuthorizations(ctx, root, "root")).of(t), "[]")
	n.authorize("u", "old")
	n.authorize("u", " B\t", "A")
	wantPrinted(t, asStrings(result(n.Proxy.GetUserAuthorizations(ctx, root, "u")).of(t)), "[A B]")
	wantRaised[*proxy.AccumuloException](t, n.Proxy.ChangeUserAuthorizations(ctx, root, "u", byteRows(" ")), "empty")

	// A creator gets every permission, and root none. A clone's grants are its own.
	must(t, n.Proxy.GrantSystemPermission(ctx, root, "u", proxy.SystemPermission_CREATE_NAMESPACE))
	must(t, u.Proxy.CreateNamespace(ctx, u.Credential, "ns"))
	u.create("ns.t")
	holds := func(user, table string) (held []proxy.TablePermission) {
		for p := proxy.TablePermission_READ; p <= proxy.TablePermission_DROP_TABLE; p++ {
			if result(n.Proxy.HasTablePermission(ctx, root, user, table, p)).of(t) {
				held = append(held, p)
			}
		}
		return held
	}
	wantPrinted(t, holds("u", "ns.t"), "[READ WRITE BULK_IMPORT ALTER_TABLE GRANT DROP_TABLE]")
	wantError(t, errorOf(n.tryScan("ns.t", nil)), "PERMISSION_DENIED")
	wantError(t, n.Write(ctx, "ns.t", []cell.Mutation{put("r", "v")}), "PERMISSION_DENIED")
	u.allow("root", "ns.t", proxy.TablePermission_WRITE)
	must(t, u.Proxy.GrantNamespacePermission(ctx, u.Credential, "root", "ns", proxy.NamespacePermission_READ))
	u.cloneFlushed("ns.t", "ns.clone")
	n.wantCells("ns.clone", nil)
	wantPrinted(t, holds("root", "ns.t"), "[WRITE]")
	wantPrinted(t, holds("root", "ns.clone"), "[]")
	wantPrinted(t, len(holds("u", "ns.clone")), "6")
}

func TestBothDialectsInBothProtocols(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{FS: faultfs.NewMem(), SharedSecret: "secret", Properties: pairs("general.server.secret.user=app")})
	connect := func(o thrift.Options) *node {
		c := result(thrift.Dial(n.ctx, n.address, o)).of(t)
		t.Cleanup(func() { _ = c.Close() })
		return n.through(c)
	}
	wantError(t, n.tryToken([]byte("secret")), "general.server.secret.user")
	n.newUser("app")
	must(t, n.Proxy.GrantSystemPermission(n.ctx, n.Credential, "app", proxy.SystemPermission_CREATE_TABLE))
	wantRaised[securityException](t, n.tryToken([]byte("wrong")), "PERMISSION_DENIED")
	for table, options := range map[string]thrift.Options{
		"login_compact": {User: "app", Password: "app"}, "login_binary": {User: "app", Password: "app", Binary: true},
		"secret_compact": {SharedSecret: "secret"}, "secret_binary": {SharedSecret: "secret", Binary: true},
	} {
		c := connect(options)
		c.create(table)
		want := c.fill(table, 0, 50)
		writer := c.newWriter(table)
		must(t, c.Proxy.Update(c.ctx, writer, cellsOf("z=\xff")))
		must(t, c.Proxy.CloseWriter(c.ctx, writer))
		wantPrinted(t, result(c.Proxy.UpdateRowConditionally(c.ctx, c.Credential, table, []byte("z"), swapValue("\xff", "\x00"))).of(t), "ACCEPTED")
		c.split(table, rowName(20))
		wantPrinted(t, len(c.tablets(table)), "2")
		batch := result(c.Proxy.CreateBatchScanner(c.ctx, c.Credential, table, &proxy.BatchScanOptions{Ranges: []*proxy.Range{rowsFromTo("a", "zz")}})).of(t)
		wantPrinted(t, string(result(c.Proxy.NextEntry(c.ctx, batch)).of(t).KeyValue.Key.Row), rowName(0))
		wantSame(t, c.page(batch, 100), append(want[1:], "z f:q \x00"))
		wantRaised[*proxy.TableExistsException](t, c.Proxy.CreateTable(c.ctx, c.Credential, table, true, proxy.TimeType_MILLIS))
		wantRaised[securityException](t, c.Proxy.CreateNamespace(c.ctx, c.Credential, "ns"), "PERMISSION_DENIED for user app")
	}
}
