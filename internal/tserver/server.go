package tserver

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/majc"
	"tabletd/internal/signal"
	"tabletd/internal/wal"
	"tabletd/internal/wasm"
	"tabletd/iterator"
	"tabletd/minc"
	"tabletd/tablet"
	"tabletd/volume"
)

// Options is what a server is made from.
type Options struct {
	Dir      *datadir.Dir
	Volumes  *datadir.Volumes
	Site     map[string]string
	Registry *iterator.Registry
	Logger   *slog.Logger
	// Traces, if not nil, gets the spans of closes and compactions.
	Traces trace.TracerProvider
	// Member has this server's addresses and version, if the catalog is a cluster's.
	Member catalog.Member
}

// Server is one run of a tablet server. It is safe for concurrent use.
type Server struct {
	fs       volume.FS
	catalog  *catalog.Catalog
	volumes  *datadir.Volumes
	site     map[string]string
	registry *iterator.Registry
	modules  *wasm.Host
	logger   *slog.Logger
	traces   trace.TracerProvider
	started  time.Time

	run     catalog.RunID
	log     *wal.Log
	files   *files
	cleaner *cleaner
	mincs   *minc.Pool
	majcs   *majc.Pool
	chooser volume.Chooser
	budget  budget

	mincTimes, majcTimes compactionTimes
	backups              backups
	copies               copies
	// askMembers is set before a cluster's server starts.
	askMembers func(context.Context, Stored) (Stored, error)
	// recoveries wakes the one goroutine that replays other servers' logs.
	recoveries chan struct{}
	// splitSlots bounds the searches for a split point that run at once.
	splitSlots chan struct{}
	// readAheadSlots bounds the scanners that read ahead.
	readAheadSlots chan struct{}

	system atomic.Pointer[systemSettings]
	// registrations counts changes to the registry and to modules, which alter what settings mean.
	registrations  atomic.Uint64
	hostingChanged signal.Broadcast

	// life ends at shutdown, and with it everything in background.
	life       context.Context
	endLife    context.CancelCauseFunc
	background sync.WaitGroup

	mu struct {
		sync.RWMutex
		tables  map[catalog.TableID]*table
		hosted  map[catalog.TabletID]*hosted
		loading map[catalog.TabletID]bool
		// failed holds the tablets in state error.
		failed      map[catalog.TabletID]*minc.Failure
		compactions map[*compaction]struct{}
		stopping    bool
	}
}

// New begins a run and its log. No tablet is loaded until Start.
func New(ctx context.Context, o Options) (*Server, error) {
	s := &Server{
		fs: o.Dir.FS, catalog: o.Dir.Catalog, volumes: o.Volumes, site: config.Merge(config.Defaults(), o.Site),
		registry: o.Registry, logger: o.Logger, started: time.Now(), splitSlots: make(chan struct{}, maxSplitSearches),
		traces: o.Traces, mincTimes: newCompactionTimes("minc", "minor compactions and spills"), majcTimes: newCompactionTimes("majc", "major compactions"),
	}
	s.mu.tables, s.mu.hosted = map[catalog.TableID]*table{}, map[catalog.TabletID]*hosted{}
	s.mu.loading, s.mu.failed = map[catalog.TabletID]bool{}, map[catalog.TabletID]*minc.Failure{}
	s.mu.compactions = map[*compaction]struct{}{}
	s.copies.init()
	s.readAheadSlots = make(chan struct{}, maxReadingAhead)
	s.budget.pressed, s.recoveries = make(chan struct{}, 1), make(chan struct{}, 1)

	system, err := s.parseSystem(s.catalog.Meta())
	if err != nil {
		return nil, err
	}
	s.system.Store(system)
	limits := system.limits
	if s.run, err = s.beginRun(ctx, o.Member); err != nil {
		return nil, fmt.Errorf("record the server's start: %w", err)
	}
	_, holdAt := logLimits(&limits)
	s.log, err = o.Volumes.Log.Log(s.run).Create(ctx, wal.Options{
		SegmentBytes: limits.LogSegmentBytes,
		LimitBytes:   holdAt,
		Logger:       s.logger,
		OnRoll:       func() { s.budget.freed.Notify(); s.budget.press() },
	})
	if err != nil {
		return nil, fmt.Errorf("create the log: %w", err)
	}
	s.cleaner, s.modules = newCleaner(s), s.newModules()
	s.files = newFiles(o.Volumes, limits, s.cleaner.wake)
	s.mincs = minc.NewPool(limits.MincWorkers, mincLimits{s})
	s.majcs = majc.NewPool(limits.MajcWorkers, mincLimits{s}.StallTimeout)
	s.life, s.endLife = context.WithCancelCause(context.Background())
	return s, nil
}

