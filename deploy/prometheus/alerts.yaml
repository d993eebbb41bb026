# For a scrape job named `fencepost`, with a target for each replica.
groups:
  - name: fencepost
    rules:
      - alert: FencepostDown
        expr: absent(up{job="fencepost"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica can be scraped. They are down, their database is, or the scrape's token has expired.

      - alert: FencepostReplicaDown
        expr: up{job="fencepost"} == 0 and on (job) up{job="fencepost"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped, though another replica can."

      - alert: FencepostServerErrors
        # A probe's 503 is an answer, and its many 200s would hide errors.
        expr: |
          sum by (job) (rate(fencepost_http_requests_total{route!~"(/api/v1)?/(health.*|metrics)", status=~"5.."}[5m]))
            / sum by (job) (rate(fencepost_http_requests_total{route!~"(/api/v1)?/(health.*|metrics)"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests end in a 5xx. See the replicas' logs.

      - alert: FencepostPassesOverdue
        expr: fencepost_passes_overdue > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is behind with background work, such as expiring leases and firing schedules."

      - alert: FencepostQueueWaiting
        # Every replica reports the same queue.
        expr: max by (job) (fencepost_queue_oldest_age_seconds) > 1800 unless on (job) fencepost_installation_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A task has been due for over 30 minutes. Its agent may have too few workers, or be at a limit.

      - alert: FencepostLeasesExpiring
        expr: sum by (job) (increase(fencepost_leases_expired_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Leases keep running out. Workers are crashing, stalling or cut off.

      - alert: FencepostPoolFull
        expr: fencepost_db_connections{state="busy"} >= ignoring (state) fencepost_db_connections_max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Every connection of the {{ $labels.pool }} pool on {{ $labels.instance }} is busy."

      - alert: FencepostVacuumHeldBack
        # Without pg_read_all_stats, only the second figure covers other users' sessions.
        expr: |
          max by (job) (fencepost_db_oldest_snapshot_age_seconds) > 1800
            or max by (job) (fencepost_db_oldest_snapshot_age_transactions) > 1000000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An old transaction keeps vacuum from cleaning the queue. Look for it in pg_stat_activity.

      - alert: FencepostQueueUnmeasured
        expr: up{job="fencepost"} == 1 unless on (job, instance) fencepost_leases
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails to count the queue, so the alerts on the queue and vacuum may be blind."

      - alert: FencepostReloadRefused
        expr: fencepost_config_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a reload, and has its old settings. Run `fencepost config check`."

      - alert: FencepostPaused
        expr: max by (job) (fencepost_installation_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The installation has been paused for an hour.
