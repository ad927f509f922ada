// Package embed_test shows a Go test that runs a server of its own, with its own iterator.
package embed_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"testing"

	"tabletd/cell"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// upperCase changes values. Embedding the source passes Seek on.
type upperCase struct {
	iterator.Iterator
	entry cell.Entry
}

func newUpperCase(source iterator.Iterator, _ map[string]string, _ iterator.Env) (iterator.Iterator, error) {
	return &upperCase{Iterator: source}, nil
}

func (u *upperCase) Next() (*cell.Entry, error) {
	e, err := u.Iterator.Next()
	if e == nil || err != nil {
		return nil, err
	}
	u.entry = cell.Entry{Key: e.Key, Value: bytes.ToUpper(e.Value)}
	return &u.entry, nil
}

func TestBrokenTableSplitsOnceRepaired(t *testing.T) {
	ctx := t.Context()
	registry := iterator.NewRegistry()
	must(t, registry.RegisterContext("app", iterator.Context{
		Iterators: map[string]iterator.Factory{"com.example.UpperCase": newUpperCase},
	}))
	s, client := start(t, registry)
	configure := func(change admin.ConfigChange) {
		must(t, client.Admin.UpdateConfig(ctx, client.Credential, &admin.ConfigScope{Table: new("fruit")}, &change))
	}

	must(t, client.Proxy.CreateTable(ctx, client.Credential, "fruit", true, proxy.TimeType_MILLIS))
	configure(admin.ConfigChange{ToSet: map[string]string{
		"table.class.loader.context": "app",
		"table.iterator.minc.upper":  "30,com.example.UpperCase",
	}})
	must(t, client.Write(ctx, "fruit", []cell.Mutation{
		{Row: []byte("apple"), Updates: []cell.Update{{Family: []byte("color"), Value: []byte("red")}}},
		{Row: []byte("plum"), Updates: []cell.Update{{Family: []byte("color"), Value: []byte("blue")}}},
	}))

	// Break it. Without Force, the server would refuse a context that is not registered.
	configure(admin.ConfigChange{ToSet: map[string]string{"table.class.loader.context": "misspelt"}, Force: true})
	splits := [][]byte{[]byte("m")}
	err := client.Admin.Split(ctx, client.Credential, "fruit", splits, 0)
	if refused, ok := errors.AsType[*admin.Refused](err); !ok || refused.Failure.Reason != "context" {
		t.Fatalf("split: got %v, want a refusal because of the context", err)
	}
	if counted := `tabletd_minc_failed_total\{reason="context",table="fruit"\} [1-9]`; !regexp.MustCompile(counted).Match(metrics(t, s)) {
		t.Error("the failure was not counted")
	}

	// Repair it. The split flushes the cells through the iterator.
	configure(admin.ConfigChange{ToSet: map[string]string{"table.class.loader.context": "app"}})
	must(t, client.Proxy.AddSplits(ctx, client.Credential, "fruit", splits))
	tablets, err := client.Admin.Tablets(ctx, client.Credential, "fruit")
	must(t, err)
	if len(tablets) != 2 {
		t.Errorf("got %d tablets, want 2", len(tablets))
	}
	var got []string
	for entry, err := range client.Scan(ctx, "fruit", nil) {
		must(t, err)
		got = append(got, string(entry.Key.Row)+"="+string(entry.Value))
	}
	if want := []string{"apple=RED", "plum=BLUE"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// start runs a server on free loopback ports until the test ends.
func start(t *testing.T, registry *iterator.Registry) (*server.Server, *thrift.Client) {
	const password = "only for this test"
	s, err := server.Start(t.Context(), server.Options{
		DataDir: t.TempDir(), RootPassword: password, Registry: registry,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	must(t, err)
	// The test's context has ended by then, and would leave no time for retries.
	t.Cleanup(func() { must(t, s.Shutdown(context.WithoutCancel(t.Context()))) })
	client, err := thrift.Dial(t.Context(), s.Address(), thrift.Options{User: "root", Password: password})
	must(t, err)
	t.Cleanup(func() { must(t, client.Close()) })
	return s, client
}

func metrics(t *testing.T, s *server.Server) []byte {
	response, err := http.Get("http://" + s.HTTPAddress() + "/metrics")
	must(t, err)
	defer func() { must(t, response.Body.Close()) }()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	return page
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
