package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/iterator"
	client "tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// fixture is a server in memory, with a table "t" and a client.
type fixture struct {
	*client.Client
	server   *Server
	host     *tserver.Server
	accepted *atomic.Int64
}

type countingListener struct {
	net.Listener
	accepted atomic.Int64
}

func (l *countingListener) Accept() (net.Conn, error) {
	defer l.accepted.Add(1)
	return l.Listener.Accept()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t *testing.T, site map[string]string) fixture {
	return newFixtureOf(t, site, New)
}

func newFixtureOf(t *testing.T, site map[string]string, build func(Options) *Server) fixture {
	ctx, logger, registry := context.WithoutCancel(t.Context()), slog.New(slog.DiscardHandler), iterator.NewRegistry()
	dir := must(datadir.Open(ctx, datadir.Options{FS: faultfs.NewMem(), Path: "/data", SetUp: func(m *catalog.Meta) error {
		err := security.AddUser(m, security.Root, "unused")
		m.EditUser(security.Root).System = security.AllSystem
		return err
	}}))
	site = config.Merge(config.Defaults(), map[string]string{"tserver.wal.max.size": "1M"}, site)
	limits := must(config.ParseServer(site))
	host := must(tserver.New(ctx, tserver.Options{Dir: dir, Volumes: must(dir.Mount(ctx, limits, true)), Site: site, Registry: registry, Logger: logger}))
	check(t, host.Start(ctx))
	listener := &countingListener{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	address := listener.Addr().String()
	m := manager.New(manager.Options{Catalog: dir.Catalog, Host: host, Registry: registry, Address: address, SharedSecret: "secret", Logger: logger})
	server := build(Options{Manager: m, Limits: limits, Logger: logger})
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	c := must(client.Dial(ctx, address, client.Options{SharedSecret: "secret"}))
	t.Cleanup(func() {
		err := errors.Join(c.Close(), server.Shutdown(ctx))
		serving.Wait()
		m.Close()
		check(t, errors.Join(err, host.Shutdown(ctx), dir.Close()))
	})
	check(t, c.Proxy.CreateTable(ctx, c.Credential, "t", true, proxy.TimeType_MILLIS))
	return fixture{c, server, host, &listener.accepted}
}

func raises[E error](t *testing.T, err error, text string) {
	t.Helper()
	if _, ok := errors.AsType[E](err); !ok || !strings.Contains(err.Error(), text) {
		t.Errorf("got %T %v, want %T with %q", err, err, *new(E), text)
	}
}

// callEach makes every call that takes a credential, with "t" for each string
// and every other argument absent or zero.
func (f fixture) callEach(t *testing.T, credential []byte, judge func(method string, err error)) {
	for service, implementation := range map[reflect.Type]any{
		reflect.TypeFor[proxy.AccumuloProxy](): f.Proxy, reflect.TypeFor[admin.TabletAdmin](): f.Admin,
	} {
		for method := range service.Methods() {
			if method.Type.NumIn() < 2 || method.Type.In(1) != reflect.TypeOf(credential) || method.Name == "GetRowRange" {
				continue
			}
			args := []reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(credential)}
			for _, in := range slices.Collect(method.Type.Ins())[2:] {
				if args = append(args, reflect.Zero(in)); in.Kind() == reflect.String {
					args[len(args)-1] = reflect.ValueOf("t")
				}
			}
			results := reflect.ValueOf(implementation).MethodByName(method.Name).Call(args)
			err, _ := results[len(results)-1].Interface().(error)
			judge(method.Name, err)
		}
	}
}

func TestEveryCallChecksItsCredentialFirst(t *testing.T) {
	calls := 0
	newFixture(t, nil).callEach(t, []byte("tabletd-token:forged"), func(method string, err error) {
		if calls++; err == nil || !strings.Contains(err.Error(), "BAD_CREDENTIALS") {
			t.Errorf("%s: %v", method, err)
		}
	})
	if calls != 86+22 {
		t.Errorf("%d calls take a credential", calls)
	}
}

func TestAbsentArgumentsRaiseOnlyDeclaredExceptions(t *testing.T) {
	f := newFixture(t, nil)
	f.callEach(t, f.Credential, func(method string, err error) {
		if e, ok := errors.AsType[thrift.TApplicationException](err); ok && e.TypeId() != thrift.MISSING_RESULT {
			t.Errorf("%s: %v", method, err)
		}
		_ = f.Proxy.CreateTable(t.Context(), f.Credential, "t", true, proxy.TimeType_MILLIS) // in case the call deleted it
		check(t, f.Proxy.OnlineTable(t.Context(), f.Credential, "t", true))
	})
}

