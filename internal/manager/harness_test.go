package manager

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/internal/faultfs"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/iterator"
	"tabletd/minc"
)

var _ Host = (*tserver.Server)(nil)

// brokenKey makes a table fail the fake host's dry run.
const brokenKey = "table.custom.broken"

// fakeHost has no tablets. A method that it lacks panics.
type fakeHost struct {
	Host
	catalog  *catalog.Catalog
	registry *iterator.Registry
	// refusal, if set, is what closing a tablet returns.
	refusal atomic.Pointer[minc.Failure]
	onCheck func()
	// syncTime is how long each Sync takes.
	syncTime time.Duration
	written  []cell.Mutation
}

func (*fakeHost) Limits() config.Server { return must(config.ParseServer(nil)) }

func (*fakeHost) SystemProperties(m *catalog.Meta) map[string]string {
	return config.Merge(config.Defaults(), m.System.Properties)
}

func (h *fakeHost) Settings(id catalog.TableID) (*tserver.Settings, error) {
	meta := h.catalog.Meta()
	t := meta.Tables[id]
	s := &tserver.Settings{Properties: tserver.Properties(h.SystemProperties(meta), meta.Namespaces[t.Namespace], t)}
	s.Table, s.Err = config.ParseTable(s.Properties)
	s.Constraints, s.ConstraintsErr = h.registry.Constraints(s.Properties)
	return s, nil
}

func (*fakeHost) Trial(ctx context.Context, _ map[string]string) (context.Context, error) {
	return ctx, nil
}

func (h *fakeHost) Check(_ context.Context, properties map[string]string) *minc.Error {
	if h.onCheck != nil {
		h.onCheck()
	}
	if why := properties[brokenKey]; why != "" {
		return &minc.Error{Reason: minc.ReasonIterator, Err: errors.New(why)}
	}
	return nil
}

func (h *fakeHost) Sync(context.Context, catalog.TableID) error {
	time.Sleep(h.syncTime)
	return nil
}

func (*fakeHost) Load(context.Context, catalog.TableID, cell.Extent) error { return nil }
func (*fakeHost) Scan(tserver.ScanSpec) tserver.Scanner                    { return nil }

func (h *fakeHost) Write(_ context.Context, _ catalog.TableID, mutations []cell.Mutation, _ cell.Durability) error {
	h.written = append(h.written, mutations...)
	return nil
}

func (h *fakeHost) Offline(ctx context.Context, id catalog.TableID, _ time.Duration, wanted func(*catalog.Table) bool) error {
	if failure := h.refusal.Load(); failure != nil {
		return failure
	}
	return h.catalog.Update(ctx, func(m *catalog.Meta) error {
		if wanted == nil || wanted(m.Tables[id]) {
			t := m.EditTable(id)
			t.Offline, t.GoingOffline = true, false
		}
		return nil
	})
}

type harness struct {
	*Manager
	t    *testing.T
	ctx  context.Context
	fake *fakeHost
	root security.Principal
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newHarness(t *testing.T, tables ...string) *harness {
	ctx := t.Context()
	store := must(embedded.Create(faultfs.NewMem(), "/catalog"))
	h := &harness{t: t, ctx: ctx}
	h.ok(catalog.Initialize(ctx, store, func(m *catalog.Meta) error {
		err := security.AddUser(m, security.Root, "unused")
		m.EditUser(security.Root).System = security.AllSystem
		return err
	}))
	h.fake = &fakeHost{catalog: must(catalog.Open(ctx, store)), registry: iterator.NewRegistry()}
	must(h.fake.catalog.BeginRun(ctx, "volume"))
	h.start()
	t.Cleanup(func() {
		h.Close()
		h.catalog.Close()
		h.ok(store.Close())
	})
	h.root = h.principal(security.Root)
	for _, name := range tables {
		h.ok(h.CreateTable(ctx, h.root, name, true, false))
	}
	return h
}

func (h *harness) start() {
	h.Manager = New(Options{Catalog: h.fake.catalog, Host: h.fake, Registry: h.fake.registry, Address: "127.0.0.1:1", Logger: slog.New(slog.DiscardHandler)})
}

// principal goes by a shared secret, which spares hashing.
func (h *harness) principal(user string) security.Principal {
	return must(security.NewAuthenticator("s", user).Authenticate(h.ctx, h.catalog.Meta(), []byte("s")))
}

func (h *harness) newUser(name string) security.Principal {
	h.ok(h.catalog.Update(h.ctx, func(m *catalog.Meta) error { return security.AddUser(m, name, "unused") }))
	return h.principal(name)
}

func (h *harness) table(name string) *catalog.Table { return h.catalog.Meta().TableNamed(name) }

// reshape replaces a table's only tablet.
func (h *harness) reshape(name string, tablets ...*catalog.Tablet) {
	old := h.catalog.Locate(h.table(name).ID, nil)
	for _, tablet := range tablets {
		tablet.Table = old.Table
	}
	h.ok(h.catalog.Commit(h.ctx, catalog.Change{Tablets: []catalog.TabletID{old.ID}, Build: func(e *catalog.Edit) error {
		e.Replace(e.Tablets, tablets)
		return nil
	}}))
}

func set(key, value string) PropertyChange { return PropertyChange{Set: map[string]string{key: value}} }

func (h *harness) ok(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *harness) fails(err error, kind Kind, text string) {
	h.t.Helper()
	if err == nil || KindOf(err) != kind || !strings.Contains(err.Error(), text) {
		h.t.Errorf("got %v of kind %d, want kind %d with %q", err, KindOf(err), kind, text)
	}
}

func (h *harness) denied(err error, code security.Code) {
	h.t.Helper()
	if e, ok := errors.AsType[*security.Error](err); !ok || e.Code != code {
		h.t.Errorf("got %v, want %s", err, code)
	}
}
