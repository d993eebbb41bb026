# promtool test rules alerts.test.yaml
# `firing` lists all the alerts that fire, so it also shows that the others do not.
rule_files: [alerts.yaml]
tests:
  - name: one replica goes down, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="fencepost", instance="a"}', values: 1x4 0x30}
      - {series: 'up{job="fencepost", instance="b"}', values: 1x14 0x20}
      - {series: 'up{job="other", instance="c"}', values: 1x35}
    alert_rule_test:
      - {eval_time: 9m, alertname: FencepostReplicaDown}
      - eval_time: 10m
        alertname: FencepostReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: fencepost, instance: a}
            exp_annotations: {summary: "a cannot be scraped, though another replica can."}
      - {eval_time: 16m, alertname: FencepostDown}
      - {eval_time: 25m, alertname: FencepostReplicaDown}
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="FencepostDown"}', value: 1}

  - name: probes and refusals are not errors, and probes hide none
    interval: 1m
    input_series:
      - {series: &up 'up{job="fencepost", instance="a"}', values: 1x70}
      - {series: &leases 'fencepost_leases{job="fencepost", instance="a"}', values: 0x70}
      - {series: 'fencepost_http_requests_total{job="fencepost", route="/health/ready", status="503"}', values: 0+999x70}
      - {series: 'fencepost_http_requests_total{job="fencepost", route="/api/v1/health", status="200"}', values: 0+999x70}
      - {series: 'fencepost_http_requests_total{job="fencepost", route="/api/v1/tasks", status="429"}', values: 0+100x70}
      - {series: 'fencepost_http_requests_total{job="fencepost", route="/api/v1/tasks", status="500"}', values: 0+4x20 90+10x49}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FencepostServerErrors", job="fencepost"}', value: 1}

  - name: a pause explains a waiting queue, until it is forgotten
    interval: 1m
    input_series:
      - {series: *up, values: 1x90}
      - {series: *leases, values: 0x90}
      - {series: 'fencepost_queue_oldest_age_seconds{job="fencepost", instance="a"}', values: 0+60x90}
      - {series: 'fencepost_queue_oldest_age_seconds{job="fencepost", instance="b"}', values: 0+60x90}
      - {series: 'fencepost_installation_paused{job="fencepost", instance="a"}', values: 1x69 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="FencepostPaused", job="fencepost"}', value: 1}
      - expr: *firing
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="FencepostQueueWaiting", job="fencepost"}', value: 1}

  - name: replica b is in trouble, and a only briefly
    interval: 1m
    input_series:
      - {series: *up, values: 1x20}
      - {series: *leases, values: 0x20}
      - {series: 'up{job="fencepost", instance="b"}', values: 1x20}
      - {series: 'fencepost_passes_overdue{instance="a"}', values: 0x12 1x2 0x4}
      - {series: 'fencepost_passes_overdue{instance="b"}', values: 1x20}
      - {series: 'fencepost_config_reload_failed{instance="a"}', values: 0x12 1x2 0x4}
      - {series: 'fencepost_config_reload_failed{instance="b"}', values: 1x20}
      - {series: 'fencepost_db_connections{instance="a", pool="requests", state="busy"}', values: 9x12 10x2 9x4}
      - {series: 'fencepost_db_connections{instance="b", pool="requests", state="busy"}', values: 10x20}
      - {series: 'fencepost_db_connections{instance="b", pool="tokens", state="idle"}', values: 2x20}
      - {series: 'fencepost_db_connections_max{instance="a", pool="requests"}', values: 10x20}
      - {series: 'fencepost_db_connections_max{instance="b", pool="requests"}', values: 10x20}
      - {series: 'fencepost_db_connections_max{instance="b", pool="tokens"}', values: 2x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FencepostPassesOverdue", instance="b"}', value: 1}
          - {labels: '{alertname="FencepostReloadRefused", instance="b"}', value: 1}
          - {labels: '{alertname="FencepostPoolFull", instance="b", pool="requests"}', value: 1}
          - {labels: '{alertname="FencepostQueueUnmeasured", job="fencepost", instance="b"}', value: 1}

  - name: expiries add up over replicas, and either age holds vacuum back
    interval: 1m
    input_series:
      - {series: *up, values: 1x40}
      - {series: *leases, values: 0x40}
      - {series: 'fencepost_leases_expired_total{job="fencepost", instance="a"}', values: 0+0.5x40}
      - {series: 'fencepost_leases_expired_total{job="fencepost", instance="b"}', values: 0+0.5x40}
      - {series: 'fencepost_leases_expired_total{job="well"}', values: 0+0.5x40}
      - {series: 'fencepost_db_oldest_snapshot_age_seconds{job="well"}', values: 1800x40}
      - {series: 'fencepost_db_oldest_snapshot_age_transactions{job="well"}', values: 1000000x40}
      - {series: 'fencepost_db_oldest_snapshot_age_seconds{job="quiet"}', values: 0+60x40}
      - {series: 'fencepost_db_oldest_snapshot_age_transactions{job="busy"}', values: 0+50000x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FencepostLeasesExpiring", job="fencepost"}', value: 1}
          - {labels: '{alertname="FencepostVacuumHeldBack", job="quiet"}', value: 1}
          - {labels: '{alertname="FencepostVacuumHeldBack", job="busy"}', value: 1}
