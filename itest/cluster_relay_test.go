//go:build cluster

package itest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"tabletd/internal/peer"
	"tabletd/internal/services"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func cellsAt(row, value string) map[string][]*proxy.ColumnUpdate {
	return map[string][]*proxy.ColumnUpdate{row: {{ColFamily: []byte("f"), ColQualifier: []byte("q"), Value: []byte(value)}}}
}

func TestClusterShowsOneServersChangeAtOnceThroughAnother(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles)
	for range 2 {
		o := c.options()
		o.SharedSecret = "shared"
		c.nodes = append(c.nodes, start(t, o))
	}
	ctx, secret := t.Context(), []byte("shared")
	for i := range 10 {
		a, b, name := c.nodes[i%2], c.nodes[1-i%2], rowName(i)
		a.create(name, "table.file.max=7")
		wantPrinted(t, result(b.Proxy.GetTableProperties(ctx, a.Credential, name)).of(t)["table.file.max"], "7")
		must(t, a.Proxy.DeleteTable(ctx, secret, name))
		wantPrinted(t, result(b.Proxy.TableExists(ctx, secret, name)).of(t), "false")
	}
	a, b := c.nodes[0], c.nodes[1]
	must(t, a.Proxy.CreateLocalUser(ctx, secret, "ana", []byte("hers")))
	token := b.dial("ana", "hers").Credential
	must(t, errorOf(a.Proxy.ListTables(ctx, token)))
	must(t, b.Proxy.DropLocalUser(ctx, secret, "ana"))
	wantError(t, errorOf(a.Proxy.ListTables(ctx, token)), "BAD_CREDENTIALS")
}

func TestClusterNeverTakesAnOutageOfEtcdForBadCredentials(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles)
	way := result(services.NewProxy(c.etcd)).of(t)
	t.Cleanup(way.Close)
	c.etcd = way.Address
	n := c.add()
	n.create("t")
	ctx, large := n.ctx, cellsAt("r", strings.Repeat("v", 1<<20))
	calls := []func(*thrift.Client){
		func(c *thrift.Client) {
			wantRaised[*proxy.AccumuloException](t, c.Proxy.UpdateAndFlush(ctx, c.Credential, "t", large), "etcd")
		},
		func(c *thrift.Client) {
			wantRaised[*admin.Unavailable](t, errorOf(c.Admin.Tablets(ctx, c.Credential, "t")), "etcd")
		},
		func(c *thrift.Client) {
			err := errorOf(c.Proxy.Login(ctx, "root", map[string]string{"password": rootPassword}))
			if _, denied := errors.AsType[*proxy.AccumuloSecurityException](err); denied || err == nil || !strings.Contains(err.Error(), "etcd") {
				t.Errorf("login gave %v", err)
			}
		},
	}
	var clients []*thrift.Client
	for range calls {
		clients = append(clients, n.dial("root", rootPassword))
	}
	way.Cut()
	done := make(chan struct{})
	for i, call := range calls {
		go func() {
			defer func() { done <- struct{}{} }()
			call(clients[i])
		}()
	}
	for range calls {
		<-done
	}
	way.Mend()
	succeeds(t, "the server answers again", func() error { return n.Proxy.UpdateAndFlush(ctx, n.Credential, "t", large) })
}

