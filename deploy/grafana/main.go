// Command grafana writes tabletd.json, the dashboard, into the current directory.
// It is a module of its own, so that Grafana's SDK stays out of the server's.
package main

import (
	"encoding/json"
	"log"
	"os"
	"slices"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

func main() {
	//nolint:staticcheck // Grafana 10 and 11 cannot read the newer schema.
	board := dashboard.NewDashboardBuilder("tabletd").Uid("tabletd").Tags([]string{"tabletd"}).
		Description("What is wrong with tabletd servers, and then what they are doing.").
		Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("instance", "Server", "tabletd_memtable_budget_bytes")).
		WithVariable(variable("table", "Table", "tabletd_minc_failing_tablets{SERVERS}"))
	for _, r := range rows {
		board.WithRow(dashboard.NewRowBuilder(r.title))
		for _, p := range r.panels {
			board.WithPanel(p)
		}
	}
	built, err := board.Build()
	if err != nil {
		log.Fatal(err)
	}
	for i, p := range built.Panels {
		if id := uint32(i + 1); p.RowPanel != nil {
			p.RowPanel.Id = id
		} else {
			p.Panel.Id = &id
		}
	}
	text, err := json.MarshalIndent(built, "", "  ")
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile("tabletd.json", append(text, '\n'), 0o644); err != nil {
		log.Fatal(err)
	}
}

const embedded = "Not a cluster"

