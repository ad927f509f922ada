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
              runbook_url: &runbook docs/operations.md#minor-compactions-fail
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
              runbook_url: *runbook
      - { alertname: TabletdMincFailed, eval_time: 26m }
