package tserver

import (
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
	states = []string{StateLoading, StateOpen, StateClosing, StateUnloaded, StateOffline, StateError}

	mincFailed   = newCounter("minc_failed_total", "Minor compaction attempts that failed.", "reason", reasons...)
	majcFailed   = newCounter("majc_failed_total", "Major compaction attempts that failed.", "reason", reasons...)
	closeRefused = newCounter("close_refused_total", "Closes of tablets that were refused.", "operation",
		opUnload, opOffline, opSplit, opMerge, opDeleteRows, opShutdown)
	mincsDone     = newPlainCounter("minc_completed_total", "Minor compactions committed.")
	majcsDone     = newPlainCounter("majc_completed_total", "Major compactions committed.")
	spillsDone    = newPlainCounter("spill_completed_total", "Spills committed.")
	spillFailed   = newPlainCounter("spill_failed_total", "Spills that failed.")
	splitFailed   = newPlainCounter("split_failed_total", "Splits by size that failed while mincs worked.")
	loadFailed    = newPlainCounter("load_failed_total", "Tablets that went to state error.")
	writesHeld    = newPlainCounter("writes_held_total", "Writes that waited for memory, log space or the spill quota.")
	writesSlowed  = newPlainCounter("writes_slowed_total", "Writes paced because major compactions were behind.")
	writesRefused = newPlainCounter("writes_refused_total", "Writes refused after tserver.hold.time.max.")

	failingDesc = describe("minc_failing_tablets", "Tablets whose latest minor compaction failed.", "table")
	invalidDesc = describe("table_settings_invalid", "1 if a dry run of the table's settings fails.", "table")
	spilledDesc = describe("spilled_bytes", "Bytes in spills, which await a minor compaction.", "table")
	tabletsDesc = describe("tablets", "Tablets, by state.", "table", "state")
)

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
		tableCollector{s},
		gauge("minc_reserved_bytes", "Memory that running minor compactions are about to free.", s.budget.reserved.Load),
		gauge("memtable_bytes", "Memory in memtables.", s.budget.used.Load),
		gauge("memtable_budget_bytes", "The budget for all memtables.", func() int64 { return s.limits().MemoryBytes }),
		gauge("wal_bytes", "Bytes in live log segments, those of earlier runs included.", s.logBytes),
		gauge("wal_anchors", "Holds on the log by backups that have yet to copy it.", s.backups.logHolders),
		gauge("wal_tablet_anchors", "Holds on the log by memtables and by writes in flight.", func() int64 { return int64(s.log.Stats().Anchors) }),
		gauge("majc_queued", "Tablets that wait for a major compaction worker.", func() int64 { return int64(s.majcs.Queued()) }),
		total("wal_syncs_total", "Syncs of the log.", func() uint64 { return s.log.Stats().Syncs }),
		total("wal_errors_total", "I/O errors in the log.", func() uint64 { return s.log.Stats().Failures }),
		total("catalog_errors_total", "Catalog writes that failed.", s.catalog.Failures),
	}
}

// tableCollector reads names at each scrape, so a deleted or renamed table's series go away.
type tableCollector struct{ *Server }

func (tableCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, c := range tableCounters {
		descs <- c.desc
	}
	for _, desc := range []*prometheus.Desc{failingDesc, invalidDesc, spilledDesc, tabletsDesc} {
		descs <- desc
	}
}

func (s tableCollector) Collect(metrics chan<- prometheus.Metric) {
	meta := s.catalog.Meta()
	for id, record := range meta.Tables {
		if t, err := s.table(id); err == nil {
			t.collect(meta.FullName(record), metrics)
		}
	}
}

func (t *table) collect(name string, metrics chan<- prometheus.Metric) {
	counts := t.counts()
	for _, c := range tableCounters {
		if c.values == nil {
			metrics <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(counts[counter{metric: c}]), name)
		}
		for _, value := range c.values {
			metrics <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(counts[counter{c, value}]), name, value)
		}
	}
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{name}, labels...)...)
	}
	var failing, invalid int64
	inState := map[string]int64{}
	for _, tablet := range t.server.Tablets(t.id) {
		if inState[tablet.State]++; tablet.Failure != nil && tablet.State != StateError {
			failing++
		}
	}
	for _, state := range states {
		gauge(tabletsDesc, inState[state], state)
	}
	t.mu.Lock()
	if t.mu.invalid != nil { // a scrape runs no users' code, so it takes the last dry run
		invalid = 1
	}
	t.mu.Unlock()
	gauge(failingDesc, failing)
	gauge(invalidDesc, invalid)
	gauge(spilledDesc, t.spilledBytes.Load())
}
