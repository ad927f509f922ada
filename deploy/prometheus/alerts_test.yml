# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: fires on the first failure, and resolves after the repair
    interval: 15s
    input_series:
      # Fails from 2m, and is repaired at 3m.
      - series: &context tabletd_minc_failed_total{instance="a", table="t", reason="context"}
        values: 0x7 1 5 7 8 10x20
      - series: &failing tabletd_minc_failing_tablets{instance="a", table="t"}
        values: 0x7 1x3 0x20
      - series: tabletd_minc_failed_total{instance="a", table="t", reason="io"}
        values: 0x32
      - series: tabletd_minc_failed_total{instance="a", table="healthy", reason="context"}
        values: 0x32
    alert_rule_test:
      - { alertname: TabletdMincFailed, eval_time: 1m45s }
      - alertname: TabletdMincFailed
        eval_time: 2m
        exp_alerts: &contextAlert
          - exp_labels: { instance: a, table: t, reason: context, severity: warning }
            exp_annotations:
              summary: Minor compactions of table t fail (context)
              description: &description >-
                Until the table is repaired, its failing tablets cannot be unloaded or split.
                For the cause, run: tabletd tablets t
              runbook_url: docs/runbook.md#tabletdmincfailed
      - { alertname: TabletdMincFailed, eval_time: 3m, exp_alerts: *contextAlert }
      - { alertname: TabletdMincFailed, eval_time: 4m }

  - name: fires for one failure that came, and went, before the first scrape
    interval: 15s
    input_series:
      - { series: *context, values: _x8 1x20 }
      - { series: *failing, values: _x8 0x20 }
    alert_rule_test:
      - { alertname: TabletdMincFailed, eval_time: 2m, exp_alerts: *contextAlert }
      - { alertname: TabletdMincFailed, eval_time: 3m }

  - name: fires when scrapes are a minute apart
    interval: 1m
    input_series:
      - { series: *context, values: 0 0 1 1 1 }
      - { series: *failing, values: 0 0 0 0 0 }
    alert_rule_test:
      - { alertname: TabletdMincFailed, eval_time: 2m, exp_alerts: *contextAlert }
      - { alertname: TabletdMincFailed, eval_time: 3m }

  - name: a restart alone is quiet, and a lower count after it is a failure
    interval: 1m
    input_series:
      - { series: *context, values: 9x4 0 9x4 2 }
      - { series: *failing, values: 0x11 }
    alert_rule_test:
      - { alertname: TabletdMincFailed, eval_time: 5m }
      - { alertname: TabletdMincFailed, eval_time: 11m, exp_alerts: *contextAlert }

  - name: missed scrapes do not bring back an old failure
    interval: 1m
    input_series:
      - { series: *context, values: 3x4 stale _x5 3x3 }
      - { series: *failing, values: 0x4 stale _x5 0x3 }
    alert_rule_test:
      - { alertname: TabletdMincFailed, eval_time: 11m }

  - name: stays up between slow attempts, without the reason of an old failure
    interval: 1m
    input_series:
      - { series: *context, values: 3x30 }
      - series: tabletd_minc_failed_total{instance="a", table="t", reason="stalled"}
        values: 0x19 1x3 2x6
      - { series: *failing, values: 0x19 1x5 0x4 }
    alert_rule_test:
      - alertname: TabletdMincFailed
        eval_time: 23m
        exp_alerts:
          - exp_labels: { instance: a, table: t, reason: stalled, severity: warning }
            exp_annotations:
              summary: Minor compactions of table t fail (stalled)
              description: *description
              runbook_url: docs/runbook.md#tabletdmincfailed
      - { alertname: TabletdMincFailed, eval_time: 26m }

  - name: a failure that lasts
    interval: 1m
    input_series:
      - series: tabletd_minc_failing_seconds{instance="a", table="t"}
        values: 0+60x12 0
    alert_rule_test:
      - { alertname: TabletdMincFailingForLong, eval_time: 10m }
      - alertname: TabletdMincFailingForLong
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: critical }
            exp_annotations:
              summary: Minor compactions of table t have failed for 11m 0s
              description: "What it cannot flush piles up until its writes are refused. For the cause, run: tabletd tablets t"
              runbook_url: docs/runbook.md#tabletdmincfailingforlong
      - { alertname: TabletdMincFailingForLong, eval_time: 13m }

  - name: invalid settings, but not while properties are set one by one
    interval: 15s
    input_series:
      - series: tabletd_table_settings_invalid{instance="a", table="t"}
        values: 0 1 1 0 1x4 0
    alert_rule_test:
      - { alertname: TabletdTableSettingsInvalid, eval_time: 30s }
      - alertname: TabletdTableSettingsInvalid
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: warning }
            exp_annotations:
              summary: The settings of table t cannot work
              description: "Its next compaction, scan or write may fail. For the cause, run: tabletd config check --table t"
              runbook_url: docs/runbook.md#tabletdtablesettingsinvalid
      - { alertname: TabletdTableSettingsInvalid, eval_time: 2m15s }

  - name: major compactions that keep failing
    interval: 1m
    input_series:
      - series: tabletd_majc_failing_tablets{instance="a", table="t"}
        values: 0 2x10 0
    alert_rule_test:
      - { alertname: TabletdMajcFailing, eval_time: 10m }
      - alertname: TabletdMajcFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: warning }
            exp_annotations:
              summary: Major compactions of table t fail
              description: "Files pile up, and scans slow down. For the cause, run: tabletd tablets t"
              runbook_url: docs/runbook.md#tabletdmajcfailing
      - { alertname: TabletdMajcFailing, eval_time: 12m }

  - name: one refusal or I/O error fires for five minutes, even if it came before the first scrape
    interval: 1m
    input_series:
      - series: tabletd_close_refused_total{instance="a", table="t", operation="unload"}
        values: 0 1x9
      - series: tabletd_close_refused_total{instance="a", table="t", operation="split"}
        values: 0x10
      - series: tabletd_writes_refused_total{instance="a", table="t"}
        values: _ 3x9
      - series: tabletd_wal_errors_total{instance="a"}
        values: 0 1x9
      - series: tabletd_catalog_errors_total{instance="a"}
        values: _ 1x9
    alert_rule_test:
      - { alertname: TabletdCloseRefused, eval_time: 0m }
      - alertname: TabletdCloseRefused
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, table: t, operation: unload, severity: warning }
            exp_annotations:
              summary: A close of table t was refused (unload)
              description: "Its tablets still serve. For the cause, run: tabletd tablets t"
              runbook_url: docs/runbook.md#tabletdcloserefused
      - alertname: TabletdWritesRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: critical }
            exp_annotations:
              summary: Writes to table t were refused
              description: They were held for all of tserver.hold.time.max. The client's error names the cause.
              runbook_url: docs/runbook.md#tabletdwritesrefused
      - { alertname: TabletdLogErrors, eval_time: 0m }
      - alertname: TabletdLogErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: The log of a has I/O errors
              description: Writes may fail. The server's log has the cause.
              runbook_url: docs/runbook.md#tabletdlogerrors
      - alertname: TabletdCatalogErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: Writes to the catalog of a fail
              description: Meanwhile nothing can be flushed, and table operations fail.
              runbook_url: docs/runbook.md#tabletdcatalogerrors
      - { alertname: TabletdCloseRefused, eval_time: 6m }
      - { alertname: TabletdWritesRefused, eval_time: 6m }
      - { alertname: TabletdLogErrors, eval_time: 6m }
      - { alertname: TabletdCatalogErrors, eval_time: 6m }

  - name: writes that stay held, but not those paced now and then
    interval: 1m
    input_series:
      - series: tabletd_writes_waiting{instance="a", table="t"}
        values: 0 4 4 4 0
      - series: tabletd_writes_waiting{instance="a", table="busy"}
        values: 1 0 1 1 0
    alert_rule_test:
      - { alertname: TabletdWritesHeld, eval_time: 2m }
      - alertname: TabletdWritesHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: warning }
            exp_annotations:
              summary: Writes to table t are held
              description: They wait for memory, log space, the spill quota or a major compaction.
              runbook_url: docs/runbook.md#tabletdwritesheld
      - { alertname: TabletdWritesHeld, eval_time: 4m }

  - name: tablets out of service
    interval: 1m
    input_series:
      - series: tabletd_tablets{instance="a", table="t", state="error"}
        values: 0 2 0
      - series: tabletd_tablets{instance="a", table="t", state="open"}
        values: 9 7 9
      - series: tabletd_tablet_unloaded_seconds{instance="a", table="t"}
        values: 0+60x31 0
    alert_rule_test:
      - { alertname: TabletdTabletInError, eval_time: 0m }
      - alertname: TabletdTabletInError
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, table: t, state: error, severity: critical }
            exp_annotations:
              summary: "Table t has tablets that could not be loaded: 2"
              description: "Their rows cannot be read or written. For the cause, run: tabletd tablets t"
              runbook_url: docs/runbook.md#tabletdtabletinerror
      - { alertname: TabletdTabletInError, eval_time: 2m }
      - { alertname: TabletdTabletUnloadedForLong, eval_time: 30m }
      - alertname: TabletdTabletUnloadedForLong
        eval_time: 31m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: warning }
            exp_annotations:
              summary: A tablet of table t has been unloaded for 31m 0s
              description: "Its rows cannot be read or written until you run: tabletd load t"
              runbook_url: docs/runbook.md#tabletdtabletunloadedforlong
      - { alertname: TabletdTabletUnloadedForLong, eval_time: 32m }

  - name: a spill quota that fills and is raised, and one of 0 with no spills
    interval: 1m
    input_series:
      - { series: 'tabletd_spilled_bytes{instance="a", table="t"}', values: 70 80 80 }
      - { series: 'tabletd_spill_quota_bytes{instance="a", table="t"}', values: 100 100 500 }
      - { series: 'tabletd_spilled_bytes{instance="a", table="strict"}', values: 0x2 }
      - { series: 'tabletd_spill_quota_bytes{instance="a", table="strict"}', values: 0x2 }
    alert_rule_test:
      - { alertname: TabletdSpillQuotaFilling, eval_time: 0m }
      - alertname: TabletdSpillQuotaFilling
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, table: t, severity: critical }
            exp_annotations:
              summary: Table t has used 80% of its spill quota
              description: Past table.spill.max its writes are refused. Repair its minor compactions, or raise the quota.
              runbook_url: docs/runbook.md#tabletdspillquotafilling
      - { alertname: TabletdSpillQuotaFilling, eval_time: 2m }

  - name: volumes that are nearly full, filling fast, steady and down
    interval: 1m
    input_series:
      - { series: 'tabletd_volume_free_bytes{instance="a", volume="full"}', values: 50x15 }
      - { series: 'tabletd_volume_size_bytes{instance="a", volume="full"}', values: 1000x15 }
      - { series: 'tabletd_volume_free_bytes{instance="a", volume="fast"}', values: 450-10x15 }
      - { series: 'tabletd_volume_size_bytes{instance="a", volume="fast"}', values: 1000x15 }
      - { series: 'tabletd_volume_free_bytes{instance="a", volume="steady"}', values: 200x15 }
      - { series: 'tabletd_volume_size_bytes{instance="a", volume="steady"}', values: 1000x15 }
      - { series: 'tabletd_volume_up{instance="a", volume="hung"}', values: 1 0 0 0 1 }
    alert_rule_test:
      - { alertname: TabletdVolumeFilling, eval_time: 9m }
      - alertname: TabletdVolumeFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: a, volume: full, severity: warning }
            exp_annotations:
              summary: "Volume full is filling: 5% is free"
              description: Once it is full, compactions or writes fail.
              runbook_url: docs/runbook.md#tabletdvolumefilling
          - exp_labels: { instance: a, volume: fast, severity: warning }
            exp_annotations:
              summary: "Volume fast is filling: 30% is free"
              description: Once it is full, compactions or writes fail.
              runbook_url: docs/runbook.md#tabletdvolumefilling
      - { alertname: TabletdVolumeDown, eval_time: 2m }
      - alertname: TabletdVolumeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, volume: hung, severity: critical }
            exp_annotations:
              summary: Volume hung is missing, hangs or fails
              description: Reads and compactions that need it fail.
              runbook_url: docs/runbook.md#tabletdvolumedown
      - { alertname: TabletdVolumeDown, eval_time: 4m }

  - name: a server that never came up, one that went down under another job's name, and another program
    interval: 1m
    input_series:
      - { series: 'up{job="tabletd", instance="a"}', values: 0 0 0 1 }
      - { series: 'up{job="storage", instance="b"}', values: 1 0 0 1 }
      - { series: 'tabletd_memtable_budget_bytes{job="storage", instance="b"}', values: 9 stale _ 9 }
      - { series: 'up{job="storage", instance="other"}', values: 1 0 0 0 }
    alert_rule_test:
      - { alertname: TabletdDown, eval_time: 45s }
      - alertname: TabletdDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: tabletd, instance: a, severity: critical }
            exp_annotations:
              summary: The server a cannot be scraped
              description: It is down or out of reach, and its other alerts cannot fire.
              runbook_url: docs/runbook.md#tabletddown
          - exp_labels: { job: storage, instance: b, severity: critical }
            exp_annotations:
              summary: The server b cannot be scraped
              description: It is down or out of reach, and its other alerts cannot fire.
              runbook_url: docs/runbook.md#tabletddown
      - { alertname: TabletdDown, eval_time: 3m }

  - name: a change of manager is quiet, and a cluster without one is not masked by another
    interval: 15s
    input_series:
      # a dies at 1m and b takes over. From 5m, b is cut off from etcd for 3 minutes.
      - { series: 'tabletd_cluster_manager{job="one", instance="a"}', values: 1x3 stale }
      - { series: 'tabletd_cluster_manager{job="one", instance="b"}', values: 0x4 1x14 0x11 1x8 }
      - { series: 'tabletd_cluster_etcd_up{job="one", instance="b"}', values: 1x7 0 1x10 0x11 1x8 }
      - { series: 'tabletd_cluster_manager{job="two", instance="c"}', values: 1x40 }
      - { series: 'tabletd_cluster_etcd_up{job="two", instance="c"}', values: 1x40 }
    alert_rule_test:
      - { alertname: TabletdNoManager, eval_time: 1m }
      - { alertname: TabletdNoManager, eval_time: 2m }
      - alertname: TabletdNoManager
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: one, severity: critical }
            exp_annotations:
              summary: No server of one reports that it is the manager
              description: "Unless it only cannot be scraped, tablets are not assigned and no server is replaced. Run: tabletd servers"
              runbook_url: docs/runbook.md#tabletdnomanager
      - { alertname: TabletdNoManager, eval_time: 8m }
      - { alertname: TabletdEtcdUnreachable, eval_time: 2m } # one slow answer
      - alertname: TabletdEtcdUnreachable
        eval_time: 5m30s
        exp_alerts:
          - exp_labels: { job: one, instance: b, severity: critical }
            exp_annotations:
              summary: The server b cannot reach etcd
              description: It fails every call until it can. Nothing is lost.
              runbook_url: docs/runbook.md#tabletdetcdunreachable
      - { alertname: TabletdEtcdUnreachable, eval_time: 8m }

  - name: tablets that wait fire across a change of manager, and a failover does not
    interval: 15s
    input_series:
      - { series: 'tabletd_tablets{job="one", instance="a", table="t", state="waiting"}', values: 0x3 2x1 stale }
      - { series: 'tabletd_tablets{job="one", instance="b", table="t", state="waiting"}', values: 0x5 2x5 0x8 }
      - { series: 'tabletd_tablets{job="one", instance="b", table="failover", state="waiting"}', values: 0x7 9 0x11 }
    alert_rule_test:
      - { alertname: TabletdTabletsWaiting, eval_time: 1m45s }
      - alertname: TabletdTabletsWaiting
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: one, table: t, severity: critical }
            exp_annotations:
              summary: "Table t has tablets that no server has: 2"
              description: "Their rows cannot be read or written. For the cause, run: tabletd tablets t"
              runbook_url: docs/runbook.md#tabletdtabletswaiting
      - { alertname: TabletdTabletsWaiting, eval_time: 3m }

  - name: a lost lease fires for five minutes
    interval: 1m
    input_series:
      - { series: 'tabletd_cluster_leases_lost_total{instance="a"}', values: 0 0 1x10 }
    alert_rule_test:
      - { alertname: TabletdLeaseLost, eval_time: 1m }
      - alertname: TabletdLeaseLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: The server a lost its lease in etcd
              description: It was paused or cut off for longer than instance.lease.time, and gave up its tablets.
              runbook_url: docs/runbook.md#tabletdleaselost
      - { alertname: TabletdLeaseLost, eval_time: 7m }

  - name: a drain is stuck only while the server has tablets of its own
    interval: 1m
    input_series:
      - { series: 'tabletd_cluster_draining{job="one", instance="stuck"}', values: 1x20 }
      - { series: 'tabletd_tablets{job="one", instance="stuck", table="t", state="open"}', values: 9 1x13 0x5 }
      - { series: 'tabletd_cluster_draining{job="one", instance="manager"}', values: 1x20 }
      - { series: 'tabletd_tablets{job="one", instance="manager", table="t", state="open"}', values: 9 0x19 }
      - { series: 'tabletd_tablets{job="one", instance="manager", table="u", state="offline"}', values: 4x20 }
      - { series: 'tabletd_cluster_draining{job="one", instance="serving"}', values: 0x20 }
      - { series: 'tabletd_tablets{job="one", instance="serving", table="t", state="open"}', values: 9x20 }
    alert_rule_test:
      - { alertname: TabletdDrainStuck, eval_time: 9m }
      - alertname: TabletdDrainStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: one, instance: stuck, severity: warning }
            exp_annotations:
              summary: "The draining server stuck still has tablets: 1"
              description: "Stopping it would interrupt them. For the cause, run: tabletd status"
              runbook_url: docs/runbook.md#tabletddrainstuck
      - { alertname: TabletdDrainStuck, eval_time: 15m }

  - name: missing standbys fire across a move, and neither a split nor their lag does
    interval: 1m
    input_series:
      - { series: 'tabletd_standbys_missing{job="one", instance="a", table="t"}', values: 2x7 0x15 }
      - { series: 'tabletd_standby_lag_seconds{job="one", instance="a", table="t"}', values: 0+60x7 0x15 }
      - { series: 'tabletd_standbys_missing{job="one", instance="b", table="t"}', values: 0x7 2x9 0x5 }
      - { series: 'tabletd_standby_lag_seconds{job="one", instance="b", table="t"}', values: 0x7 0+60x9 0x5 }
      - { series: 'tabletd_standbys_missing{job="one", instance="a", table="split"}', values: 0x14 2 0x7 }
    alert_rule_test:
      - { alertname: TabletdStandbysMissing, eval_time: 14m }
      - alertname: TabletdStandbysMissing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: one, table: t, severity: warning }
            exp_annotations:
              summary: "Table t lacks standbys: 2"
              description: "Fewer follow its tablets than table.standby.count asks for. For the cause, run: tabletd status"
              runbook_url: docs/runbook.md#tabletdstandbysmissing
      - { alertname: TabletdStandbyLagging, eval_time: 16m }
      - { alertname: TabletdStandbysMissing, eval_time: 18m }

  - name: lag fires once it lasts, and a burst does not
    interval: 1m
    input_series:
      - { series: 'tabletd_standby_lag_seconds{job="one", instance="a", table="t"}', values: 0.2 90x7 0.2x3 }
      - { series: 'tabletd_standbys_missing{job="one", instance="a", table="t"}', values: 0x12 }
      - { series: 'tabletd_standby_lag_seconds{job="one", instance="b", table="t"}', values: 40x8 0x3 }
      - { series: 'tabletd_standby_lag_seconds{job="one", instance="a", table="burst"}', values: 1x2 120x3 1x5 }
    alert_rule_test:
      - { alertname: TabletdStandbyLagging, eval_time: 4m }
      - alertname: TabletdStandbyLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: one, table: t, severity: warning }
            exp_annotations:
              summary: A standby of table t is 1m 30s behind
              description: "A promotion would lose the writes of that time. To find it, run: tabletd copies t"
              runbook_url: docs/runbook.md#tabletdstandbylagging
      - { alertname: TabletdStandbyLagging, eval_time: 9m }

  - name: copies that keep failing fire, and one failure does not
    interval: 1m
    input_series:
      - { series: 'tabletd_copies_failed_total{instance="full"}', values: 0+12x12 144x8 }
      - { series: 'tabletd_copies_failed_total{instance="once"}', values: 0 0 1x18 }
    alert_rule_test:
      - { alertname: TabletdCopiesFailing, eval_time: 9m }
      - alertname: TabletdCopiesFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { instance: full, severity: warning }
            exp_annotations:
              summary: Tablet copies to full keep failing
              description: "Tablets cannot move there, and its standbys fall behind. For the cause, run: tabletd copies"
              runbook_url: docs/runbook.md#tabletdcopiesfailing
      - { alertname: TabletdCopiesFailing, eval_time: 18m }

  - name: an embedded server fires none of a cluster's alerts
    interval: 1m
    input_series:
      - { series: 'up{job="tabletd", instance="a"}', values: 1x20 }
      - { series: 'tabletd_tablets{job="tabletd", instance="a", table="t", state="open"}', values: 9x20 }
      - { series: 'tabletd_tablets{job="tabletd", instance="a", table="t", state="waiting"}', values: 0x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 15m, exp_samples: [] }
