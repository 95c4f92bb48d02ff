# Prometheus rules for Tranche. The thresholds are starting points.
groups:
  - name: tranche
    rules:
      - alert: TrancheHasNoActiveDriver
        # A job whose drivers are all gone has no series, so it is remembered for a day.
        expr: max by (name) (max_over_time(tranche_driver_active[1d])) unless on (name) tranche_driver_active == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No driver is active for {{ $labels.name }}. Its last log line has the cause and the remedy."
      - alert: TrancheIsWaiting
        expr: tranche_waiting == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.name }} commits nothing. `tranche status` says what it waits for."
      - alert: TrancheHearsNothingFromKafka
        expr: time() - tranche_last_tick_timestamp_seconds > 300
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.name }} has not seen its sources' offsets for five minutes."
      - alert: TrancheIsFallingBehind
        expr: max by (name) (tranche_lag_seconds) > 300 and sum by (name) (deriv(tranche_lag_records[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} is over five minutes behind, and the lag is growing. Add executors."
      - alert: TrancheInputIsAboutToExpire
        expr: tranche_lag_records > 0 and predict_linear(tranche_retention_headroom_records[30m], 3600) < 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "Unread records of {{ $labels.topic }} may expire within the hour. Raise the topic's retention."
      - alert: TrancheIsDroppingRecords
        # Lost input is counted over the job's life, so a driver that takes over would seem to add all of it.
        expr: >-
          increase(tranche_dropped_total{reason!="data_loss"}[10m]) > 0
          or max by (name, reason) (tranche_dropped_total{reason="data_loss"})
          > max by (name, reason) (max_over_time(tranche_dropped_total{reason="data_loss"}[1d] offset 10m))
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} dropped records: {{ $labels.reason }}."
      - alert: TrancheStateIsNearItsLimit
        expr: tranche_executor_memory_used_bytes / tranche_executor_memory_limit_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.executor }} is near --memory. Raise it, add executors or set state_ttl."