// useSessionsEverywhere opens sessions on the first server, and gives each call on them to the next in turn.
func (c *testCluster) useSessionsEverywhere() {
	t, first, turn := c.t, c.nodes[0], 0
	next := func() *node { turn++; return c.nodes[turn%len(c.nodes)] }
	first.create("t")
	c.spread("t", rowName(2))
	writer := result(first.Proxy.CreateWriter(first.ctx, first.Credential, "t", nil)).of(t)
	var want []string
	for i := range 6 {
		n := next()
		must(t, n.Proxy.Update(n.ctx, writer, cellsAt(rowName(i), "old")))
		must(t, n.Proxy.Update(n.ctx, writer, cellsAt(rowName(i), "new")))
		must(t, n.Proxy.Flush(n.ctx, writer))
		want = append(want, rowName(i)+" new")
	}
	must(t, next().Proxy.CloseWriter(first.ctx, writer))

	scanner := result(first.Proxy.CreateScanner(first.ctx, first.Credential, "t", nil)).of(t)
	for _, of := range c.nodes {
		active := result(c.nodes[1].Proxy.GetActiveScans(first.ctx, first.Credential, of.address)).of(t)
		if (len(active) == 1) != (of == first) {
			t.Fatalf("%s has the scans %v", of.address, active)
		}
	}
	var got []string
	for more := true; more; {
		page := result(next().Proxy.NextK(first.ctx, scanner, 1)).of(t)
		for _, e := range page.Results {
			got = append(got, string(e.Key.Row)+" "+string(e.Value))
		}
		more = page.More
	}
	wantSame(t, got, want)
	must(t, next().Proxy.CloseScanner(first.ctx, scanner))
}

func TestClusterRelaysSessionsUntilTheirRunEnds(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onSharedFiles)
	c.useSessionsEverywhere()

	n, ctx := c.nodes[1], t.Context()
	scanner := result(n.Proxy.CreateScanner(ctx, n.Credential, "t", nil)).of(t)
	writer := result(n.Proxy.CreateWriter(ctx, n.Credential, "t", nil)).of(t)
	must(t, c.nodes[0].Proxy.Flush(ctx, writer))
	c.evict(n)
	if later := result(n.Proxy.CreateWriter(ctx, n.Credential, "t", nil)).of(t); later[:8] == writer[:8] {
		t.Fatalf("two runs at one address made %s and %s", writer, later)
	}
	for _, n := range c.nodes {
		wantRaised[*proxy.UnknownScanner](t, errorOf(n.Proxy.NextK(ctx, scanner, 1)))
		wantRaised[*proxy.UnknownWriter](t, n.Proxy.Flush(ctx, writer))
	}
}

func TestClusterTracesARelayedCallOnBothServers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles)
	provider, spans := newRecordingProvider()
	for range 2 {
		o := c.options()
		o.TracerProvider = provider
		c.nodes = append(c.nodes, start(t, o))
	}
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	must(t, b.Proxy.Flush(b.ctx, result(a.Proxy.CreateWriter(a.ctx, a.Credential, "t", nil)).of(t)))
	ended := spans.Ended()
	flush := ended[slices.IndexFunc(ended, func(s sdktrace.ReadOnlySpan) bool { return s.Name() == "flush" })]
	var names []string
	for _, s := range ended {
		if s.SpanContext().TraceID() == flush.SpanContext().TraceID() {
			names = append(names, s.Name())
		}
	}
	wantSame(t, names, []string{"peer.serve rpc.relay", "peer.call rpc.relay", "flush"})
}