func put(rows ...string) map[string][]*proxy.ColumnUpdate {
	cells := map[string][]*proxy.ColumnUpdate{}
	for _, row := range rows {
		cells[row] = []*proxy.ColumnUpdate{{ColFamily: []byte("f"), ColQualifier: []byte{}, Value: bytes.Repeat([]byte("v"), 100)}}
	}
	return cells
}

func TestReplyTooLargeLeavesTheScannerUnmoved(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, map[string]string{"general.server.message.size.max": "4k", "table.scan.max.memory": "1k"})
	const rows = 100
	for i := range rows {
		check(t, f.Proxy.UpdateAndFlush(ctx, f.Credential, "t", put(fmt.Sprintf("%03d", i))))
	}
	id := must(f.Proxy.CreateScanner(ctx, f.Credential, "t", nil))
	for at := 0; at < rows-1; at += 11 {
		if at < 50 {
			_, err := f.Proxy.NextK(ctx, id, int32(33+at))
			raises[*proxy.AccumuloSecurityException](t, err, "reply too large")
		}
		page := must(f.Proxy.NextK(ctx, id, 11))
		if first := string(page.Results[0].Key.Row); first != fmt.Sprintf("%03d", at) || !page.More {
			t.Fatalf("page at %d starts with %s", at, first)
		}
	}
	if last := must(f.Proxy.NextEntry(ctx, id)); string(last.KeyValue.Key.Row) != "099" || last.HasNext {
		t.Errorf("last entry %v", last)
	}
	_, err := f.Proxy.NextEntry(ctx, id)
	raises[*proxy.NoMoreEntriesException](t, err, "")
	check(t, f.Proxy.CloseScanner(ctx, id))
	raises[*proxy.UnknownScanner](t, f.Proxy.CloseScanner(ctx, id), "")
}

func TestEntryTooLargeForAnyReplyIsNamed(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, map[string]string{"general.server.message.size.max": "4k"})
	check(t, f.Proxy.UpdateAndFlush(ctx, f.Credential, "t", put("small")))
	for column := range byte(2) {
		check(t, f.Proxy.UpdateAndFlush(ctx, f.Credential, "t", map[string][]*proxy.ColumnUpdate{
			"wide": {{ColFamily: []byte("f"), ColQualifier: []byte{column}, Value: make([]byte, 3<<10)}},
		}))
	}
	id := must(f.Proxy.CreateScanner(ctx, f.Credential, "t", &proxy.ScanOptions{Iterators: []*proxy.IteratorSetting{
		{Priority: 30, Name: "rows", IteratorClass: "org.apache.accumulo.core.iterators.user.WholeRowIterator", Properties: map[string]string{}},
	}}))
	_, err := f.Proxy.NextK(ctx, id, 2)
	raises[*proxy.AccumuloSecurityException](t, err, "ask for fewer")
	must(f.Proxy.NextK(ctx, id, 1))
	const want = "the next entry alone passes the limit of 4096 bytes"
	_, err = f.Proxy.NextK(ctx, id, 2)
	raises[*proxy.AccumuloSecurityException](t, err, want)
	_, err = f.Proxy.NextEntry(ctx, id)
	raises[*proxy.AccumuloSecurityException](t, err, want)
}

func TestFlushRaisesWhatUpdateCouldNot(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, nil)
	id := must(f.Proxy.CreateWriter(ctx, f.Credential, "t", nil))
	cells := put("a", "b")
	cells["b"][0].ColVisibility = []byte("A|")
	check(t, f.Proxy.Update(ctx, id, cells))
	raises[*proxy.MutationsRejectedException](t, f.Proxy.Flush(ctx, id), "malformed visibility")
	for entry, err := range f.BatchScan(ctx, "t", &proxy.BatchScanOptions{}) {
		check(t, err)
		delete(cells, string(entry.Key.Row))
	}
	if len(cells) != 1 || cells["b"] == nil {
		t.Errorf("not written: %v", cells)
	}
}

func TestShutdownWritesWhatWritersBuffer(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, nil)
	check(t, f.Proxy.Update(ctx, must(f.Proxy.CreateWriter(ctx, f.Credential, "t", nil)), put("a")))
	id := must(f.Proxy.TableIdMap(ctx, f.Credential))["t"] // answered only after the update
	check(t, f.server.Shutdown(ctx))
	if row, _, err := f.host.MaxRow(ctx, catalog.TableID(id), cell.Range{}, nil); string(row) != "a" {
		t.Errorf("row %q: %v", row, err)
	}
}
