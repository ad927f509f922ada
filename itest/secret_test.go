package itest

import (
	"strings"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestSharedSecretStandsInForALogin(t *testing.T) {
	t.Parallel()
	const secret = "open sesame"
	n := start(t, server.Options{FS: faultfs.NewMem(), SharedSecret: secret})
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "app", []byte("app's password")))
	token := n.Credential
	n.Credential = []byte(secret)
	n.create("t")
	want := n.fill("t", 0, 10)
	n.split("t", rowName(5))
	n.wantCells("t", want)
	n.Credential = token
	n.wantCells("t", want) // logins work beside it

	wantRefused := func(credential string) {
		t.Helper()
		wantRaised[*proxy.AccumuloSecurityException](t, n.Proxy.DeleteTable(n.ctx, []byte(credential), "t"))
		_, err := n.Admin.Tablets(n.ctx, []byte(credential), "t")
		wantRaised[*admin.Denied](t, err)
		n.wantCells("t", want)
	}
	for _, wrong := range []string{"", "open", secret + " "} {
		wantRefused(wrong)
	}
	must(t, n.Proxy.GrantTablePermission(n.ctx, n.Credential, "app", "t", proxy.TablePermission_READ))
	if strings.Contains(n.log.String(), secret) {
		t.Fatal("the log holds the secret")
	}

	n.options.Properties = pairs("general.server.secret.user=app")
	n = n.restart()
	n.Credential = []byte(secret)
	n.wantCells("t", want)
	wantRaised[*proxy.AccumuloSecurityException](t, n.Proxy.DeleteTable(n.ctx, n.Credential, "t"), "PERMISSION_DENIED", "app")

	n.options.SharedSecret = ""
	n = n.restart()
	n.Credential = token // it outlives restarts
	wantRefused(secret)
	wantRefused("")
}
