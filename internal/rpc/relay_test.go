package rpc

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/peer"
	"tabletd/internal/rpc/wire"
	"tabletd/internal/signal"
	client "tabletd/thrift"
	"tabletd/thrift/proxy"
)

// fakeRoster is one server's view of a cluster.
type fakeRoster struct {
	run     catalog.RunID
	changed signal.Broadcast

	mu            sync.Mutex
	known, unseen []*catalog.Member // Refresh makes the unseen known
	down          error
}

func (r *fakeRoster) Run() catalog.RunID           { return r.run }
func (r *fakeRoster) MetaChanged() <-chan struct{} { return r.changed.Next() }

func (r *fakeRoster) Members() []*catalog.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.known
}

func (r *fakeRoster) Refresh(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down == nil {
		r.known, r.unseen = slices.Concat(r.known, r.unseen), nil
	}
	return r.down
}

func (r *fakeRoster) change(edit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit()
	r.changed.Notify()
}

// relayRig has two servers that share no table, so that whatever front tells of
// owner's sessions has come through the relay.
type relayRig struct {
	owner, front fixture
	view         *fakeRoster // front's
	ownersPeers  *peer.Network
	// after, if set, follows each call that owner has run. Its error takes the reply's place.
	after atomic.Pointer[func(ctx context.Context) error]
	// deaf makes owner fail to spoil sessions.
	deaf atomic.Bool
}

func newRelayRig(t *testing.T, site map[string]string) *relayRig {
	t.Parallel()
	r := &relayRig{view: &fakeRoster{run: "000002-front"}}
	join := func(o Options, view *fakeRoster) (*Server, *peer.Network) {
		o.Peers = peer.New(peer.Options{Secret: []byte("secret"), Self: string(view.run), Logger: o.Logger})
		t.Cleanup(func() { o.Peers.Shutdown(t.Context()) })
		return newServer(o, view), o.Peers
	}
	r.owner = newFixtureOf(t, site, func(o Options) (s *Server) {
		s, r.ownersPeers = join(o, &fakeRoster{run: "000001-owner"})
		r.view.unseen = []*catalog.Member{{Run: "000001-owner", Address: o.Manager.Address()}}
		guests := s.handler.relay.guests
		r.ownersPeers.Handle(relayMethod, func(ctx context.Context, from string, request []byte) ([]byte, error) {
			reply, err := guests.serve(ctx, from, request)
			if after := r.after.Swap(nil); after != nil {
				return nil, (*after)(ctx)
			}
			return reply, err
		})
		r.ownersPeers.Handle(spoilMethod, func(ctx context.Context, from string, request []byte) ([]byte, error) {
			if r.deaf.Load() {
				return nil, errors.New("deaf")
			}
			return guests.serveSpoil(ctx, from, request)
		})
		return s
	})
	r.front = newFixtureOf(t, site, func(o Options) *Server {
		s, _ := join(o, r.view)
		return s
	})
	return r
}

func (r *relayRig) loseNextReply() {
	r.after.Store(new(func(context.Context) error { return errors.New("cut") }))
}

func (r *relayRig) evictOwner() { r.view.change(func() { r.view.known, r.view.unseen = nil, nil }) }

func (r *relayRig) writer(t *testing.T) string {
	return must(r.owner.Proxy.CreateWriter(t.Context(), r.owner.Credential, "t", nil))
}

func (r *relayRig) scanner(t *testing.T, rows ...string) string {
	if len(rows) > 0 {
		check(t, r.owner.Proxy.UpdateAndFlush(t.Context(), r.owner.Credential, "t", put(rows...)))
	}
	return must(r.owner.Proxy.CreateScanner(t.Context(), r.owner.Credential, "t", nil))
}

func (r *relayRig) conditional(t *testing.T) string {
	return must(r.owner.Proxy.CreateConditionalWriter(t.Context(), r.owner.Credential, "t", &proxy.ConditionalWriterOptions{}))
}

