package cluster

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/catalog"
	"tabletd/internal/peer"
	"tabletd/internal/replica"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
)

// farewellTime bounds each of the steps of a shutdown that concern other servers.
const farewellTime = 2 * time.Second

// Options is what a [Host] is made from.
type Options struct {
	Catalog *catalog.Catalog
	// Local has joined the cluster, and is not yet started.
	Local *tserver.Server
	// Replicas are those in its data directory.
	Replicas *replica.Store
	// TLS is for dialling other servers, or nil.
	TLS    *tls.Config
	Logger *slog.Logger
	Traces trace.TracerProvider
	// RunsLost counts this process's earlier runs whose leases ended.
	RunsLost uint64
}

// Host is one run of a cluster's server. It is safe for concurrent use.
type Host struct {
	*tserver.Server
	catalog *catalog.Catalog
	run     catalog.RunID
	peers   *peer.Network
	logger  *slog.Logger

	standbys *standby.Keeper
	presence presence
	parts    parts
	stays    stays
	counts   counts

	life       context.Context
	endLife    context.CancelCauseFunc
	background sync.WaitGroup
}

// counts is what has happened in this run.
type counts struct {
	runsLost uint64
	// These count calls to other servers.
	forwarded, forwardsFailed, unknownOutcomes atomic.Uint64
	// These count tablets that this server gave up, or refused to.
	moves, movesRefused atomic.Uint64
	// failovers counts the tablets of dead servers that this one has assigned.
	failovers  atomic.Uint64
	promotions atomic.Uint64
}

// New returns a host that answers other servers, once its Peers are given connections.
func New(o Options) *Host {
	h := &Host{Server: o.Local, catalog: o.Catalog, run: o.Catalog.Run(), logger: o.Logger}
	h.counts.runsLost = o.RunsLost
	h.life, h.endLife = context.WithCancelCause(context.Background())
	h.peers = peer.New(peer.Options{Secret: o.Catalog.Meta().Instance.PeerSecret, Self: string(h.run), TLS: o.TLS, Logger: o.Logger, Traces: o.Traces})
	h.standbys = h.newKeeper(o.Replicas)
	for _, register := range methods {
		register(h)
	}
	h.AskMembersWith(h.holding)
	h.ShareBackupsWith(func(m *catalog.Member) tserver.Sharer { return sharer{h, m} })
	return h
}

// Peers returns the network that carries calls between servers.
func (h *Host) Peers() *peer.Network { return h.peers }

// Start begins the server's own work.
func (h *Host) Start(ctx context.Context) error {
	h.background.Go(h.standbys.Run) // other servers' standbys need not wait for this one's recovery
	if err := h.Server.Start(ctx); err != nil {
		return err
	}
	for _, work := range []func(context.Context){h.followMembers, h.assign, h.balance, h.placeStandbys, h.expireParts} {
		h.background.Go(func() { work(h.life) })
	}
	return nil
}

// Shutdown closes the tablets, as [tserver.Server.Shutdown] does, for other servers
// to take. The caller then leaves the cluster.
func (h *Host) Shutdown(ctx context.Context) (err error) {
	step := func(do func(context.Context)) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTime)
		defer cancel()
		do(ctx)
	}
	select {
	case <-h.catalog.Evicted():
		err = h.Abandon(ctx)
	default:
		// Should this fail, what it is given meanwhile is assigned again once it has left.
		step(func(ctx context.Context) { _ = h.setDraining(ctx, h.run, true) })
		err = h.Server.Shutdown(ctx)
	}
	step(h.peers.Shutdown)
	h.endLife(tserver.ErrStopping)
	h.background.Wait()
	return err
}

// each runs do for all the items at once, and returns their errors in order.
func each[T any](items []T, do func(T) error) []error {
	errs := make([]error, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		if i < len(items)-1 {
			running.Go(func() { errs[i] = do(item) })
		} else {
			errs[i] = do(item)
		}
	}
	running.Wait()
	return errs
}