// In a query, SERVERS and TABLES stand for the labels that the viewer has picked.
var rows = []struct {
	title  string
	panels []panel
}{
	{"What is wrong", []panel{
		trouble("Servers down", "Servers that served metrics in the last day, and cannot be scraped.",
			`count(last_over_time(tabletd_memtable_budget_bytes{SERVERS}[1d])) - (count(tabletd_memtable_budget_bytes{SERVERS}) or vector(0))`),
		trouble("Tablets failing to flush", "They serve, but cannot be unloaded or split. `tabletd tablets TABLE` gives the cause.",
			`sum(tabletd_minc_failing_tablets{TABLES})`),
		trouble("Tablets out of service", "Unloaded, in state error, or waiting for a server. Their rows cannot be read or written.",
			`sum(tabletd_tablets{TABLES, state=~"error|unloaded|waiting"})`),
		trouble("Tables with invalid settings", "`tabletd config check` gives the cause.",
			`sum(max by (table) (tabletd_table_settings_invalid{TABLES}))`),
		trouble("Writes held", "Writes that wait for memory, log space, the spill quota or a major compaction.",
			`sum(tabletd_writes_waiting{TABLES})`),
		trouble("Volumes down", "Volumes that are missing, hang or fail, once for each server that finds so.",
			`sum(1 - tabletd_volume_up{SERVERS})`),
		// An alert about a whole cluster has no instance.
		alerts(`ALERTS{instance=~"$instance|", alertname=~"Tabletd.*", alertstate="firing"}`),
		incidents("Failed minor compactions", units.OpsPerMinute, "Failed attempts. Retries back off to one in 10 s for each tablet.",
			query{`60 * sum by (table, reason) (rate(tabletd_minc_failed_total{TABLES}[$__rate_interval])) > 0`, "{{table}}: {{reason}}"}),
		incidents("Failing for", units.Seconds, "The longest that one of a table's tablets has been failing to flush.",
			query{`max by (table) (tabletd_minc_failing_seconds{TABLES}) > 0`, "{{table}}"}),
		incidents("Refused closes", units.OpsPerMinute, "A tablet that cannot flush cannot close.",
			query{`60 * sum by (table, operation) (rate(tabletd_close_refused_total{TABLES}[$__rate_interval])) > 0`, "{{table}}: {{operation}}"}),
		incidents("Spill quota used", units.PercentUnit, "Past table.spill.max, a table's writes are held and then refused.",
			query{`max by (table) (tabletd_spilled_bytes{TABLES} / tabletd_spill_quota_bytes{TABLES}) > 0`, "{{table}}"}),
		chart("Writes delayed", units.OpsPerSecond, "Slowed and briefly held writes are back-pressure. Refused ones reach the client as errors.",
			query{`sum(rate(tabletd_writes_slowed_total{TABLES}[$__rate_interval]))`, "slowed"},
			query{`sum(rate(tabletd_writes_held_total{TABLES}[$__rate_interval]))`, "held"},
			query{`sum(rate(tabletd_writes_refused_total{TABLES}[$__rate_interval]))`, "refused"}),
		chart("Other failures", units.OpsPerMinute, "The server's log has the causes.",
			query{`60 * sum(rate(tabletd_majc_failed_total{TABLES}[$__rate_interval]))`, "major compactions"},
			query{`60 * sum(rate(tabletd_spill_failed_total{TABLES}[$__rate_interval]))`, "spills"},
			query{`60 * sum(rate(tabletd_split_failed_total{TABLES}[$__rate_interval]))`, "splits"},
			query{`60 * sum(rate(tabletd_wal_errors_total{SERVERS}[$__rate_interval]))`, "log"},
			query{`60 * sum(rate(tabletd_catalog_errors_total{SERVERS}[$__rate_interval]))`, "catalog"}),
	}},
	{"Cluster", []panel{
		chart("Servers", units.Short, "Members as the servers count them in etcd. Exactly one should be the manager.",
			query{`max(tabletd_cluster_members{SERVERS})`, "members"},
			query{`sum(tabletd_cluster_manager{SERVERS})`, "managers"},
			query{`sum(tabletd_cluster_draining{SERVERS})`, "draining"},
			query{`sum(1 - tabletd_cluster_etcd_up{SERVERS})`, "cut off from etcd"}).NoValue(embedded),
		chart("Tablets by server", units.Short, "Those that are open, and those that no server has.",
			query{`sum by (instance) (tabletd_tablets{TABLES, state="open"})`, "{{instance}}"},
			query{`sum(tabletd_tablets{TABLES, state="waiting"}) > 0`, "waiting"}),
		chart("Fullest servers", units.PercentUnit, "Sums hide one server whose writes are held. The five fullest of each.",
			query{`topk(5, tabletd_memtable_bytes{SERVERS} / tabletd_memtable_budget_bytes{SERVERS})`, "{{instance}}: memory"},
			query{`topk(5, (tabletd_wal_bytes{SERVERS} - tabletd_wal_old_bytes{SERVERS}) / tabletd_wal_limit_bytes{SERVERS})`, "{{instance}}: log"}),
		chart("Moves and failovers", units.OpsPerMinute, "A tablet that cannot flush refuses to move, and serves where it is.",
			query{`60 * sum(rate(tabletd_cluster_moves_total{SERVERS}[$__rate_interval]))`, "tablets moved"},
			query{`60 * sum(rate(tabletd_cluster_moves_refused_total{SERVERS}[$__rate_interval]))`, "moves refused"},
			query{`60 * sum(rate(tabletd_cluster_failovers_total{SERVERS}[$__rate_interval]))`, "tablets failed over"}).NoValue(embedded),
		chart("Forwarded calls", units.RequestsPerSecond, "Calls to the servers that have the tablets. A write of unknown outcome is applied at most once.",
			query{`sum(rate(tabletd_cluster_forwarded_calls_total{SERVERS}[$__rate_interval]))`, "all"},
			query{`sum(rate(tabletd_cluster_forward_failures_total{SERVERS}[$__rate_interval]))`, "failed"},
			query{`sum(rate(tabletd_cluster_forward_unknown_outcomes_total{SERVERS}[$__rate_interval]))`, "of unknown outcome"}).NoValue(embedded),
		incidents("Trouble with etcd", units.OpsPerMinute, "A failed check fails the calls that shared it. A lost lease costs a server its tablets.",
			query{`60 * rate(tabletd_cluster_ownership_check_failures_total{SERVERS}[$__rate_interval]) > 0`, "{{instance}}: failed checks"},
			query{`60 * rate(tabletd_cluster_leases_lost_total{SERVERS}[$__rate_interval]) > 0`, "{{instance}}: leases lost"}),
	}},
	{"Standbys and copies", []panel{
		chart("Standby lag", units.Seconds, "What a promotion would lose. The ten tables that are furthest behind.",
			query{`topk(10, max by (table) (tabletd_standby_lag_seconds{TABLES}))`, "{{table}}"}).NoValue(embedded),
		incidents("Standbys missing", units.Short, "Those that table.standby.count asks for, and that do not follow. `tabletd status` gives the cause.",
			query{`sum by (table) (tabletd_standbys_missing{TABLES}) > 0`, "{{table}}"}),
		chart("Replicas", units.Short, "Only a ready one can take over. A tombstoned one keeps its pieces for another try.",
			query{`sum by (state) (tabletd_replicas{SERVERS})`, "{{state}}"}).NoValue(embedded),
		chart("Copied", units.BytesPerSecondIEC, "Each source sends files at up to tserver.copy.rate.max. Kept pieces are verified, not fetched.",
			query{`sum(rate(tabletd_copy_fetched_bytes_total{SERVERS}[$__rate_interval]))`, "files fetched"},
			query{`sum(rate(tabletd_copy_kept_bytes_total{SERVERS}[$__rate_interval]))`, "files kept"},
			query{`sum(rate(tabletd_copy_log_bytes_total{SERVERS}[$__rate_interval]))`, "log"}).NoValue(embedded),
		chart("Log kept for copies", units.BytesIEC, "Past tserver.copy.log.max, a standby catches up from files.",
			query{`tabletd_copy_anchored_bytes{SERVERS}`, "{{instance}}"}).NoValue(embedded),
		chart("Copies and their faults", units.OpsPerMinute, "`tabletd copies` gives the cause of a failure.",
			query{`60 * sum(rate(tabletd_copies_finished_total{SERVERS}[$__rate_interval]))`, "finished"},
			query{`60 * sum(rate(tabletd_copies_failed_total{SERVERS}[$__rate_interval]))`, "failed attempts"},
			query{`60 * sum(rate(tabletd_copy_corrupted_total{SERVERS}[$__rate_interval]))`, "corrupted pieces"},
			query{`60 * sum(rate(tabletd_copy_sessions_expired_total{SERVERS}[$__rate_interval]))`, "sessions expired"},
			query{`60 * sum(rate(tabletd_copy_sessions_overrun_total{SERVERS}[$__rate_interval]))`, "sessions overrun"},
			query{`60 * sum(rate(tabletd_promotions_total{SERVERS}[$__rate_interval]))`, "promotions"}).NoValue(embedded),
	}},
	{"Calls", []panel{
		chart("Calls", units.RequestsPerSecond, "Thrift calls, by method.",
			query{`sum by (method) (rate(tabletd_rpc_duration_seconds_count{SERVERS}[$__rate_interval])) > 0`, "{{method}}"}),
		chart("Call time, 99th percentile", units.Seconds, "Without reading the request and sending the reply.",
			query{`histogram_quantile(0.99, sum by (method, le) (rate(tabletd_rpc_duration_seconds_bucket{SERVERS}[$__rate_interval]))) > 0`, "{{method}}"}),
		incidents("Calls that raised", units.RequestsPerSecond, "Exceptions, declared or not.",
			query{`sum by (method) (rate(tabletd_rpc_errors_total{SERVERS}[$__rate_interval])) > 0`, "{{method}}"}),
	}},
	{"Memory and log", []panel{
		chart("Memtables", units.BytesIEC, "Flushes start at half the budget, and writes are held at all of it.",
			query{`sum(tabletd_memtable_budget_bytes{SERVERS})`, "budget"},
			query{`sum(tabletd_memtable_bytes{SERVERS})`, "used"},
			query{`sum(tabletd_minc_reserved_bytes{SERVERS})`, "being flushed"}),
		chart("Memtables by table", units.BytesIEC, "The ten largest.",
			query{`topk(10, sum by (table) (tabletd_table_memtable_bytes{TABLES}))`, "{{table}}"}),
		chart("Oldest unflushed write", units.Seconds, "In a memtable or a spill. The ten oldest tables.",
			query{`topk(10, max by (table) (tabletd_oldest_unflushed_write_seconds{TABLES}))`, "{{table}}"}),
		chart("Log", units.BytesIEC, "Writes are held when this run's log reaches the limit.",
			query{`sum(tabletd_wal_limit_bytes{SERVERS})`, "limit"},
			query{`sum(tabletd_wal_bytes{SERVERS} - tabletd_wal_old_bytes{SERVERS})`, "this run"},
			query{`sum(tabletd_wal_old_bytes{SERVERS})`, "earlier runs"}),
		chart("What pins the log", units.Short, "The table with the most segments is the one that keeps the log from shrinking.",
			query{`topk(10, max by (table) (tabletd_wal_pinned_segments{TABLES}))`, "{{table}}: segments"},
			query{`sum(tabletd_wal_old_pinning_tablets{TABLES})`, "tablets that keep earlier runs' logs"}),
		chart("Log syncs", units.OpsPerSecond, "Concurrent writes share a sync.",
			query{`rate(tabletd_wal_syncs_total{SERVERS}[$__rate_interval])`, "{{instance}}"}),
	}},
	{"Compactions", slices.Concat(compactions("minc", "Minor"), compactions("majc", "Major"))},
	{"Storage", []panel{
		chart("Free space", units.PercentUnit, "Of each volume's file system.",
			query{`tabletd_volume_free_bytes{SERVERS} / tabletd_volume_size_bytes{SERVERS}`, "{{instance}} {{volume}}"}),
		chart("Files by table", units.BytesIEC, "The ten largest, and all spills.",
			query{`topk(10, sum by (table) (tabletd_table_file_bytes{TABLES}))`, "{{table}}"},
			query{`sum(tabletd_spilled_bytes{TABLES})`, "all spills"}),
		chart("Tablets", units.Short, "By state.",
			query{`sum by (state) (tabletd_tablets{TABLES}) > 0`, "{{state}}"}),
	}},
}

func compactions(kind, adjective string) []panel {
	metric := "tabletd_" + kind
	quantile := func(q, histogram string) string {
		return `histogram_quantile(` + q + `, sum by (le) (rate(` + metric + histogram + `_bucket{SERVERS}[$__rate_interval])))`
	}
	return []panel{
		chart(adjective+" compactions now", units.Short, "A queue that does not drain needs more workers, or a faster disk.",
			query{`sum(` + metric + `_running{SERVERS})`, "running"},
			query{`sum(` + metric + `_queued{SERVERS})`, "queued"}),
		chart(adjective+" compaction times", units.Seconds, "Of those that have ended.",
			query{quantile("0.5", "_duration_seconds"), "running, median"},
			query{quantile("0.99", "_duration_seconds"), "running, 99th percentile"},
			query{quantile("0.99", "_wait_seconds"), "queued, 99th percentile"}),
		chart(adjective+" compactions done", units.OpsPerMinute, "The ten busiest tables.",
			query{`topk(10, 60 * sum by (table) (rate(` + metric + `_completed_total{TABLES}[$__rate_interval])))`, "{{table}}"}),
	}
}
