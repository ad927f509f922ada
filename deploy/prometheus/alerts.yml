# Add this file to Prometheus's rule_files. Scrape and evaluate every 30 s or more often.
groups:
  - name: tabletd
    rules:
      # The first half holds for a minute after the count changes. Unlike increase(), it also holds
      # when a series is first seen above 0. last_over_time bridges failed scrapes, after which an
      # old count would otherwise look new.
      #
      # The second half keeps the alert up between attempts that take over a minute to fail, as
      # stalled ones do.
      - alert: TabletdMincFailed
        expr: |
          (
            tabletd_minc_failed_total > 0
            unless tabletd_minc_failed_total == last_over_time(tabletd_minc_failed_total[1h] offset 1m)
          )
          or ignoring (reason)
          (
            (
              tabletd_minc_failed_total > 0
              unless tabletd_minc_failed_total == last_over_time(tabletd_minc_failed_total[1h] offset 10m)
            )
            and ignoring (reason) tabletd_minc_failing_tablets > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "Minor compactions of table {{ $labels.table }} fail ({{ $labels.reason }})"
          description: >-
            Until the table is repaired, its failing tablets cannot be unloaded or split.
            For the cause, run: tabletd tablets {{ $labels.table }}
          runbook_url: docs/runbook.md#tabletdmincfailed

      - alert: TabletdMincFailingForLong
        expr: tabletd_minc_failing_seconds > 600
        labels:
          severity: critical
        annotations:
          summary: "Minor compactions of table {{ $labels.table }} have failed for {{ $value | humanizeDuration }}"
          description: "What it cannot flush piles up until its writes are refused. For the cause, run: tabletd tablets {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdmincfailingforlong

      # Clients set related properties one at a time, so a table may be invalid for a moment.
      - alert: TabletdTableSettingsInvalid
        expr: tabletd_table_settings_invalid == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The settings of table {{ $labels.table }} cannot work"
          description: "Its next compaction, scan or write may fail. For the cause, run: tabletd config check --table {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdtablesettingsinvalid

      - alert: TabletdMajcFailing
        expr: tabletd_majc_failing_tablets > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Major compactions of table {{ $labels.table }} fail"
          description: "Files pile up, and scans slow down. For the cause, run: tabletd tablets {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdmajcfailing

      # This and the other alerts on counts hold for five minutes, in the manner of the first.
      - alert: TabletdCloseRefused
        expr: |
          tabletd_close_refused_total > 0
          unless tabletd_close_refused_total == last_over_time(tabletd_close_refused_total[1h] offset 5m)
        labels:
          severity: warning
        annotations:
          summary: "A close of table {{ $labels.table }} was refused ({{ $labels.operation }})"
          description: "Its tablets still serve. For the cause, run: tabletd tablets {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdcloserefused

      # Brief holds are how the server paces a heavy load.
      - alert: TabletdWritesHeld
        expr: tabletd_writes_waiting > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Writes to table {{ $labels.table }} are held"
          description: "They wait for memory, log space, the spill quota or a major compaction."
          runbook_url: docs/runbook.md#tabletdwritesheld

      - alert: TabletdWritesRefused
        expr: |
          tabletd_writes_refused_total > 0
          unless tabletd_writes_refused_total == last_over_time(tabletd_writes_refused_total[1h] offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "Writes to table {{ $labels.table }} were refused"
          description: "They were held for all of tserver.hold.time.max. The client's error names the cause."
          runbook_url: docs/runbook.md#tabletdwritesrefused

      - alert: TabletdTabletInError
        expr: tabletd_tablets{state="error"} > 0
        labels:
          severity: critical
        annotations:
          summary: "Table {{ $labels.table }} has tablets that could not be loaded: {{ $value }}"
          description: "Their rows cannot be read or written. For the cause, run: tabletd tablets {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdtabletinerror

      - alert: TabletdTabletUnloadedForLong
        expr: tabletd_tablet_unloaded_seconds > 1800
        labels:
          severity: warning
        annotations:
          summary: "A tablet of table {{ $labels.table }} has been unloaded for {{ $value | humanizeDuration }}"
          description: "Its rows cannot be read or written until you run: tabletd load {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdtabletunloadedforlong

      - alert: TabletdSpillQuotaFilling
        expr: tabletd_spilled_bytes / tabletd_spill_quota_bytes > 0.75
        labels:
          severity: critical
        annotations:
          summary: "Table {{ $labels.table }} has used {{ $value | humanizePercentage }} of its spill quota"
          description: "Past table.spill.max its writes are refused. Repair its minor compactions, or raise the quota."
          runbook_url: docs/runbook.md#tabletdspillquotafilling

      # Nearly full, or over half full and on course to fill within four hours.
      - alert: TabletdVolumeFilling
        expr: |
          tabletd_volume_free_bytes / tabletd_volume_size_bytes < 0.1
          or (
            tabletd_volume_free_bytes / tabletd_volume_size_bytes < 0.5
            and predict_linear(tabletd_volume_free_bytes[1h], 4 * 3600) < 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Volume {{ $labels.volume }} is filling: {{ $value | humanizePercentage }} is free"
          description: "Once it is full, compactions or writes fail."
          runbook_url: docs/runbook.md#tabletdvolumefilling

      - alert: TabletdVolumeDown
        expr: tabletd_volume_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Volume {{ $labels.volume }} is missing, hangs or fails"
          description: "Reads and compactions that need it fail."
          runbook_url: docs/runbook.md#tabletdvolumedown

      - alert: TabletdLogErrors
        expr: |
          tabletd_wal_errors_total > 0
          unless tabletd_wal_errors_total == last_over_time(tabletd_wal_errors_total[1h] offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "The log of {{ $labels.instance }} has I/O errors"
          description: "Writes may fail. The server's log has the cause."
          runbook_url: docs/runbook.md#tabletdlogerrors

      - alert: TabletdCatalogErrors
        expr: |
          tabletd_catalog_errors_total > 0
          unless tabletd_catalog_errors_total == last_over_time(tabletd_catalog_errors_total[1h] offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "Writes to the catalog of {{ $labels.instance }} fail"
          description: "Meanwhile nothing can be flushed, and table operations fail."
          runbook_url: docs/runbook.md#tabletdcatalogerrors

      # A target counts if its job is named for tabletd, or if it served tabletd's metrics in the last day.
      - alert: TabletdDown
        expr: |
          up{job=~".*tabletd.*"} == 0
          or (up == 0 and on (job, instance) last_over_time(tabletd_memtable_budget_bytes[1d]))
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The server {{ $labels.instance }} cannot be scraped"
          description: "It is down or out of reach, and its other alerts cannot fire."
          runbook_url: docs/runbook.md#tabletddown

      # The rest are for clusters: an embedded server lacks their series, and no tablet
      # of it waits. Give each cluster a job of its own.
      - alert: TabletdNoManager
        expr: sum by (job) (tabletd_cluster_manager) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No server of {{ $labels.job }} reports that it is the manager"
          description: "Unless it only cannot be scraped, tablets are not assigned and no server is replaced. Run: tabletd servers"
          runbook_url: docs/runbook.md#tabletdnomanager

      - alert: TabletdEtcdUnreachable
        expr: tabletd_cluster_etcd_up == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "The server {{ $labels.instance }} cannot reach etcd"
          description: "It fails every call until it can. Nothing is lost."
          runbook_url: docs/runbook.md#tabletdetcdunreachable

      # Only the manager counts these. Without the label instance, a new manager keeps the alert up.
      - alert: TabletdTabletsWaiting
        expr: sum by (job, table) (tabletd_tablets{state="waiting"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Table {{ $labels.table }} has tablets that no server has: {{ $value }}"
          description: "Their rows cannot be read or written. For the cause, run: tabletd tablets {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdtabletswaiting

      - alert: TabletdLeaseLost
        expr: |
          tabletd_cluster_leases_lost_total > 0
          unless tabletd_cluster_leases_lost_total == last_over_time(tabletd_cluster_leases_lost_total[1h] offset 5m)
        labels:
          severity: warning
        annotations:
          summary: "The server {{ $labels.instance }} lost its lease in etcd"
          description: "It was paused or cut off for longer than instance.lease.time, and gave up its tablets."
          runbook_url: docs/runbook.md#tabletdleaselost

      - alert: TabletdDrainStuck
        expr: |
          sum by (job, instance) (tabletd_tablets{state=~"loading|open|closing|error"}) > 0
          and on (job, instance) tabletd_cluster_draining == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The draining server {{ $labels.instance }} still has tablets: {{ $value }}"
          description: "Stopping it would interrupt them. For the cause, run: tabletd status"
          runbook_url: docs/runbook.md#tabletddrainstuck

      # Each source reports its own tablets. Without the label instance, a move keeps the alert up.
      - alert: TabletdStandbysMissing
        expr: sum by (job, table) (tabletd_standbys_missing) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Table {{ $labels.table }} lacks standbys: {{ $value }}"
          description: "Fewer follow its tablets than table.standby.count asks for. For the cause, run: tabletd status"
          runbook_url: docs/runbook.md#tabletdstandbysmissing

      # A standby that does not follow at all lags too, and is the alert above's.
      - alert: TabletdStandbyLagging
        expr: max by (job, table) (tabletd_standby_lag_seconds > 30 unless tabletd_standbys_missing > 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A standby of table {{ $labels.table }} is {{ $value | humanizeDuration }} behind"
          description: "A promotion would lose the writes of that time. To find it, run: tabletd copies {{ $labels.table }}"
          runbook_url: docs/runbook.md#tabletdstandbylagging

      # Retries are at most 5 s apart, but an attempt may run for minutes before it fails.
      - alert: TabletdCopiesFailing
        expr: increase(tabletd_copies_failed_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Tablet copies to {{ $labels.instance }} keep failing"
          description: "Tablets cannot move there, and its standbys fall behind. For the cause, run: tabletd copies"
          runbook_url: docs/runbook.md#tabletdcopiesfailing
