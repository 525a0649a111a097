# Run with `promtool test rules deploy/alerts_test.yml`. Samples are a minute apart.
rule_files: [alerts.yml]

tests:
  - name: a fleet dies among live ones, and is still reported a day later
    interval: 1m
    input_series:
      - {series: 'kinlease_leader{consumer="billing",instance="a"}', values: 1x10 stale}
      - {series: 'kinlease_leader{consumer="billing",instance="b"}', values: 0x10 stale}
      - {series: 'kinlease_leader{consumer="search",instance="c"}', values: 1x1500}
    alert_rule_test:
      - {eval_time: 10m, alertname: KinleaseFleetDown}
      - eval_time: 16m
        alertname: KinleaseFleetDown
        exp_alerts: &fleetDown
          - exp_labels: {consumer: billing, severity: critical}
            exp_annotations:
              summary: "billing has no leader: its clients are gone, crashing or cut off."
              runbook_url: docs/runbook.md#kinleasefleetdown
      - {eval_time: 25h, alertname: KinleaseFleetDown, exp_alerts: *fleetDown}

  - name: a fleet dies while its namesake in another namespace lives
    interval: 1m
    input_series:
      - {series: 'kinlease_leader{consumer="billing",instance="a",namespace="prod"}', values: 1x10 stale}
      - {series: 'kinlease_leader{consumer="billing",instance="b",namespace="staging"}', values: 1x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: KinleaseFleetDown
        exp_alerts:
          - exp_labels: {consumer: billing, namespace: prod, severity: critical}
            exp_annotations:
              summary: "billing has no leader: its clients are gone, crashing or cut off."
              runbook_url: docs/runbook.md#kinleasefleetdown

  - name: the only fleet dies, and comes back on another host
    interval: 1m
    input_series:
      - {series: 'kinlease_leader{consumer="billing",instance="a"}', values: 1x10 stale}
      - {series: 'kinlease_leader{consumer="billing",instance="b"}', values: _x30 1x10}
    alert_rule_test:
      - {eval_time: 25m, alertname: KinleaseFleetDown, exp_alerts: *fleetDown}
      - {eval_time: 25m, alertname: KinleaseNoMetrics}
      - {eval_time: 33m, alertname: KinleaseFleetDown}

  - name: clients run but never lead
    interval: 1m
    input_series:
      - {series: 'kinlease_leader{consumer="billing",instance="a"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: KinleaseFleetDown, exp_alerts: *fleetDown}

  - name: a crash loop has a leader now and then
    interval: 1m
    input_series:
      - {series: 'kinlease_leader{consumer="billing",instance="a"}', values: 1 stale _ _ 1 stale _ _ 1 stale _ _ 1}
    alert_rule_test:
      - {eval_time: 12m, alertname: KinleaseFleetDown, exp_alerts: *fleetDown}

  - name: a start and a change of leader are no alert
    interval: 1m
    input_series:
      - {series: 'kinlease_leader{consumer="billing",instance="a"}', values: 0 1x5 stale}
      - {series: 'kinlease_leader{consumer="billing",instance="b"}', values: 0x7 1x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: KinleaseFleetDown}
      - {eval_time: 8m, alertname: KinleaseFleetDown}
      - {eval_time: 10m, alertname: KinleaseFleetDown}

  - name: nothing is scraped
    interval: 1m
    input_series: []
    alert_rule_test:
      - {eval_time: 5m, alertname: KinleaseNoMetrics}
      - eval_time: 10m
        alertname: KinleaseNoMetrics
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No kinlease metrics are scraped, so no other kinlease alert can fire."
              runbook_url: docs/runbook.md#kinleasenometrics

  - name: a stall moves between clients, and ends
    interval: 1m
    input_series:
      - {series: 'kinlease_trouble{consumer="billing",instance="a",reason="stalled"}', values: 0 0 1 0 0}
      - {series: 'kinlease_trouble{consumer="billing",instance="b",reason="stalled"}', values: 0 0 0 1 0}
      - {series: 'kinlease_trouble{consumer="search",instance="c",reason="retried"}', values: 1x4}
    alert_rule_test:
      - {eval_time: 2m, alertname: KinleaseStalled}
      - eval_time: 3m
        alertname: KinleaseStalled
        exp_alerts:
          - exp_labels: {consumer: billing, severity: critical}
            exp_annotations:
              summary: "billing has a shard or stream that does not advance."
              runbook_url: docs/runbook.md#kinleasestalled
      - {eval_time: 3m, alertname: KinleaseShardParked}
      - {eval_time: 4m, alertname: KinleaseStalled}

  - name: a shard is parked, and mended
    interval: 1m
    input_series:
      - {series: 'kinlease_trouble{consumer="billing",instance="a",reason="parked"}', values: 0 0 1 1 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: KinleaseShardParked}
      - eval_time: 3m
        alertname: KinleaseShardParked
        exp_alerts:
          - exp_labels: {consumer: billing, severity: critical}
            exp_annotations:
              summary: "billing has parked a shard on a record that keeps failing."
              runbook_url: docs/runbook.md#kinleaseshardparked
      - {eval_time: 3m, alertname: KinleaseStalled}
      - {eval_time: 4m, alertname: KinleaseShardParked}

  - name: lag nears the retention, across a handover
    interval: 1m
    input_series:
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="orders",shard="0",epoch="1"}', values: 72000x2 stale}
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="orders",shard="0",epoch="2"}', values: _x3 72000x3 60}
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="refunds",shard="0",epoch="1"}', values: 36000x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: KinleaseLagNearRetention
        exp_alerts: &lagNearRetention
          - exp_labels: {consumer: billing, stream: orders, severity: critical}
            exp_annotations:
              summary: "billing is 20h 0m 0s behind on orders; unread records may expire."
              runbook_url: docs/runbook.md#kinleaselagnearretention
      - {eval_time: 7m, alertname: KinleaseLagNearRetention}

  - name: a shard without lag is not fetched for most of the retention
    interval: 1m
    input_series:
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="orders",shard="0",epoch="1"}', values: 0x5}
      - {series: 'kinlease_shard_fetch_age_seconds{consumer="billing",stream="orders",shard="0",epoch="1"}', values: 72000x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: KinleaseLagNearRetention, exp_alerts: *lagNearRetention}

  - name: lag of ten minutes lasts
    interval: 1m
    input_series:
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="orders",shard="0",epoch="1"}', values: 600x20}
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="refunds",shard="0",epoch="1"}', values: 600x10 1x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: KinleaseFallingBehind}
      - eval_time: 15m
        alertname: KinleaseFallingBehind
        exp_alerts:
          - exp_labels: {consumer: billing, stream: orders, severity: warning}
            exp_annotations:
              summary: "billing is 10m 0s behind on orders."
              runbook_url: docs/runbook.md#kinleasefallingbehind
      - {eval_time: 15m, alertname: KinleaseLagNearRetention}

  - name: a gap is found before the first scrape
    interval: 1m
    input_series:
      - {series: 'kinlease_errors_total{consumer="billing",instance="a",kind="possible_gap"}', values: _x5 1x80}
    alert_rule_test:
      - {eval_time: 4m, alertname: KinleasePossibleGap}
      - eval_time: 5m
        alertname: KinleasePossibleGap
        exp_alerts: &possibleGap
          - exp_labels: {consumer: billing, severity: critical}
            exp_annotations:
              summary: "billing may have missed records that expired unread."
              runbook_url: docs/runbook.md#kinleasepossiblegap
      - {eval_time: 1h, alertname: KinleasePossibleGap, exp_alerts: *possibleGap}
      - {eval_time: 70m, alertname: KinleasePossibleGap}

  - name: a process is scraped once after a gap, and exits
    interval: 1m
    input_series:
      - {series: 'kinlease_errors_total{consumer="billing",instance="a",kind="possible_gap"}', values: 1 stale}
    alert_rule_test:
      - {eval_time: 30m, alertname: KinleasePossibleGap, exp_alerts: *possibleGap}

  - name: a gap is found after hours of running
    interval: 1m
    input_series:
      - {series: 'kinlease_errors_total{consumer="billing",instance="a",kind="possible_gap"}', values: 0x120 1x80}
      - {series: 'kinlease_errors_total{consumer="billing",instance="a",kind="aws"}', values: 0+1x200}
    alert_rule_test:
      - {eval_time: 2h, alertname: KinleasePossibleGap}
      - {eval_time: 122m, alertname: KinleasePossibleGap, exp_alerts: *possibleGap}
      - {eval_time: 190m, alertname: KinleasePossibleGap}

  - name: a restarted process finds as many gaps as the last, between two scrapes
    interval: 1m
    input_series:
      - {series: 'kinlease_errors_total{consumer="billing",instance="a",kind="possible_gap"}', values: 1x130}
      - {series: 'kinlease_records_total{consumer="billing",instance="a"}', values: 0+100x120 0+100x10}
    alert_rule_test:
      - {eval_time: 2h, alertname: KinleasePossibleGap}
      - {eval_time: 122m, alertname: KinleasePossibleGap, exp_alerts: *possibleGap}

  - name: an old gap is not news after a failed scrape, or when its process exits
    interval: 1m
    input_series:
      - {series: 'kinlease_errors_total{consumer="billing",instance="a",kind="possible_gap"}', values: 1x89 stale 1x70 stale}
    alert_rule_test:
      - {eval_time: 91m, alertname: KinleasePossibleGap}
      - {eval_time: 150m, alertname: KinleasePossibleGap}
      - {eval_time: 170m, alertname: KinleasePossibleGap}

  - name: a lease is lost, and others are handed over
    interval: 1m
    input_series:
      - {series: 'kinlease_leases_released_total{consumer="billing",reason="lost"}', values: 0x5 1x30}
      - {series: 'kinlease_leases_released_total{consumer="billing",reason="handed_over"}', values: 0+1x35}
    alert_rule_test:
      - {eval_time: 5m, alertname: KinleaseRecordsRepeated}
      - eval_time: 7m
        alertname: KinleaseRecordsRepeated
        exp_alerts:
          - exp_labels: {consumer: billing, reason: lost, severity: warning}
            exp_annotations:
              summary: "Leases of billing ended as lost, so records may be handled twice."
              runbook_url: docs/runbook.md#kinleaserecordsrepeated
      - {eval_time: 25m, alertname: KinleaseRecordsRepeated}

  - name: DynamoDB throttles one fleet for long, and another once
    interval: 1m
    input_series:
      - {series: 'kinlease_throttles_total{consumer="billing",service="dynamodb"}', values: 0+5x15}
      - {series: 'kinlease_throttles_total{consumer="search",service="dynamodb"}', values: 0 1x14}
      - {series: 'kinlease_throttles_total{consumer="search",service="kinesis"}', values: 0+5x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: KinleaseTablesThrottled
        exp_alerts:
          - exp_labels: {consumer: billing, severity: warning}
            exp_annotations:
              summary: "DynamoDB throttles the checkpoints or heartbeats of billing."
              runbook_url: docs/runbook.md#kinleasetablesthrottled

  - name: shards that nobody holds fall behind, and one client has not heard from the leader for long
    interval: 1m
    input_series:
      - {series: 'kinlease_behind_seconds{consumer="billing",stream="orders",instance="a"}', values: 600x20}
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="orders",shard="0",instance="a"}', values: 0x20}
      - {series: 'kinlease_behind_seconds{consumer="billing",stream="refunds",instance="a"}', values: 15x20}
      - {series: 'kinlease_behind_seconds{consumer="billing",stream="refunds",instance="b"}', values: 72000x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: KinleaseFallingBehind
        exp_alerts: &fallingBehind
          - exp_labels: {consumer: billing, stream: orders, severity: warning}
            exp_annotations:
              summary: "billing is 10m 0s behind on orders."
              runbook_url: docs/runbook.md#kinleasefallingbehind
      - {eval_time: 15m, alertname: KinleaseLagNearRetention}

  - name: a shard is paused for half the retention, while another falls behind
    interval: 1m
    input_series:
      - {series: 'kinlease_behind_seconds{consumer="billing",stream="orders",instance="a"}', values: 42900+60x30}
      - {series: 'kinlease_retention_seconds{consumer="billing",stream="orders",instance="a"}', values: 86400x30}
      - {series: 'kinlease_paused{consumer="billing",stream="orders",by="operator",instance="a"}', values: 1x30}
      - {series: 'kinlease_shard_lag_seconds{consumer="billing",stream="orders",shard="1",instance="a"}', values: 600x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: KinleasePausedNearRetention}
      - eval_time: 11m
        alertname: KinleasePausedNearRetention
        exp_alerts: &pausedNearRetention
          - exp_labels: {consumer: billing, stream: orders, severity: critical}
            exp_annotations:
              summary: "billing is paused on orders, and unread records may expire."
              runbook_url: docs/runbook.md#kinleasepausednearretention
      - {eval_time: 20m, alertname: KinleaseLagNearRetention}
      - {eval_time: 20m, alertname: KinleaseFallingBehind, exp_alerts: *fallingBehind}

  - name: a stream is paused before its watermark is known
    interval: 1m
    input_series:
      - {series: 'kinlease_paused{consumer="billing",stream="orders",by="operator",instance="a"}', values: 1x730}
    alert_rule_test:
      - {eval_time: 11h, alertname: KinleasePausedNearRetention}
      - {eval_time: 726m, alertname: KinleasePausedNearRetention, exp_alerts: *pausedNearRetention}

  - name: a record is skipped before the first scrape, and another later
    interval: 1m
    input_series:
      - {series: 'kinlease_handled_total{consumer="billing",instance="a",outcome="skipped"}', values: 1x40 2x30}
      - {series: 'kinlease_handled_total{consumer="search",instance="b",outcome="acked"}', values: 0+9x70}
    alert_rule_test:
      - eval_time: 1m
        alertname: KinleaseRecordsSkipped
        exp_alerts: &skipped
          - exp_labels: {consumer: billing, severity: warning}
            exp_annotations:
              summary: "billing has skipped records that failed."
              runbook_url: docs/runbook.md#kinleaserecordsskipped
      - {eval_time: 30m, alertname: KinleaseRecordsSkipped}
      - {eval_time: 42m, alertname: KinleaseRecordsSkipped, exp_alerts: *skipped}
      - {eval_time: 60m, alertname: KinleaseRecordsSkipped}