func TestClusterTakesCallsOnlyFromItsOwnServers(t *testing.T) {
	t.Parallel()
	own, other := newSelfSigned(t), newSelfSigned(t)
	trusted := x509.NewCertPool()
	trusted.AddCert(own.Leaf)
	secure := []string{"rpc.tls.cert.file=" + own.certFile, "rpc.tls.key.file=" + own.keyFile, "rpc.tls.server.ca.file=" + own.certFile}
	for name, mode := range map[string]struct {
		site     []string
		dialling *tls.Config
	}{
		"plain":      {},
		"TLS":        {secure, &tls.Config{RootCAs: trusted}},
		"mutual_TLS": {append(secure, "rpc.tls.client.ca.file="+own.certFile), &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{own.Certificate}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, quiet := startCluster(t, 0, onSharedFiles, mode.site...), slog.New(slog.DiscardHandler)
			join := func(site ...string) *node {
				o := c.options()
				o.RootPassword, o.Logger = rootPassword, quiet
				maps.Copy(o.Properties, pairs(site...))
				n := &node{t: t, ctx: t.Context(), options: o, server: result(server.Start(t.Context(), o)).of(t)}
				t.Cleanup(func() { _ = n.stop() })
				n.address = n.server.Address()
				n.Client = result(thrift.Dial(n.ctx, n.address, thrift.Options{User: "root", Password: rootPassword, TLS: mode.dialling})).of(t)
				t.Cleanup(func() { _ = n.Close() })
				return n
			}
			c.nodes = []*node{join(), join()}
			c.useSessionsEverywhere()

			view := c.catalog()
			target := view.Members()[0]
			call := func(secret []byte, config *tls.Config) error {
				stranger := peer.New(peer.Options{Secret: secret, Self: "stranger", TLS: config, Logger: quiet})
				defer stranger.Shutdown(t.Context())
				return errorOf(stranger.Call(t.Context(), peer.Peer{Run: string(target.Run), Address: target.Address}, "rpc.scans"))
			}
			secret := view.Meta().Instance.PeerSecret
			must(t, call(secret, mode.dialling))
			wantError(t, call([]byte("a guess"), mode.dialling), "not sent", "do not share a secret")
			if mode.dialling == nil {
				return
			}
			wantError(t, call(secret, nil), "not sent", "TLS")
			if mode.dialling.Certificates != nil {
				wantError(t, call(secret, &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{other.Certificate}}), "not sent")
			}
			doubter := join("rpc.tls.server.ca.file=" + other.certFile)
			wantRaised[*proxy.AccumuloException](t, errorOf(doubter.Proxy.GetActiveScans(doubter.ctx, doubter.Credential, target.Address)), "certificate")
		})
	}
}

func TestClusterServerCutOffFromEtcdStopsServingItsSessions(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, onSharedFiles)
	owner, ctx := c.nodes[0], t.Context()
	owner.create("t")
	must(t, owner.Proxy.UpdateAndFlush(ctx, owner.Credential, "t", cellsAt("r", "v")))
	must(t, owner.Proxy.CreateLocalUser(ctx, owner.Credential, "ana", []byte("hers")))
	for _, p := range []proxy.TablePermission{proxy.TablePermission_READ, proxy.TablePermission_WRITE} {
		must(t, owner.Proxy.GrantTablePermission(ctx, owner.Credential, "ana", "t", p))
	}
	way := result(services.NewProxy(c.etcd)).of(t)
	t.Cleanup(way.Close)
	c.etcd = way.Address
	front := c.add()
	ana := front.dial("ana", "hers")
	writer := result(ana.Proxy.CreateWriter(ctx, ana.Credential, "t", nil)).of(t)
	conditional := result(ana.Proxy.CreateConditionalWriter(ctx, ana.Credential, "t", &proxy.ConditionalWriterOptions{})).of(t)
	scanner := result(ana.Proxy.CreateScanner(ctx, ana.Credential, "t", nil)).of(t)
	ifAbsent := map[string]*proxy.ConditionalUpdates{"r": {
		Conditions: []*proxy.Condition{{Column: &proxy.Column{ColFamily: []byte("f"), ColQualifier: []byte("q"), ColVisibility: []byte{}}}},
		Updates:    cellsAt("r", "w")["r"],
	}}
	calls := map[string]func() error{
		"flush": func() error {
			return errors.Join(ana.Proxy.Update(ctx, writer, cellsAt("r", "v")), ana.Proxy.Flush(ctx, writer))
		},
		"updateRowsConditionally": func() error { return errorOf(ana.Proxy.UpdateRowsConditionally(ctx, conditional, ifAbsent)) },
		"hasNext":                 func() error { return errorOf(ana.Proxy.HasNext(ctx, scanner)) },
	}
	for _, call := range calls {
		must(t, call())
	}

	// front still reaches the tablet's owner, and does not hear that ana is gone.
	way.Cut()
	defer way.Mend()
	must(t, owner.Proxy.DropLocalUser(ctx, owner.Credential, "ana"))
	for name, call := range calls {
		var err error
		eventually(t, name+" fails", func() bool { err = call(); return err != nil })
		wantError(t, err, "etcd")
	}
	wantError(t, errorOf(ana.Proxy.NextK(ctx, scanner, 1)), "etcd")
}
