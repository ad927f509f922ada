package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/google/uuid"

	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/peer"
	"tabletd/internal/rpc/wire"
	"tabletd/internal/tserver"
	"tabletd/thrift/proxy"
)

const (
	// reachMargin is how much longer than a lease a call tries to reach a member.
	// By then one that has died is no member, and its sessions are known to be gone.
	reachMargin             = 5 * time.Second
	minReachPause           = 10 * time.Millisecond
	maxReachPause           = 500 * time.Millisecond
	activeScansTimeout      = 10 * time.Second
	maxSpoiling, spoilGrace = 1024, time.Second
)

var (
	errLeft      = errors.New("it has left the cluster")
	errLostReply = errors.New("a reply from its server was lost, so it cannot go on: open another")
)

// relayed has the methods whose first argument is a session's id.
var relayed = map[string]sessionKind{
	"hasNext": scannerKind, "nextEntry": scannerKind, "nextK": scannerKind, "closeScanner": scannerKind,
	"update": writerKind, "flush": writerKind, "closeWriter": writerKind,
	"updateRowsConditionally": conditionalKind, "closeConditionalWriter": conditionalKind,
}

// relay sends each call on another run's session there, as it arrived. The
// client's connection waits for each, an update included, which keeps them in order.
type relay struct {
	life        context.Context
	catalog     roster
	peers       *peer.Network
	prefix      string
	reach, idle time.Duration
	guests      *guests

	background sync.WaitGroup
	// others has the other members by their ids' prefix. It is replaced under mu.
	others atomic.Pointer[map[string]*member]

	mu struct {
		sync.Mutex
		// spoiling has the cause for each session whose server has yet to hear that it is spoiled.
		spoiling map[string]error
	}
}

// roster is what the relay needs of a [catalog.Catalog].
type roster interface {
	Run() catalog.RunID
	Members() []*catalog.Member
	MetaChanged() <-chan struct{}
	Refresh(ctx context.Context) error
}

// member is another live run.
type member struct {
	peer.Peer
	live  context.Context // ends when it is a member no more
	leave context.CancelFunc
}

func newRelay(life context.Context, s *Server, o Options, cluster roster) *relay {
	r := &relay{
		life: life, catalog: cluster, peers: o.Peers, prefix: idPrefix(cluster.Run()),
		reach: o.Limits.Lease + reachMargin, idle: o.Limits.SessionIdle, guests: newGuests(s, o.Peers),
	}
	r.others.Store(new(map[string]*member))
	r.mu.spoiling = map[string]error{}
	r.background.Go(func() {
		for life.Err() == nil {
			changed := r.catalog.MetaChanged()
			r.readMembers()
			select {
			case <-changed:
			case <-life.Done():
			}
		}
	})
	return r
}

// wait follows the end of life.
func (r *relay) wait() {
	r.mu.Lock() // orders it with the start of a spoiler
	r.mu.spoiling = nil
	r.mu.Unlock()
	r.background.Wait()
}

// readMembers brings others up to the catalog's mirror, and ends the calls to those that have left.
func (r *relay) readMembers() map[string]*member {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, now := *r.others.Load(), map[string]*member{}
	for _, m := range r.catalog.Members() {
		prefix := idPrefix(m.Run)
		if known := before[prefix]; known != nil {
			now[prefix] = known
		} else if prefix != r.prefix {
			joined := &member{Peer: peer.Peer{Run: string(m.Run), Address: m.Address}}
			joined.live, joined.leave = context.WithCancel(context.Background())
			now[prefix] = joined
		}
	}
	for prefix, m := range before {
		if now[prefix] == nil {
			m.leave()
		}
	}
	r.others.Store(&now)
	return now
}

// owner returns the other member that an id names. Any other id is for this
// server to answer, if only to say that it is unknown.
func (r *relay) owner(ctx context.Context, id []byte) (*member, error) {
	if len(id) != idBytes || string(id[:idPrefixBytes]) == r.prefix || !isUUID(id) {
		return nil, nil
	}
	if m := (*r.others.Load())[string(id[:idPrefixBytes])]; m != nil {
		return m, nil
	}
	if err := r.catalog.Refresh(ctx); err != nil { // it may have just joined
		return nil, err
	}
	return r.readMembers()[string(id[:idPrefixBytes])], nil
}

func isUUID(id []byte) bool {
	_, err := uuid.ParseBytes(id)
	return err == nil
}

// at returns the other member at an address, if there is one. r may be nil.
func (r *relay) at(address string) (found *member) {
	if r == nil {
		return nil
	}
	others := r.readMembers()
	for _, m := range r.catalog.Members() {
		if m.Address == address { // of two runs, the earlier is dead
			found = others[idPrefix(m.Run)]
		}
	}
	return found
}