// Start recovers and loads the tablets, and begins the server's own work. A
// tablet that cannot load is left in state error; only the end of ctx fails it.
func (s *Server) Start(ctx context.Context) error {
	s.goBackground(s.relievePressure)
	var records []*catalog.Tablet
	for id := range s.catalog.Meta().Tables {
		records = append(records, s.wanted(id)...)
	}
	_ = s.load(ctx, records, false) // each failure is logged, and kept as the tablet's state
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if s.catalog.Clustered() {
		s.goBackground(s.followAssignments)
		s.goBackground(s.reviewCopies)
		s.goBackground(s.setAside)
	}
	s.goBackground(s.followCatalog)
	s.goBackground(s.keepHouse)
	s.goBackground(s.cleaner.run)
	return nil
}

// goBackground runs work until the server stops. It reports false if it already has.
func (s *Server) goBackground(work func(context.Context)) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.life.Err() != nil {
		return false
	}
	s.background.Go(func() { work(s.life) })
	return true
}

// systemSettings is the configuration that comes from one system record.
type systemSettings struct {
	record     *catalog.System
	properties map[string]string
	limits     config.Server
}

func (s *Server) parseSystem(m *catalog.Meta) (*systemSettings, error) {
	properties := s.SystemProperties(m)
	limits, err := config.ParseServer(properties)
	return &systemSettings{record: m.System, properties: properties, limits: limits}, err
}

func (s *Server) systemFor(m *catalog.Meta) *systemSettings {
	known := s.system.Load()
	if known.record == m.System {
		return known
	}
	system, err := s.parseSystem(m)
	if err != nil {
		// Each value was checked when it was stored, so only a combination gets here.
		s.logger.Error("the system properties cannot be used; the server keeps its earlier limits", "error", err)
		system.limits = known.limits
	}
	s.system.Store(system)
	return system
}

func (s *Server) limits() *config.Server { return &s.systemFor(s.catalog.Meta()).limits }

// Limits returns the server's current limits.
func (s *Server) Limits() config.Server { return *s.limits() }

// SiteProperties returns the defaults and the site's properties. It is read-only.
func (s *Server) SiteProperties() map[string]string { return s.site }

// SystemProperties returns the site's properties, overridden by m's.
func (s *Server) SystemProperties(m *catalog.Meta) map[string]string {
	return config.Merge(s.site, m.System.Properties)
}

type mincLimits struct{ *Server }

func (s mincLimits) StallTimeout() time.Duration { return s.limits().StallTimeout }

// WritesHeld leaves time to spill, and to do so for several tablets in turn,
// before the held writes are refused.
func (s mincLimits) WritesHeld() (time.Duration, bool) {
	return max(s.limits().HoldTimeout/6, time.Second), s.budget.heldForSpace.Load() > 0
}

// tabletLog gives tablets the log under their own interface.
type tabletLog struct{ *wal.Log }

func (l tabletLog) Append(ctx context.Context, d cell.Durability, header, body []byte) (tablet.Entry, error) {
	entry, err := l.Log.Append(ctx, d, header, body)
	if err != nil {
		return nil, err
	}
	return entry, nil
}

func await[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
