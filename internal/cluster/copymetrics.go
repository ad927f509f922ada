package cluster

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/replica"
)

var (
	standbyLagDesc = prometheus.NewDesc("tabletd_standby_lag_seconds",
		"The longest that a standby of one of this server's tablets has lacked an acknowledged write.", []string{"table"}, nil)
	standbysMissingDesc = prometheus.NewDesc("tabletd_standbys_missing",
		"Standbys that this server's tablets are to have, less those that follow them.", []string{"table"}, nil)
	replicasDesc = prometheus.NewDesc("tabletd_replicas", "Copies of other servers' tablets on this one's disk, by state.", []string{"state"}, nil)
)

// copyFigure is a metric without labels.
type copyFigure struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(*Copies) float64
}

func newCopyFigure[N int | int64 | uint64](kind prometheus.ValueType, name, help string, read func(*Copies) N) copyFigure {
	return copyFigure{prometheus.NewDesc("tabletd_"+name, help, nil, nil), kind, func(c *Copies) float64 { return float64(read(c)) }}
}

var copyFigures = []copyFigure{
	newCopyFigure(prometheus.GaugeValue, "copy_sessions", "Copies that this server is the source of, those of standbys that follow included.",
		func(c *Copies) int { return c.SentTotals.Sessions }),
	newCopyFigure(prometheus.GaugeValue, "copy_anchored_bytes", "Bytes of log that only copies keep.",
		func(c *Copies) int64 { return c.SentTotals.AnchoredBytes }),
	newCopyFigure(prometheus.CounterValue, "copy_sent_bytes_total", "Bytes of files sent to the targets of copies.",
		func(c *Copies) uint64 { return c.SentTotals.SentBytes }),
	newCopyFigure(prometheus.CounterValue, "copy_sessions_expired_total", "Sessions that ended because their targets went quiet.",
		func(c *Copies) uint64 { return c.SentTotals.Expired }),
	newCopyFigure(prometheus.CounterValue, "copy_sessions_overrun_total", "Sessions that fell further behind than tserver.copy.log.max.",
		func(c *Copies) uint64 { return c.SentTotals.Overrun }),
	newCopyFigure(prometheus.CounterValue, "copies_finished_total", "Copies to this server that made a replica ready.",
		func(c *Copies) uint64 { return c.KeptTotals.Finished }),
	newCopyFigure(prometheus.CounterValue, "copies_failed_total", "Attempts to copy a tablet to this server, or to keep up with one, that failed.",
		func(c *Copies) uint64 { return c.KeptTotals.Failed }),
	newCopyFigure(prometheus.CounterValue, "copy_fetched_bytes_total", "Bytes of files fetched from the sources of copies.",
		func(c *Copies) uint64 { return c.KeptTotals.FetchedBytes }),
	newCopyFigure(prometheus.CounterValue, "copy_kept_bytes_total", "Bytes of files that were here already, and were verified instead of fetched.",
		func(c *Copies) uint64 { return c.KeptTotals.KeptBytes }),
	newCopyFigure(prometheus.CounterValue, "copy_log_bytes_total", "Bytes of log records received from the sources of copies.",
		func(c *Copies) uint64 { return c.KeptTotals.LogBytes }),
	newCopyFigure(prometheus.CounterValue, "copy_corrupted_total", "Pieces and batches of log records that did not match their checksums.",
		func(c *Copies) uint64 { return c.KeptTotals.Corrupted }),
	newCopyFigure(prometheus.CounterValue, "copy_tombstones_total", "Replicas that were tombstoned.",
		func(c *Copies) uint64 { return c.KeptTotals.Tombstones }),
	newCopyFigure(prometheus.CounterValue, "copy_tombstones_unwritten_total", "Tombstones that could not be written, and hold in memory.",
		func(c *Copies) uint64 { return c.KeptTotals.UnwrittenTombstones }),
	newCopyFigure(prometheus.CounterValue, "copy_broken_replicas_total", "Standbys that were found incomplete at the start.",
		func(c *Copies) uint64 { return c.KeptTotals.Broken }),
	newCopyFigure(prometheus.GaugeValue, "copy_file_bytes", "Bytes in the files that came to this server by copy, as of its last clean-up.",
		func(c *Copies) int64 { return c.KeptTotals.PoolBytes }),
	newCopyFigure(prometheus.CounterValue, "promotions_total", "Tablets that this server took over as their standby.",
		func(c *Copies) uint64 { return c.Promotions }),
}

func (h *Host) collectCopies(metrics chan<- prometheus.Metric) {
	c := h.LocalCopies("")
	for _, f := range copyFigures {
		metrics <- prometheus.MustNewConstMetric(f.desc, f.kind, f.read(&c))
	}
	inState := map[replica.State]int{}
	for _, r := range c.Kept {
		inState[r.State]++
	}
	for _, state := range []replica.State{replica.Copying, replica.Ready, replica.Tombstoned, replica.Broken} {
		metrics <- prometheus.MustNewConstMetric(replicasDesc, prometheus.GaugeValue, float64(inState[state]), string(state))
	}

	lag, following := map[catalog.TableID]time.Duration{}, map[catalog.TabletID]int{}
	for _, s := range c.Sent {
		if record := h.catalog.Tablet(s.Tablet); record != nil && record.Standby(s.Target) != nil {
			// A session outlasts its target until it expires.
			if lag[s.Table] = max(lag[s.Table], s.Lag); s.Following && h.isUp(s.Target) {
				following[s.Tablet]++
			}
		}
	}
	meta := h.catalog.Meta()
	for id, table := range meta.Tables {
		name := meta.FullName(table)
		metrics <- prometheus.MustNewConstMetric(standbyLagDesc, prometheus.GaugeValue, lag[id].Seconds(), name)
		metrics <- prometheus.MustNewConstMetric(standbysMissingDesc, prometheus.GaugeValue, float64(h.missingStandbys(meta, id, following)), name)
	}
}

// missingStandbys counts those of the table's tablets that this server is the source of.
func (h *Host) missingStandbys(meta *catalog.Meta, id catalog.TableID, following map[catalog.TabletID]int) (missing int) {
	if settings, err := h.Settings(id); err != nil || settings.Standbys == 0 {
		return 0
	}
	for _, record := range h.catalog.Tablets(id, cell.Extent{}) {
		if source := h.catalog.SourceOf(record); source != nil && source.Run == h.run {
			missing += max(h.WantedStandbys(meta, record)-following[record.ID], 0)
		}
	}
	return missing
}
