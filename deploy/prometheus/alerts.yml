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
          runbook_url: docs/operations.md#minor-compactions-fail