// send calls a member for as long as it is one. For up to patience, it tries
// again while the call has certainly not run.
func (r *relay) send(ctx context.Context, to *member, patience time.Duration, method string, request ...[]byte) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(to.live, func() { cancel(errLeft) })()
	giveUp := time.Now().Add(patience)
	for pause := minReachPause; ; pause = min(2*pause, maxReachPause) {
		reply, err := r.peers.Call(ctx, to.Peer, method, request...)
		if !errors.Is(err, peer.ErrNotSent) || time.Now().After(giveUp) {
			return reply, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// divert is [wire.Options.Relay].
func (r *relay) divert(ctx context.Context, method string, call *wire.Call) (wire.Outcome, error) {
	kind, ok := relayed[method]
	if !ok {
		return "", nil
	}
	id := codec.UpdateWriter(call.Protocol, call.Args)
	to, err := r.owner(ctx, id)
	if err != nil {
		return refuse(method, call, err)
	} else if to == nil {
		return "", nil
	}
	if err := r.spoiled(id); err != nil {
		return refuse(method, call, err)
	}
	var reply []byte
	if head := appendRelayHead(nil, method, call); len(head)+len(call.Args) > peer.MaxMessageBytes {
		err = fmt.Errorf("%w: the call is over the limit of %d bytes between servers", peer.ErrNotSent, peer.MaxMessageBytes)
	} else if reply, err = r.send(ctx, to, r.reach, relayMethod, head, call.Args); err == nil {
		return readRelayReply(reply, call)
	}

	left, unsent := to.live.Err() != nil, errors.Is(err, peer.ErrNotSent)
	switch {
	case left && (unsent || kind == scannerKind):
		err = &unknownSession{kind}
	case method == "update":
		r.spoil(ctx, to, string(id), fmt.Errorf("an update may not have reached the writer: %w", err))
	case unsent:
		err = fmt.Errorf("the %s's server cannot be reached: %w", kind.name, err)
	case method == "nextK" || method == "nextEntry":
		// The scanner may have moved, and another read would skip entries.
		err = &proxy.UnknownScanner{Msg: text(fmt.Sprintf("unknown scanner: %v (%v)", errLostReply, err))}
		r.spoil(ctx, to, string(id), err)
	case method == "updateRowsConditionally":
		return unknownStatuses(call)
	case kind == writerKind:
		err = fmt.Errorf("%w: %w", tserver.ErrUnknownOutcome, err)
	}
	return refuse(method, call, err)
}

// refuse ends a call as its own handler would end it with err.
func refuse(method string, call *wire.Call, err error) (wire.Outcome, error) {
	_, unknown := errors.AsType[*unknownSession](err)
	_, raised := errors.AsType[*proxy.UnknownScanner](err)
	switch {
	case raised:
	case method == "update":
		err = undelivered(err)
	case method == "flush" || method == "closeWriter":
		err = flushError("", err)
	case method == "nextK" || method == "nextEntry":
		err = readError(err)
	case method == "closeConditionalWriter" && unknown:
		return answer(call, new(proxy.AccumuloProxyCloseConditionalWriterResult))
	default:
		err = proxyError(err)
	}
	return call.Raise(method, err)
}

func answer(call *wire.Call, result thrift.TStruct) (_ wire.Outcome, err error) {
	if call.Reply, err = codec.Append(call.Reply, call.Protocol, result); err != nil {
		return wire.OutcomeError, err
	}
	return wire.OutcomeOK, nil
}

// unknownStatuses answers a conditional write that may or may not have been applied.
func unknownStatuses(call *wire.Call) (wire.Outcome, error) {
	rows, err := codec.ConditionalRows(call.Protocol, call.Args)
	if err != nil {
		return wire.OutcomeMalformed, err
	}
	statuses := map[string]proxy.ConditionalStatus{}
	for _, row := range rows {
		statuses[string(row)] = proxy.ConditionalStatus_UNKNOWN
	}
	return answer(call, &proxy.AccumuloProxyUpdateRowsConditionallyResult{Success: statuses})
}

// updateLost is [wire.Options.UpdateLost].
func (r *relay) updateLost(id string, cause error) {
	if to, _ := r.owner(r.life, []byte(id)); to != nil { // the connection is told in any case
		r.spoil(r.life, to, id, cause)
	} else {
		r.guests.spoil(r.life, id, cause)
	}
}

// spoil has a session's server close it, if a scanner, or fail it, if a writer.
// It waits a little for that. Until it is done, calls through this server get the cause.
func (r *relay) spoil(ctx context.Context, to *member, id string, cause error) {
	done := make(chan struct{})
	r.mu.Lock()
	if r.mu.spoiling == nil || r.mu.spoiling[id] != nil || len(r.mu.spoiling) >= maxSpoiling {
		r.mu.Unlock()
		return
	}
	r.mu.spoiling[id] = cause
	r.background.Go(func() {
		defer close(done)
		// Unused for this long, the session has expired. Spoiling it twice does no harm.
		ctx, cancel := context.WithTimeout(r.life, r.idle)
		defer cancel()
		for ctx.Err() == nil && to.live.Err() == nil {
			if _, err := r.send(ctx, to, 0, spoilMethod, appendSpoil(nil, id, cause)); err == nil {
				break
			}
			select {
			case <-time.After(maxReachPause):
			case <-ctx.Done():
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.mu.spoiling, id)
	})
	r.mu.Unlock()
	select {
	case <-done:
	case <-time.After(spoilGrace):
	case <-ctx.Done():
	}
}

func (r *relay) spoiled(id []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.spoiling[string(id)]
}

func (r *relay) activeScans(ctx context.Context, of *member) ([]*proxy.ActiveScan, error) {
	ctx, cancel := context.WithTimeout(ctx, activeScansTimeout)
	defer cancel()
	reply, err := r.send(ctx, of, 0, scansMethod)
	if err != nil {
		return nil, err
	}
	var result proxy.AccumuloProxyGetActiveScansResult
	err = codec.Read(codec.Compact, reply, &result)
	return append([]*proxy.ActiveScan{}, result.Success...), err
}
