//go:build cluster

package etcd

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	strangeCert, strangeKey := selfSigned(t)
	f := inOwnEtcd(t, "--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth")
	with := func(files config.Etcd) func(*Options) {
		from, err := OptionsFrom(config.Server{Etcd: files})
		f.must(err)
		return func(o *Options) { o.TLS = from.TLS }
	}
	s := f.join("member", with(config.Etcd{CAFile: cert, CertFile: cert, KeyFile: key}))
	f.next(s.Watch(f.ctx, "", f.set(s, "k", "v")-1))

	for _, c := range []struct {
		files config.Etcd
		want  string
	}{
		{config.Etcd{}, "does it want TLS"},
		{config.Etcd{CAFile: strangeCert, CertFile: cert, KeyFile: key}, "unknown authority"},
		{config.Etcd{CAFile: cert}, "instance.etcd.tls.cert.file"},
		{config.Etcd{CAFile: cert, CertFile: strangeCert, KeyFile: strangeKey}, "instance.etcd.tls.cert.file"},
	} {
		_ = f.wantTimeout(func(ctx context.Context) error { _, err := f.tryOpen(ctx, with(c.files)); return err }, "etcd at "+f.etcd.Address, c.want)
	}
}

func as(user, password string) func(*Options) {
	return func(o *Options) { o.User, o.Password = user, password }
}

// requireLogin gives the user tabletd what docs/formats/etcd.md gives it.
func (f *fixture) requireLogin() {
	admin, prefix := f.admin(), "/tabletd/"+f.options.Instance+"/"
	done := func(_ any, err error) { f.must(err) }
	for _, name := range []string{"root", "tabletd"} {
		done(admin.RoleAdd(f.ctx, name))
		done(admin.UserAdd(f.ctx, name, name+"-secret"))
		done(admin.UserGrantRole(f.ctx, name, name))
	}
	done(admin.RoleGrantPermission(f.ctx, "tabletd", prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(authpb.Permission_READWRITE)))
	done(admin.AuthEnable(f.ctx))
}

func TestWrongCredentialsAreNamed(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t, "--bcrypt-cost", "4")
	f.requireLogin()
	_, err := f.tryOpen(f.ctx)
	f.wantError(err, "user name is empty", "instance.etcd.user")
	_, err = f.tryOpen(f.ctx, as("tabletd", "wrong-secret"))
	if f.wantError(err, "authentication failed", "instance.etcd.password"); strings.Contains(err.Error()+f.log.String(), "secret") {
		t.Fatalf("the password shows: %v", err)
	}
	_, err = f.tryOpen(f.ctx, as("tabletd", "tabletd-secret"), func(o *Options) { o.Instance = "another" })
	f.wantError(err, "permission denied", "/tabletd/another/")

	s := f.join("member", as("tabletd", "tabletd-secret"))
	_, err = f.admin("root", "root-secret").UserRevokeRole(f.ctx, "tabletd", "tabletd")
	f.must(err)
	_, err = s.Commit(f.ctx, setting("k", "v"))
	if _, unknown := errors.AsType[*catalog.UnknownOutcome](err); unknown {
		t.Fatalf("a refusal left doubt: %v", err)
	}
	f.wantError(err, "permission denied")
}

func TestTokensAreReplaced(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t, "--bcrypt-cost", "4", "--auth-token-ttl", "1")
	s := f.join("member", as("tabletd", "tabletd-secret"))
	events := s.Watch(f.ctx, "k", f.set(s, "k", "before logins were required"))
	works := func(when string) {
		t.Helper()
		version := f.set(s, "k", when)
		if f.next(events).Version != version || f.next(s.Watch(f.ctx, "", version-1)).Version != version {
			t.Fatalf("%s a watch missed %d", when, version)
		}
	}
	f.requireLogin()
	works("once logins are required")

	// Use keeps a token alive, so the store is given one that has lain idle.
	direct := f.admin().ActiveConnection()
	idle, err := pb.NewAuthClient(direct).Authenticate(f.ctx, &pb.AuthenticateRequest{Name: "tabletd", Password: "tabletd-secret"})
	f.must(err)
	f.options.User, f.options.Password = "tabletd", "tabletd-secret"
	f.await("it has expired", func() bool {
		f.outwait(2 * time.Second)
		_, err := pb.NewKVClient(direct).Range(metadata.AppendToOutgoingContext(f.ctx, rpctypes.TokenFieldNameGRPC, idle.Token), &pb.RangeRequest{Key: s.keys.head()})
		return is(err, rpctypes.ErrInvalidAuthToken)
	})
	s.etcd.token.Store(&idle.Token)
	works("after its token expired")

	f.must(f.etcd.Restart(f.ctx))
	works("after a restart")
	f.must(errors.Join(s.compactIfDue(f.ctx, new(mark)), s.Leave(f.ctx)))
}
