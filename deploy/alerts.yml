# Prometheus rules for the series of package otelmetrics. Add this file to rule_files.
# A fleet is one value of consumer in one cluster and namespace; you need not have those two labels.
# If a fleet spans clusters or namespaces, remove that label from kinlease:leader:max.
groups:
  - name: kinlease
    rules:
      - record: kinlease:leader:max
        expr: max by (cluster, namespace, consumer) (kinlease_leader)

      # A dead fleet has no series, so each fleet is remembered for a week.
      # Silence KinleaseFleetDown for that long when you retire one.
      - record: kinlease:leader:max_or_zero
        expr: kinlease:leader:max or 0 * last_over_time(kinlease:leader:max[7d])

      # The average also catches a crash loop, which has a leader now and then.
      - alert: KinleaseFleetDown
        expr: avg_over_time(kinlease:leader:max_or_zero[5m]) < 0.5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.consumer }} has no leader: its clients are gone, crashing or cut off."
          runbook_url: docs/runbook.md#kinleasefleetdown

      - alert: KinleaseNoMetrics
        expr: absent(kinlease:leader:max_or_zero)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No kinlease metrics are scraped, so no other kinlease alert can fire.
          runbook_url: docs/runbook.md#kinleasenometrics

      - alert: KinleaseStalled
        expr: sum by (cluster, namespace, consumer) (kinlease_trouble{reason="stalled"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.consumer }} has a shard or stream that does not advance."
          runbook_url: docs/runbook.md#kinleasestalled

      - alert: KinleaseShardParked
        expr: sum by (cluster, namespace, consumer) (kinlease_trouble{reason="parked"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.consumer }} has parked a shard on a record that keeps failing."
          runbook_url: docs/runbook.md#kinleaseshardparked

      # Every client reports the whole stream, and the one that has heard from the leader last reports the least.
      # While no client knows the watermark, the shards that are held or parked stand in for it.
      - record: kinlease:unread_age_seconds:max
        expr: |
          min by (cluster, namespace, consumer, stream) (kinlease_behind_seconds)
          or
          max by (cluster, namespace, consumer, stream) (
            {__name__=~"kinlease_shard_lag_seconds|kinlease_shard_fetch_age_seconds|kinlease_parked_age_seconds"}
          )

      # Half of the stream's retention. That is never under 12 hours, which serves for clients that do not report it.
      - record: kinlease:unread_age_seconds:past_half_retention
        expr: |
          kinlease:unread_age_seconds:max > 12 * 3600
            unless kinlease:unread_age_seconds:max <= min by (cluster, namespace, consumer, stream) (kinlease_retention_seconds) / 2

      - record: kinlease:paused:max
        expr: max by (cluster, namespace, consumer, stream) (kinlease_paused)

      - alert: KinleaseLagNearRetention
        expr: kinlease:unread_age_seconds:past_half_retention unless kinlease:paused:max == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value | humanizeDuration }} behind on {{ $labels.stream }}; unread records may expire."
          runbook_url: docs/runbook.md#kinleaselagnearretention

      # The second case is a stream that has been paused since before its watermark was known.
      - alert: KinleasePausedNearRetention
        expr: |
          kinlease:unread_age_seconds:past_half_retention and kinlease:paused:max == 1
          or
          kinlease:paused:max == 1
            and min_over_time(kinlease:paused:max[12h]) == 1
            and kinlease:paused:max offset 12h == 1
            unless min by (cluster, namespace, consumer, stream) (kinlease_behind_seconds)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.consumer }} is paused on {{ $labels.stream }}, and unread records may expire."
          runbook_url: docs/runbook.md#kinleasepausednearretention

      # A skip may come before the first scrape, as a gap may.
      - alert: KinleaseRecordsSkipped
        expr: |
          max by (cluster, namespace, consumer) (
            increase(kinlease_handled_total{outcome="skipped"}[15m]) > 0
            or
            max_over_time(kinlease_handled_total{outcome="skipped"}[15m]) > 0
              unless last_over_time(kinlease_handled_total{outcome="skipped"}[10m] offset 15m)
            or
            kinlease_handled_total{outcome="skipped"} > 0
              and ignoring (outcome) resets(kinlease_records_total[15m]) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.consumer }} has skipped records that failed."
          runbook_url: docs/runbook.md#kinleaserecordsskipped

      # This fires for an hour after a gap. Most are found at a start, before the first scrape, where increase
      # sees nothing. So any count is news in a series that is new, or whose process has restarted.
      - alert: KinleasePossibleGap
        expr: |
          max by (cluster, namespace, consumer) (
            increase(kinlease_errors_total{kind="possible_gap"}[1h]) > 0
            or
            max_over_time(kinlease_errors_total{kind="possible_gap"}[1h]) > 0
              unless last_over_time(kinlease_errors_total{kind="possible_gap"}[10m] offset 1h)
            or
            kinlease_errors_total{kind="possible_gap"} > 0
              and ignoring (kind) resets(kinlease_records_total[1h]) > 0
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.consumer }} may have missed records that expired unread."
          runbook_url: docs/runbook.md#kinleasepossiblegap

      # A paused or parked shard holds the watermark back, and has an alert of its own. Then the other shards' lag counts.
      - record: kinlease:backlog_seconds:max
        expr: |
          min by (cluster, namespace, consumer, stream) (kinlease_behind_seconds)
            unless kinlease:paused:max == 1
            unless max by (cluster, namespace, consumer, stream) (kinlease_parked_age_seconds)
          or
          max by (cluster, namespace, consumer, stream) (
            kinlease_shard_lag_seconds
              unless on (cluster, namespace, consumer, stream, shard) kinlease_parked_age_seconds
              unless on (cluster, namespace, consumer, stream, instance) kinlease_paused{by="application"} == 1
          )

      - alert: KinleaseFallingBehind
        expr: kinlease:backlog_seconds:max > 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value | humanizeDuration }} behind on {{ $labels.stream }}."
          runbook_url: docs/runbook.md#kinleasefallingbehind

      - alert: KinleaseRecordsRepeated
        expr: |
          sum by (cluster, namespace, consumer, reason) (
            increase(kinlease_leases_released_total{reason=~"lost|drain_timeout"}[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "Leases of {{ $labels.consumer }} ended as {{ $labels.reason }}, so records may be handled twice."
          runbook_url: docs/runbook.md#kinleaserecordsrepeated

      # Where a target has a label "service", as under the Prometheus Operator, ours becomes exported_service.
      - alert: KinleaseTablesThrottled
        expr: |
          sum by (cluster, namespace, consumer) (
            rate(kinlease_throttles_total{service="dynamodb"}[5m])
            or
            rate(kinlease_throttles_total{exported_service="dynamodb"}[5m])
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "DynamoDB throttles the checkpoints or heartbeats of {{ $labels.consumer }}."
          runbook_url: docs/runbook.md#kinleasetablesthrottled
