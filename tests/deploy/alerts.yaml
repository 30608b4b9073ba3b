# For `promtool test rules`: each alert stays quiet on what only looks like its trouble, and fires on the trouble.
rule_files: [../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: lag
    interval: 1m
    input_series:
      # A spike that the pool clears in time, and then lag that stays.
      - { series: 'freshet_lag_seconds{job="freshet",stage="ingest",partition="0"}', values: "1x4 90x3 1x10 180x20" }
      - { series: 'freshet_diagnosis{job="freshet",stage="ingest",cause="registry_failing"}', values: "1x40" }
      # Old timestamps, which the workers keep up with.
      - { series: 'freshet_lag_seconds{job="freshet",stage="compute",partition="0"}', values: "9000x40" }
      - { series: 'freshet_diagnosis{job="freshet",stage="compute",cause="healthy"}', values: "1x40" }
      - { series: 'freshet_lag_seconds{job="freshet",stage="ingest",partition="0",thread="ingest-0"}', values: "500x40" }
    alert_rule_test:
      - { eval_time: 8m, alertname: FreshetLagHigh }
      - eval_time: 30m
        alertname: FreshetLagHigh
        exp_alerts:
          - exp_labels: { job: freshet, stage: ingest, severity: critical }
            exp_annotations:
              summary: "ingest is 3m 0s behind: registry_failing"
              runbook_url: docs/runbook.md#freshetlaghigh

  - name: stalls
    interval: 1m
    input_series:
      - { series: 'freshet_stalled_seconds{job="freshet",stage="ingest",topic="clicks",partition="1"}', values: "0x10 0+60x10" }
      - { series: 'freshet_stalled_seconds{job="freshet",stage="ingest",topic="clicks",partition="2"}', values: "0x20" }
      - { series: 'freshet_diagnosis{job="freshet",stage="ingest",cause="stalled"}', values: "1x20" }
      - { series: 'freshet_stalled_seconds{job="freshet",stage="compute",topic="journal",partition="0"}', values: "0+60x20" }
      - { series: 'freshet_diagnosis{job="freshet",stage="compute",cause="restoring"}', values: "1x20" }
    alert_rule_test:
      - { eval_time: 10m, alertname: FreshetPartitionStalled }
      - eval_time: 18m
        alertname: FreshetPartitionStalled
        exp_alerts:
          - exp_labels: { job: freshet, stage: ingest, topic: clicks, severity: critical }
            exp_annotations:
              summary: "1 of the partitions of clicks stand still: stalled"
              runbook_url: docs/runbook.md#freshetpartitionstalled

  - name: workers, each with a short spell of its trouble at minute 5 and a lasting one from minute 17
    interval: 1m
    input_series:
      - { series: 'freshet_workers{job="freshet",stage="compute"}', values: "2x4 0 2x10 0x20" }
      - { series: 'freshet_progress_age_seconds{job="freshet",thread="compute-0"}', values: "3x4 400 3x10 600x20" }
      - { series: 'freshet_memory_pressure{job="freshet",instance="a"}', values: "0x4 1 0x10 1x20" }
      - { series: 'freshet_hindered{job="freshet",instance="a",cause="clock"}', values: "0x4 1 0x10 1x20" }
      - { series: 'freshet_hindered{job="freshet",instance="b",cause="restoring"}', values: "1x40" }
    alert_rule_test:
      - { eval_time: 5m, alertname: FreshetNoWorker }
      - { eval_time: 5m, alertname: FreshetProgressStale }
      - { eval_time: 5m, alertname: FreshetMemoryHigh }
      - { eval_time: 5m, alertname: FreshetWorkerClockSkewed }
      - eval_time: 30m
        alertname: FreshetNoWorker
        exp_alerts:
          - exp_labels: { job: freshet, stage: compute, severity: critical }
            exp_annotations: { summary: No worker runs compute, runbook_url: "docs/runbook.md#freshetnoworker" }
      - eval_time: 30m
        alertname: FreshetProgressStale
        exp_alerts:
          - exp_labels: { job: freshet, severity: critical }
            exp_annotations:
              summary: Some rows reflect the sources as they were 10m 0s ago
              runbook_url: docs/runbook.md#freshetprogressstale
      - eval_time: 30m
        alertname: FreshetMemoryHigh
        exp_alerts:
          - exp_labels: { job: freshet, severity: warning }
            exp_annotations:
              summary: 1 of the workers are near their memory budget, at which they stop reading
              runbook_url: docs/runbook.md#freshetmemoryhigh
      - eval_time: 30m
        alertname: FreshetWorkerClockSkewed
        exp_alerts:
          - exp_labels: { job: freshet, instance: a, severity: critical }
            exp_annotations:
              summary: The clocks of a and the broker disagree, so its windows do not move
              runbook_url: docs/runbook.md#freshetworkerclockskewed

  - name: a monitor that restarts, then loses Kafka, then is gone
    interval: 1m
    input_series:
      - { series: 'freshet_monitor_up{job="freshet"}', values: "1x4 stale 0 1x4 0x9 1x4 stale" }
    alert_rule_test:
      - { eval_time: 6m, alertname: FreshetMonitorMissing }
      - eval_time: 18m
        alertname: FreshetMonitorMissing
        exp_alerts: &missing
          - exp_labels: { job: freshet, severity: critical }
            exp_annotations:
              summary: The monitor is down or gets no answer from Kafka, so lag is unknown and the pool does not scale
              runbook_url: docs/runbook.md#freshetmonitormissing
      - { eval_time: 25m, alertname: FreshetMonitorMissing }
      - { eval_time: 35m, alertname: FreshetMonitorMissing, exp_alerts: *missing }

  - name: losses, found by a running worker, by a new one, and by the monitor
    interval: 1m
    input_series:
      - { series: 'freshet_lost_records_total{job="freshet",topic="clicks",instance="a"}', values: "0x19 7x120" }
      - { series: 'freshet_lost_records_total{job="freshet",topic="clicks",instance="b"}', values: "_x60 9x80" }
      - { series: 'freshet_deleted_unread_records{job="freshet",topic="clicks"}', values: "0x99 5x20" }
    alert_rule_test:
      - { eval_time: 10m, alertname: FreshetRecordsLost }
      - eval_time: 22m
        alertname: FreshetRecordsLost
        exp_alerts: &lost
          - exp_labels: { job: freshet, topic: clicks, severity: critical }
            exp_annotations:
              summary: Retention has deleted records of clicks before they were read
              runbook_url: docs/runbook.md#freshetrecordslost
      - { eval_time: 50m, alertname: FreshetRecordsLost }
      - { eval_time: 62m, alertname: FreshetRecordsLost, exp_alerts: *lost }
      - { eval_time: 90m, alertname: FreshetRecordsLost }
      - { eval_time: 102m, alertname: FreshetRecordsLost, exp_alerts: *lost }

  - name: a change withholds columns from minute 0, the monitor restarts at minute 30, and a loss lasts from minute 70 to 80
    interval: 1m
    input_series:
      - { series: 'freshet_withheld_until_seconds{job="freshet",instance="a",view="user",column="ctr_24h",cause="other_definitions"}', values: "86400x29 stale" }
      - { series: 'freshet_withheld_until_seconds{job="freshet",instance="b",view="user",column="ctr_24h",cause="other_definitions"}', values: "_x32 86400x48 stale" }
      # Reprocessed within the hour.
      - { series: 'freshet_withheld_until_seconds{job="freshet",view="item",column="orders_7d",cause="other_definitions"}', values: "604800x45 stale" }
      - { series: 'freshet_withheld_until_seconds{job="freshet",view="user",column="clicks_1h",cause="source_loss"}', values: "_x70 7800x10 stale" }
      - { series: 'freshet_withheld_until_seconds{job="freshet",view="user",column="clicks_24h",cause="source_loss"}', values: "_x70 90600x10 stale" }
    alert_rule_test:
      - { eval_time: 59m, alertname: FreshetColumnsWithheldAfterChange }
      - { eval_time: 65m, alertname: FreshetColumnsWithheldAfterLoss }
      - eval_time: 75m
        alertname: FreshetColumnsWithheldAfterChange
        exp_alerts:
          - exp_labels: { job: freshet, view: user, severity: warning }
            exp_annotations:
              summary: 1 of the columns of user are still withheld an hour after a change of definitions
              runbook_url: docs/runbook.md#freshetcolumnswithheldafterchange
      - eval_time: 75m
        alertname: FreshetColumnsWithheldAfterLoss
        exp_alerts:
          - exp_labels: { job: freshet, view: user, cause: source_loss, severity: critical }
            exp_annotations:
              summary: "2 of the columns of user are withheld because events are missing: source_loss"
              runbook_url: docs/runbook.md#freshetcolumnswithheldafterloss
      - { eval_time: 90m, alertname: FreshetColumnsWithheldAfterChange }
      - { eval_time: 90m, alertname: FreshetColumnsWithheldAfterLoss }

  - name: a trickle of bad records, and from minute 40 a flood
    interval: 1m
    input_series:
      - { series: 'freshet_records_total{job="freshet",topic="clicks",outcome="kept"}', values: "0+9500x100" }
      - { series: 'freshet_records_total{job="freshet",topic="clicks",outcome="dead_letter"}', values: "0+1x40 540+500x60" }
      - { series: 'freshet_dead_letters_total{job="freshet",topic="clicks",reason="malformed"}', values: "0+1x100" }
      - { series: 'freshet_dead_letters_total{job="freshet",topic="clicks",reason="no_key"}', values: "0x40 499+499x60" }
      - { series: 'freshet_skewed_total{job="freshet",topic="clicks"}', values: "0+400x40 21000+5000x60" }
    alert_rule_test:
      - { eval_time: 39m, alertname: FreshetDeadLetters }
      - { eval_time: 39m, alertname: FreshetClientClocksSkewed }
      - eval_time: 80m
        alertname: FreshetDeadLetters
        exp_alerts:
          - exp_labels: { job: freshet, topic: clicks, severity: warning }
            exp_annotations:
              summary: 5% of clicks is set aside; the commonest reason is no_key
              runbook_url: docs/runbook.md#freshetdeadletters
      - eval_time: 80m
        alertname: FreshetClientClocksSkewed
        exp_alerts:
          - exp_labels: { job: freshet, topic: clicks, severity: warning }
            exp_annotations:
              summary: In 50% of clicks, client and server time are over 5 minutes apart
              runbook_url: docs/runbook.md#freshetclientclocksskewed

  - name: an archiver fails once at minute 10, and again and again from minute 60
    interval: 1m
    input_series:
      - { series: 'freshet_archive_failures_total{job="freshet"}', values: "0x9 1x49 2+1x40" }
    alert_rule_test:
      - { eval_time: 45m, alertname: FreshetArchiveFailing }
      - eval_time: 95m
        alertname: FreshetArchiveFailing
        exp_alerts:
          - exp_labels: { job: freshet, severity: warning }
            exp_annotations:
              summary: Archivers keep failing, so records wait in Kafka
              runbook_url: docs/runbook.md#freshetarchivefailing

  - name: at minute 20 a release breaks a small topic, while a large one has more dead letters for another reason
    interval: 1m
    input_series:
      - { series: 'freshet_records_total{job="freshet",topic="views",outcome="kept"}', values: "0+9000000x30" }
      - { series: 'freshet_records_total{job="freshet",topic="views",outcome="dead_letter"}', values: "0+900x30" }
      - { series: 'freshet_dead_letters_total{job="freshet",topic="views",reason="no_key"}', values: "0+900x30" }
      - { series: 'freshet_records_total{job="freshet",topic="orders",outcome="kept"}', values: "0+100x20 2002+2x9" }
      - { series: 'freshet_records_total{job="freshet",topic="orders",outcome="dead_letter"}', values: "0x20 98+98x9" }
      - { series: 'freshet_dead_letters_total{job="freshet",topic="orders",reason="bad_time"}', values: "0x20 98+98x9" }
    alert_rule_test:
      - { eval_time: 20m, alertname: FreshetTopicRejected }
      - eval_time: 26m
        alertname: FreshetTopicRejected
        exp_alerts:
          - exp_labels: { job: freshet, topic: orders, severity: critical }
            exp_annotations:
              summary: Most of orders is set aside; the commonest reason is bad_time
              runbook_url: docs/runbook.md#freshettopicrejected

  - name: tenfold traffic from minute 420, which changes no share; at 460 a release renames a type and a field
    interval: 1m
    input_series:
      - { series: 'freshet_records_total{job="freshet",topic="all",outcome="kept"}', values: "0+1000x420 430000+10000x100" }
      - { series: 'freshet_typed_events_total{job="freshet",view="user",event_type="click"}', values: "0+100x420 43000+1000x39 82000x60" }
      - { series: 'freshet_typed_events_total{job="freshet",view="user",event_type="order"}', values: "0+10x420 4300+100x100" }
      - { series: 'freshet_field_values_total{job="freshet",view="user",event_type="order",field="price"}', values: "0+9x420 3870+90x39 7380x60" }
      - { series: 'freshet_field_values_total{job="freshet",view="user",event_type="order",field="item_id"}', values: "0+10x420 4300+100x100" }
      # So rare that its absence is chance.
      - { series: 'freshet_typed_events_total{job="freshet",view="user",event_type="refund"}', values: "0x100 3x420" }
      - { series: 'freshet_events_total{job="freshet",view="user"}', values: "0+110x420 47300+1100x100" }
      - { series: 'freshet_bad_numbers_total{job="freshet",view="user"}', values: "0+1x420 430+10x39 920+100x60" }
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshetEventMixChanged }
      - { eval_time: 459m, alertname: FreshetEventMixChanged }
      - { eval_time: 459m, alertname: FreshetFieldPresenceChanged }
      - { eval_time: 459m, alertname: FreshetBadNumbers }
      - eval_time: 490m
        alertname: FreshetEventMixChanged
        exp_alerts:
          - exp_labels: { job: freshet, view: user, event_type: click, severity: warning }
            exp_annotations:
              summary: The share of click in the traffic has changed over threefold
              runbook_url: docs/runbook.md#fresheteventmixchanged
      - eval_time: 490m
        alertname: FreshetFieldPresenceChanged
        exp_alerts:
          - exp_labels: { job: freshet, view: user, event_type: order, field: price, severity: warning }
            exp_annotations:
              summary: price now has a value in 0% of order events, unlike before
              runbook_url: docs/runbook.md#freshetfieldpresencechanged
      - eval_time: 490m
        alertname: FreshetBadNumbers
        exp_alerts:
          - exp_labels: { job: freshet, view: user, severity: warning }
            exp_annotations:
              summary: Far more events than usual have text where the view user needs a number
              runbook_url: docs/runbook.md#freshetbadnumbers
