package itest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// wantPage asks for the status page, with no login if user is empty.
func (n *node) wantPage(method, user, password string, want int) (body string) {
	n.t.Helper()
	request := result(http.NewRequestWithContext(n.ctx, method, "http://"+n.httpAddress+"/", nil)).of(n.t)
	request.Close = true
	if user != "" {
		request.SetBasicAuth(user, password)
	}
	response, err := http.DefaultClient.Do(request)
	must(n.t, err)
	body = string(result(io.ReadAll(response.Body)).of(n.t))
	must(n.t, response.Body.Close())
	asks := response.Header.Get("WWW-Authenticate") != ""
	if response.StatusCode != want || asks != (want == http.StatusUnauthorized) {
		n.t.Fatalf("%s / as %q answers %d (asks for a login: %t), want %d:\n%s", method, user, response.StatusCode, asks, want, body)
	}
	if shown := strings.Contains(body, "private-row"); shown != (want == http.StatusOK) {
		n.t.Fatalf("%s / as %q answers %d, and shows rows: %t", method, user, want, shown)
	}
	return body
}

func TestOnlyTheStatusPageTakesALoginWithTheSystemPermission(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.split("t", "private-row")
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "ana", []byte("pä:ss")))
	must(t, n.Proxy.GrantTablePermission(n.ctx, n.Credential, "ana", "t", proxy.TablePermission_READ))

	for _, route := range []string{"/metrics", "/healthz", "/readyz"} {
		n.wantHTTPStatus(route, http.StatusOK)
	}
	n.wantPage(http.MethodGet, "", "", http.StatusUnauthorized)
	n.wantPage(http.MethodGet, "root", "wrong", http.StatusUnauthorized)
	n.wantPage(http.MethodGet, "root", rootPassword, http.StatusOK)
	n.wantPage(http.MethodPost, "root", rootPassword, http.StatusMethodNotAllowed)

	n.wantPage(http.MethodGet, "ana", "pä:ss", http.StatusUnauthorized)
	must(t, n.Proxy.GrantSystemPermission(n.ctx, n.Credential, "ana", proxy.SystemPermission_SYSTEM))
	n.wantPage(http.MethodGet, "ana", "pä:ss", http.StatusOK)
	must(t, n.Proxy.RevokeSystemPermission(n.ctx, n.Credential, "ana", proxy.SystemPermission_SYSTEM))
	n.wantPage(http.MethodGet, "ana", "pä:ss", http.StatusUnauthorized)
}

func TestTheStatusPageSaysWhatHoldsUpAShutdown(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.split("t", "private-row")
	n.set("t", failingMincs)
	n.fill("t", 0, 10)
	wantRaised[*admin.Refused](t, n.flushOnce("t"))

	grace, endGrace := context.WithCancel(n.ctx)
	defer endGrace()
	stopped := make(chan error, 1)
	go func() { stopped <- n.server.Shutdown(grace) }()
	eventually(t, "the healthy tablet alone has closed", func() bool {
		page := n.wantPage(http.MethodGet, "root", rootPassword, http.StatusOK)
		return strings.Contains(page, "1 of 2 tablets open") && strings.Contains(page, "Minor compactions fail in t")
	})
	endGrace()
	wantError(t, <-stopped, "table t")
}

func TestADryRunThatHangsHoldsUpNoStatusAndOutlivesNoRepair(t *testing.T) {
	t.Parallel()
	const key = "table.iterator.scan.hangs"
	hang, registry := newLatch(t), iterator.NewRegistry()
	var runs atomic.Int32
	must(t, registry.Register("test.Hangs", func(iterator.Iterator, map[string]string, iterator.Env) (iterator.Iterator, error) {
		runs.Add(1)
		hang.pass()
		return nil, errors.New("late")
	}))
	n := start(t, server.Options{FS: faultfs.NewMem(), Registry: registry})
	n.create("t")
	n.split("t", "private-row")
	other, set := n.dial("root", rootPassword), make(chan error, 1)
	go func() {
		set <- other.Admin.UpdateConfig(n.ctx, other.Credential, scopeOf("t"), &admin.ConfigChange{ToSet: pairs(key + "=30,test.Hangs"), Force: true})
	}()
	eventually(t, "the dry run has begun", func() bool { return runs.Load() > 0 })

	// Had the page waited for the dry run to be given up, it would show that.
	if page := n.wantPage(http.MethodGet, "root", rootPassword, http.StatusOK); !strings.Contains(page, "No problems") || runs.Load() != 1 {
		t.Errorf("after %d dry runs, want 1, the page says:\n%s", runs.Load(), page)
	}
	n.unset("t", key)
	hang.open()
	must(t, <-set)
	n.wantMetricAt(0, "tabletd_table_settings_invalid", "table=t")
}

func TestSettingsAreValidAgainOnceACauseOutsideThemHasGone(t *testing.T) {
	t.Parallel()
	registry := iterator.NewRegistry()
	var repaired atomic.Bool
	must(t, registry.Register("test.Needy", func(source iterator.Iterator, _ map[string]string, _ iterator.Env) (iterator.Iterator, error) {
		if !repaired.Load() {
			return nil, errors.New("its dictionary is missing")
		}
		return source, nil
	}))
	n := start(t, server.Options{FS: faultfs.NewMem(), Registry: registry})
	n.create("t")
	n.split("t", "private-row")
	n.set("t", "table.iterator.scan.needy=30,test.Needy")
	n.wantMetricAt(1, "tabletd_table_settings_invalid", "table=t")

	repaired.Store(true)
	eventually(t, "the settings are valid", func() bool { return n.metric("tabletd_table_settings_invalid", "table=t") == 0 })
	if page := n.wantPage(http.MethodGet, "root", rootPassword, http.StatusOK); !strings.Contains(page, "No problems") {
		t.Errorf("the page says:\n%s", page)
	}
}
