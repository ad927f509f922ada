package main

import "tabletd/bench/internal/peer"

// workloads is in the order of the report. Each function runs its trials, then
// fills in its table and its goals.
var workloads = []struct {
	name string
	run  func(*sheet)
}{
	{"ingest", ingest},
	{"scan", scan},
	{"lookup", lookup},
	{"ingest_prefixed", ingestPrefixed},
	{"ingest_sustained", ingestSustained},
	{"scaling", scaling},
	{"backlog", backlog},
	{"import", importing},
	{"labels", labels},
	{"wasm", wasm},
	{"replay", replay},
	{"metrics", metricsCost},
	{"commit", commitCalls},
	{"next_entry", nextEntry},
	{"splits", splits},
	{"split_pause", splitPause},
	{"many_tablets", manyTablets},
	{"empty", empty},
	{"repair", repair},
	{"isolation", isolation},
	{"idle_broken", idleBroken},
	{"failover", failover},
	{"forwarding", forwarding},
	{"cluster_commit", clusterCommit},
	{"catalog", catalogTraffic},
	{"etcd", etcdRates},
	{"copy", copySpeed},
	{"copy_retry", copyRetry},
	{"handover", handOver},
	{"standby_lag", standbyLag},
}

// Phases that several kinds of trial have.
const (
	phaseIngest = "ingest"
	phaseScan   = "scan"
	phaseStart  = "start"
	phaseIdle   = "idle"
)

const (
	ingestCells = 3_000_000
	// connections is how many writers or readers there are, where that is not varied.
	connections = 4
	// aboutTen is what ten times the work may cost.
	aboutTen = 12
)

// memoryGoalMiB is the most resident memory that a server with this budget should have.
func memoryGoalMiB(budgetBytes int) float64 {
	return (1.5*float64(budgetBytes)+peer.CacheBytes)/peer.MiB + 100
}