func putIfAbsent(rows ...string) map[string]*proxy.ConditionalUpdates {
	all := map[string]*proxy.ConditionalUpdates{}
	for row, updates := range put(rows...) {
		column := &proxy.Column{ColFamily: updates[0].ColFamily, ColQualifier: updates[0].ColQualifier, ColVisibility: []byte{}}
		all[row] = &proxy.ConditionalUpdates{Conditions: []*proxy.Condition{{Column: column}}, Updates: updates}
	}
	return all
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("the condition never held")
		}
	}
}

func failureOf[T any](_ T, err error) error { return err }

func wantPrinted(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

// dial returns a further client of front.
func (r *relayRig) dial(t *testing.T, binary bool) *client.Client {
	c := must(client.Dial(t.Context(), r.front.server.handler.manager.Address(), client.Options{SharedSecret: "secret", Binary: binary}))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// wantUpdateToClose requires that an update closes its connection.
func (r *relayRig) wantUpdateToClose(t *testing.T, writer, row string) {
	t.Helper()
	c := r.dial(t, false)
	check(t, c.Proxy.Update(t.Context(), writer, put(row)))
	if failureOf(c.Proxy.ListTables(t.Context(), c.Credential)) == nil {
		t.Fatal("the connection is still open")
	}
}

func TestEveryCallOnASessionIsRelayed(t *testing.T) {
	for _, binary := range []bool{false, true} {
		t.Run(fmt.Sprint("binary=", binary), func(t *testing.T) {
			r, ctx := newRelayRig(t, nil), t.Context()
			c, writer := r.dial(t, binary), r.writer(t)
			for i := range 100 {
				cells := put("a", "b")
				cells["a"][0].Value = fmt.Append(nil, i)
				check(t, c.Proxy.Update(ctx, writer, cells))
			}
			check(t, c.Proxy.Flush(ctx, writer))
			check(t, c.Proxy.CloseWriter(ctx, writer))
			raises[*proxy.UnknownWriter](t, c.Proxy.Flush(ctx, writer), "unknown writer")

			conditional := r.conditional(t)
			wantPrinted(t, must(c.Proxy.UpdateRowsConditionally(ctx, conditional, putIfAbsent("b", "c"))), "map[b:REJECTED c:ACCEPTED]")
			check(t, c.Proxy.CloseConditionalWriter(ctx, conditional))
			raises[*proxy.UnknownWriter](t, failureOf(c.Proxy.UpdateRowsConditionally(ctx, conditional, nil)), "unknown conditional writer")

			scanner := r.scanner(t)
			wantPrinted(t, len(must(c.Proxy.GetActiveScans(ctx, c.Credential, r.owner.server.handler.manager.Address()))), "1")
			wantPrinted(t, len(must(c.Proxy.GetActiveScans(ctx, c.Credential, r.front.server.handler.manager.Address()))), "0")
			wantPrinted(t, string(must(c.Proxy.NextEntry(ctx, scanner)).KeyValue.Value), "99")
			wantPrinted(t, must(c.Proxy.HasNext(ctx, scanner)), "true")
			wantPrinted(t, len(must(c.Proxy.NextK(ctx, scanner, 10)).Results), "2")
			raises[*proxy.NoMoreEntriesException](t, failureOf(c.Proxy.NextEntry(ctx, scanner)), "no more")
			check(t, c.Proxy.CloseScanner(ctx, scanner))
			raises[*proxy.UnknownScanner](t, failureOf(c.Proxy.HasNext(ctx, scanner)), "unknown scanner")

			r.wantUpdateToClose(t, writer, "late")
		})
	}
}

func TestRelayedCallsKeepTheFrameLimit(t *testing.T) {
	r, ctx := newRelayRig(t, map[string]string{"general.server.message.size.max": "64K"}), t.Context()
	r.scanner(t, strings.Repeat("a", 40<<10))
	scanner := r.scanner(t, strings.Repeat("b", 40<<10))
	raises[*proxy.AccumuloSecurityException](t, failureOf(r.front.Proxy.NextK(ctx, scanner, 2)), "limit of 65536 bytes")
	wantPrinted(t, len(must(r.front.Proxy.NextK(ctx, scanner, 1)).Results), "1")

	writer := r.writer(t)
	r.wantUpdateToClose(t, writer, strings.Repeat("c", 70<<10))
	raises[*proxy.MutationsRejectedException](t, r.front.Proxy.Flush(ctx, writer), "general.server.message.size.max")
}

func TestALostReplyIsNeverSilent(t *testing.T) {
	r, ctx := newRelayRig(t, nil), t.Context()
	front := r.front.Proxy

	r.loseNextReply()
	wantPrinted(t, must(front.UpdateRowsConditionally(ctx, r.conditional(t), putIfAbsent("a", "b"))), "map[a:UNKNOWN b:UNKNOWN]")

	writer := r.writer(t)
	r.loseNextReply()
	raises[*proxy.MutationsRejectedException](t, front.Flush(ctx, writer), "the outcome of the write is unknown")
	check(t, front.Flush(ctx, writer))

	// Until the owner has heard, the server that relayed the call answers for it.
	r.deaf.Store(true)
	scanner := r.scanner(t)
	r.loseNextReply()
	for range 2 {
		raises[*proxy.UnknownScanner](t, failureOf(front.NextK(ctx, scanner, 1)), "reply from its server was lost")
	}
	r.loseNextReply()
	r.wantUpdateToClose(t, writer, "c")
	raises[*proxy.MutationsRejectedException](t, front.Flush(ctx, writer), "an update may not have reached")

	r.deaf.Store(false)
	relay := r.front.server.handler.relay
	eventually(t, func() bool { return relay.spoiled([]byte(scanner)) == nil && relay.spoiled([]byte(writer)) == nil })
	raises[*proxy.UnknownScanner](t, failureOf(r.owner.Proxy.NextK(ctx, scanner, 1)), "unknown scanner")
	raises[*proxy.MutationsRejectedException](t, r.owner.Proxy.Flush(ctx, writer), "an update may not have reached")
}

func TestSessionsOfARunThatLeftAreUnknown(t *testing.T) {
	r, ctx := newRelayRig(t, nil), t.Context()
	front, scanner, writer, conditional := r.front.Proxy, r.scanner(t, "a"), r.writer(t), r.conditional(t)

	// The owner leaves in the middle of a call, which it never answers.
	r.after.Store(new(func(ctx context.Context) error {
		r.evictOwner()
		<-ctx.Done()
		return nil
	}))
	raises[*proxy.MutationsRejectedException](t, front.Flush(ctx, writer), "unknown: server 127.0.0.1")

	raises[*proxy.UnknownWriter](t, front.CloseWriter(ctx, writer), "unknown writer")
	raises[*proxy.UnknownScanner](t, failureOf(front.NextK(ctx, scanner, 1)), "unknown scanner")
	raises[*proxy.UnknownScanner](t, failureOf(front.HasNext(ctx, scanner)), "unknown scanner")
	raises[*proxy.UnknownWriter](t, failureOf(front.UpdateRowsConditionally(ctx, conditional, nil)), "unknown conditional writer")

	// With etcd down, nobody can say whether the run has left or has just joined.
	r.view.change(func() { r.view.down = errors.New("etcd is down") })
	raises[*proxy.MutationsRejectedException](t, front.Flush(ctx, writer), "etcd is down")
	raises[*proxy.AccumuloSecurityException](t, failureOf(front.NextK(ctx, scanner, 1)), "etcd is down")
	r.wantUpdateToClose(t, writer, "b")
}

func TestAMemberThatCannotBeReached(t *testing.T) {
	r, ctx := newRelayRig(t, nil), t.Context()
	front, scanner, writer := r.front.Proxy, r.scanner(t, "a"), r.writer(t)
	check(t, front.Flush(ctx, writer))
	r.ownersPeers.Shutdown(ctx)

	// The call keeps trying, for as long as the run is a member.
	flushed, tries := make(chan error), r.owner.accepted.Load()
	go func() { flushed <- front.Flush(ctx, writer) }()
	eventually(t, func() bool { return r.owner.accepted.Load() >= tries+2 })
	members := r.view.Members()
	r.evictOwner()
	raises[*proxy.UnknownWriter](t, <-flushed, "unknown writer")

	r.view.change(func() { r.view.known = members })
	r.front.server.handler.relay.reach = 0
	raises[*proxy.MutationsRejectedException](t, front.Flush(ctx, writer), "the writer's server cannot be reached")
	raises[*proxy.AccumuloSecurityException](t, failureOf(front.NextK(ctx, scanner, 1)), "the scanner's server cannot be reached")
	wantPrinted(t, len(must(r.owner.Proxy.NextK(ctx, scanner, 1)).Results), "1")
}

func TestAHangUpEndsTheRelayedCall(t *testing.T) {
	r := newRelayRig(t, nil)
	ctx, hangUp := context.WithCancel(t.Context())
	ended := make(chan struct{})
	r.after.Store(new(func(ctx context.Context) error {
		hangUp()
		<-ctx.Done()
		close(ended)
		return nil
	}))
	if failureOf(r.front.Proxy.HasNext(ctx, r.scanner(t, "a"))) == nil {
		t.Error("the call was answered")
	}
	<-ended
}

func TestShutdownWritesWhatWasRelayed(t *testing.T) {
	r, ctx := newRelayRig(t, nil), t.Context()
	writer := r.writer(t)
	check(t, r.front.Proxy.Update(ctx, writer, put("a")))
	must(r.front.Proxy.ListTables(ctx, r.front.Credential))
	if r.owner.server.handler.writers.buffered.Load() == 0 {
		t.Fatal("the update is not in the owner's buffer")
	}
	check(t, r.owner.server.Shutdown(ctx))
	wantPrinted(t, r.owner.server.handler.writers.buffered.Load(), "0")
	raises[*proxy.UnknownWriter](t, r.front.Proxy.Flush(ctx, writer), "unknown writer")
}

func TestAMethodOnASessionIsListedAsRelayed(t *testing.T) {
	var want []string
	for method := range reflect.TypeFor[proxy.AccumuloProxy]().Methods() {
		if method.Type.NumIn() > 1 && method.Type.In(1).Kind() == reflect.String && method.Name != "Login" {
			want = append(want, strings.ToLower(method.Name[:1])+method.Name[1:])
		}
	}
	wantPrinted(t, slices.Sorted(maps.Keys(relayed)), fmt.Sprint(slices.Sorted(slices.Values(want))))
}

var goldenRelayed = appendRelayHead(nil, "flush", &wire.Call{Protocol: codec.Binary, Reply: make([]byte, 21), MaxReply: 1 << 24})

func TestRelayedCallIsAsDocumented(t *testing.T) {
	wantPrinted(t, hex.EncodeToString(goldenRelayed), "01000000"+"15"+"01"+"05666c757368")
	wantPrinted(t, relayOutcomes, "[ok exception error malformed]")
}

func FuzzRelayed(f *testing.F) {
	f.Add(goldenRelayed)
	f.Fuzz(func(t *testing.T, b []byte) {
		if method, call, err := parseRelayed(b); err == nil && call.MaxReply <= peer.MaxMessageBytes {
			wantPrinted(t, hex.EncodeToString(append(appendRelayHead(nil, method, call), call.Args...)), hex.EncodeToString(b))
		}
		if outcome, err := readRelayReply(b, new(wire.Call)); outcome == "" || err == nil && b[0] > 1 {
			t.Errorf("%x is read as %q, %v", b, outcome, err)
		}
	})
}
