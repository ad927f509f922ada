package cluster

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// probeTimeout is how long a scrape waits for etcd.
const probeTimeout = 2 * time.Second

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("tabletd_cluster_"+name, help, nil, nil)
}

var (
	etcdUpDesc   = describe("etcd_up", "1 if etcd confirmed during this scrape that the server is a member.")
	membersDesc  = describe("members", "Servers that hold a lease, as far as this one knows.")
	managerDesc  = describe("manager", "1 if this server is the manager, and reaches etcd.")
	drainingDesc = describe("draining", "1 if this server's tablets are to leave it.")
)

// Collectors returns the server's metrics, and those of its part in the cluster.
func (h *Host) Collectors() []prometheus.Collector {
	total := func(name, help string, read func() uint64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: "tabletd", Subsystem: "cluster", Name: name, Help: help},
			func() float64 { return float64(read()) })
	}
	c := &h.counts
	return append(h.Server.Collectors(), prometheus.CollectorFunc(h.collectMembership), prometheus.CollectorFunc(h.collectCopies),
		total("moves_total", "Tablets that this server handed to another.", c.moves.Load),
		total("moves_refused_total", "Tablets that this server was to hand to another, and kept.", c.movesRefused.Load),
		total("failovers_total", "Tablets with an ended run's log that this server, as the manager, assigned.", c.failovers.Load),
		total("forwarded_calls_total", "Calls about tablets that this server made to others.", c.forwarded.Load),
		total("forward_failures_total", "Forwarded calls that were not delivered, or got no answer.", c.forwardsFailed.Load),
		total("forward_unknown_outcomes_total", "Forwarded writes that got no answer, and so may or may not have been applied.", c.unknownOutcomes.Load),
		total("ownership_check_failures_total", "Times that etcd did not confirm that this server is a member.", h.catalog.FailedChecks),
		total("leases_lost_total", "Runs of this process that ended because their leases did.", func() uint64 { return c.runsLost }),
	)
}

// collectMembership asks etcd, since an idle server would not find out that it is cut off.
func (h *Host) collectMembership(metrics chan<- prometheus.Metric) {
	flag := func(desc *prometheus.Desc, set bool) {
		value := 0.0
		if set {
			value = 1
		}
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
	}
	ctx, cancel := context.WithTimeout(h.life, probeTimeout)
	defer cancel()
	confirmed := h.catalog.Refresh(ctx) == nil
	flag(etcdUpDesc, confirmed)
	flag(managerDesc, confirmed && h.catalog.Manages())
	flag(drainingDesc, draining(h.catalog.Meta(), h.run))
	metrics <- prometheus.MustNewConstMetric(membersDesc, prometheus.GaugeValue, float64(len(h.catalog.Members())))
}
