package tserver

import (
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"tabletd/minc"
)

// counter names one series of a table: a metric, and the value of its second label.
type counter struct {
	metric *tableCounter
	label  string
}

// tableCounter is a counter with a series for each table, or for each table and
// each value of one more label. Every series is reported from the start, at 0,
// or increase() would miss the first event.
type tableCounter struct {
	desc   *prometheus.Desc
	values []string
}

var tableCounters []*tableCounter

func newCounter[V ~string](name, help, label string, values ...V) *tableCounter {
	c := &tableCounter{desc: describe(name, help, "table", label)}
	for _, v := range values {
		c.values = append(c.values, string(v))
	}
	tableCounters = append(tableCounters, c)
	return c
}

func newPlainCounter(name, help string) *tableCounter {
	c := &tableCounter{desc: describe(name, help, "table")}
	tableCounters = append(tableCounters, c)
	return c
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("tabletd_"+name, help, labels, nil)
}

var (
	reasons = []minc.Reason{
		minc.ReasonIterator, minc.ReasonContext, minc.ReasonChooser, minc.ReasonIO,
		minc.ReasonCatalog, minc.ReasonPanic, minc.ReasonStalled,
	}
	states = []string{StateLoading, StateOpen, StateClosing, StateUnloaded, StateOffline, StateError, StateWaiting}

	mincFailed   = newCounter("minc_failed_total", "Minor compaction attempts that failed.", "reason", reasons...)
	majcFailed   = newCounter("majc_failed_total", "Major compaction attempts that failed.", "reason", reasons...)
	closeRefused = newCounter("close_refused_total", "Closes of tablets that were refused.", "operation",
		opUnload, opOffline, opSplit, opMerge, opDeleteRows, opShutdown, opMove)
	mincsDone     = newPlainCounter("minc_completed_total", "Minor compactions committed.")
	majcsDone     = newPlainCounter("majc_completed_total", "Major compactions committed.")
	spillsDone    = newPlainCounter("spill_completed_total", "Spills committed.")
	spillFailed   = newPlainCounter("spill_failed_total", "Spills that failed.")
	splitFailed   = newPlainCounter("split_failed_total", "Splits by size that failed while mincs worked.")
	loadFailed    = newPlainCounter("load_failed_total", "Tablets that went to state error.")
	writesHeld    = newPlainCounter("writes_held_total", "Writes that waited for memory, log space, the spill quota or a major compaction.")
	writesSlowed  = newPlainCounter("writes_slowed_total", "Writes paced because major compactions were behind.")
	writesRefused = newPlainCounter("writes_refused_total", "Writes refused after tserver.hold.time.max.")

	tabletsDesc = describe("tablets", "Tablets, by state.", "table", "state")
)

// tableGauge is a gauge with one series for each table.
type tableGauge struct {
	desc *prometheus.Desc
	read func(*table, *census) float64
}

func newGauge[N int | int32 | int64 | uint64 | float64](name, help string, read func(*table, *census) N) tableGauge {
	return tableGauge{describe(name, help, "table"), func(t *table, c *census) float64 { return float64(read(t, c)) }}
}

var tableGauges = []tableGauge{
	newGauge("minc_failing_tablets", "Tablets whose latest minor compaction failed.",
		func(_ *table, c *census) int { return c.failing }),
	newGauge("minc_failing_seconds", "The longest that one of the table's tablets has been failing its minor compactions.",
		func(_ *table, c *census) float64 { return secondsSince(c.failingSince) }),
	newGauge("majc_failing_tablets", "Tablets whose latest major compaction failed.",
		func(_ *table, c *census) int { return c.failingMajc }),
	newGauge("table_settings_invalid", "1 if a dry run of the table's settings fails.",
		func(t *table, _ *census) int {
			if t.invalid() != nil {
				return 1
			}
			return 0
		}),
	newGauge("tablet_unloaded_seconds", "The longest that one of the table's tablets has been unloaded, in this run.",
		func(_ *table, c *census) float64 { return secondsSince(c.unloadedSince) }),
	newGauge("oldest_unflushed_write_seconds", "The age of the oldest write in a memtable or a spill.",
		func(_ *table, c *census) float64 { return secondsSince(c.oldestWrite) }),
	newGauge("table_memtable_bytes", "Memory in the table's memtables.",
		func(t *table, _ *census) int64 { return t.memoryBytes.Load() }),
	newGauge("table_file_bytes", "An estimate of the table's bytes in files, without spills.",
		func(_ *table, c *census) int64 { return c.fileBytes }),
	newGauge("writes_waiting", "Writes that are held now.",
		func(t *table, _ *census) int32 { return t.held.Load() }),
	newGauge("spilled_bytes", "Bytes in spills, which await a minor compaction.",
		func(t *table, _ *census) int64 { return t.spilledBytes.Load() }),
	newGauge("spill_quota_bytes", "The spilled bytes past which the table's writes are held.",
		func(t *table, _ *census) float64 {
			settings, err := t.settings()
			if err != nil {
				return math.NaN() // it was deleted during the scrape
			}
			return float64(settings.SpillQuotaBytes)
		}),
	newGauge("wal_pinned_segments", "Segments of this run's log that the table's memtables keep from being recycled.",
		func(t *table, c *census) uint64 {
			if c.oldestSegment == 0 {
				return 0
			}
			return max(t.server.log.Stats().Current, c.oldestSegment) - c.oldestSegment + 1
		}),
	newGauge("wal_old_pinning_tablets", "Tablets that keep the log of an earlier run.",
		func(_ *table, c *census) int { return c.onOldLogs }),
}

func secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return time.Since(t).Seconds()
}

// compactionTimes has no label for the table: its buckets would be most of a scrape.
type compactionTimes struct{ waited, took prometheus.Histogram }

func newCompactionTimes(kind, plural string) compactionTimes {
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{
			Namespace: "tabletd", Subsystem: kind, Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 3, 15),
		})
	}
	return compactionTimes{
		waited: histogram("wait_seconds", "How long "+plural+" waited for a worker."),
		took:   histogram("duration_seconds", "How long "+plural+" ran, whether they worked or failed."),
	}
}

func (c compactionTimes) observe(o minc.Outcome) {
	c.waited.Observe(o.Waited.Seconds())
	c.took.Observe(o.Took.Seconds())
}

// Collectors returns the server's metrics.
func (s *Server) Collectors() []prometheus.Collector {
	gauge := func(name, help string, read func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "tabletd", Name: name, Help: help},
			func() float64 { return float64(read()) })
	}
	total := func(name, help string, read func() uint64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: "tabletd", Name: name, Help: help},
			func() float64 { return float64(read()) })
	}
	return []prometheus.Collector{
		&tableCollector{Server: s}, newSpaceCollector(s), s.modules,
		s.mincTimes.waited, s.mincTimes.took, s.majcTimes.waited, s.majcTimes.took,
		gauge("minc_queued", "Minor compactions and spills that wait for a worker.", func() int64 { n, _ := s.mincs.Load(); return int64(n) }),
		gauge("minc_running", "Minor compactions and spills that run.", func() int64 { _, n := s.mincs.Load(); return int64(n) }),
		gauge("majc_queued", "Tablets that wait for a major compaction worker.", func() int64 { n, _ := s.majcs.Load(); return int64(n) }),
		gauge("majc_running", "Major compactions that run.", func() int64 { _, n := s.majcs.Load(); return int64(n) }),
		gauge("minc_reserved_bytes", "Memory that running minor compactions are about to free.", s.budget.reserved.Load),
		gauge("memtable_bytes", "Memory in memtables.", s.budget.used.Load),
		gauge("memtable_budget_bytes", "The budget for all memtables.", func() int64 { return s.limits().MemoryBytes }),
		gauge("wal_bytes", "Bytes in live log segments, those of earlier runs included.", s.logBytes),
		gauge("wal_old_bytes", "Bytes in the logs of earlier runs that tablets still need.", s.cleaner.oldLogBytes.Load),
		gauge("wal_limit_bytes", "The bytes of this run's log at which writes are held.", func() int64 { _, holdAt := logLimits(s.limits()); return holdAt }),
		gauge("wal_anchors", "Holds on the log by tablet copies, and by backups that have yet to copy it.", func() int64 { return s.backups.logHolders() + int64(s.CopyTotals().Anchors) }),
		gauge("wal_tablet_anchors", "Holds on the log by memtables and by writes in flight.", func() int64 { return int64(s.log.Stats().Anchors) }),
		total("wal_syncs_total", "Syncs of the log.", func() uint64 { return s.log.Stats().Syncs }),
		total("wal_errors_total", "I/O errors in the log.", func() uint64 { return s.log.Stats().Failures }),
		total("catalog_errors_total", "Catalog writes that failed.", s.catalog.Failures),
	}
}

// tableCollector reads names at each scrape, so a deleted or renamed table's series go away.
type tableCollector struct {
	*Server
	// scraping guards unloads, and comes before any of the server's locks.
	scraping sync.Mutex
	unloads  sightings
}

func (*tableCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, c := range tableCounters {
		descs <- c.desc
	}
	for _, g := range tableGauges {
		descs <- g.desc
	}
	descs <- tabletsDesc
}

func (s *tableCollector) Collect(metrics chan<- prometheus.Metric) {
	s.scraping.Lock()
	defer s.scraping.Unlock()
	s.unloads.begin()
	meta := s.catalog.Meta()
	for id, record := range meta.Tables {
		if t, err := s.table(id); err == nil {
			t.collect(meta.FullName(record), t.census(record, &s.unloads), metrics)
		}
	}
}

func (t *table) collect(name string, census census, metrics chan<- prometheus.Metric) {
	counts := t.counts()
	for _, c := range tableCounters {
		if c.values == nil {
			metrics <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(counts[counter{metric: c}]), name)
		}
		for _, value := range c.values {
			metrics <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(counts[counter{c, value}]), name, value)
		}
	}
	for _, state := range states {
		metrics <- prometheus.MustNewConstMetric(tabletsDesc, prometheus.GaugeValue, float64(census.inState[state]), name, state)
	}
	for _, g := range tableGauges {
		metrics <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.read(t, &census), name)
	}
}
