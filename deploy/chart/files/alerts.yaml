# Prometheus rules for one pipeline, whose workers and monitor are scraped as one job.
# The monitor's lag has no label `thread`.
groups:
  - name: freshet.lag
    rules:
      - alert: FreshetLagHigh
        # Records that come with old timestamps are old at once, though the workers keep up.
        expr: |
          max by (job, stage) (freshet_lag_seconds{job="freshet", thread=""}) > 60 # lagSeconds
          unless on (job, stage) freshet_diagnosis{job="freshet", cause="healthy"}
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.stage }} is {{ $value | humanizeDuration }} behind:
            {{ range printf `topk(1, freshet_diagnosis{job="freshet", stage="%s"})` $labels.stage | query }}{{ .Labels.cause }}{{ else }}cause unknown{{ end }}
          runbook_url: docs/runbook.md#freshetlaghigh

      - alert: FreshetPartitionStalled
        expr: |
          count by (job, stage, topic) (max by (job, stage, topic, partition) (freshet_stalled_seconds{job="freshet"}) > 120)
          unless on (job, stage) freshet_diagnosis{job="freshet", cause=~"restoring|no_worker"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $value }} of the partitions of {{ $labels.topic }} stand still:
            {{ range printf `topk(1, freshet_diagnosis{job="freshet", stage="%s"})` $labels.stage | query }}{{ .Labels.cause }}{{ else }}cause unknown{{ end }}
          runbook_url: docs/runbook.md#freshetpartitionstalled

      - alert: FreshetNoWorker
        expr: max by (job, stage) (freshet_workers{job="freshet"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker runs {{ $labels.stage }}
          runbook_url: docs/runbook.md#freshetnoworker

      - alert: FreshetProgressStale
        expr: max by (job) (freshet_progress_age_seconds{job="freshet"}) > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Some rows reflect the sources as they were {{ $value | humanizeDuration }} ago
          runbook_url: docs/runbook.md#freshetprogressstale

      - alert: FreshetMonitorMissing
        expr: max by (job) (freshet_monitor_up{job="freshet"}) == 0 or absent(freshet_monitor_up{job="freshet"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The monitor is down or gets no answer from Kafka, so lag is unknown and the pool does not scale
          runbook_url: docs/runbook.md#freshetmonitormissing

  - name: freshet.workers
    rules:
      - alert: FreshetMemoryHigh
        expr: count by (job) (freshet_memory_pressure{job="freshet"} == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} of the workers are near their memory budget, at which they stop reading"
          runbook_url: docs/runbook.md#freshetmemoryhigh

      - alert: FreshetWorkerClockSkewed
        expr: max by (job, instance) (freshet_hindered{job="freshet", cause="clock"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The clocks of {{ $labels.instance }} and the broker disagree, so its windows do not move
          runbook_url: docs/runbook.md#freshetworkerclockskewed

  - name: freshet.data
    rules:
      - alert: FreshetRecordsLost
        # A worker finds a loss as it starts, which may be before the first scrape.
        expr: |
          sum by (job, topic) (increase(freshet_lost_records_total{job="freshet"}[15m])) > 0
          or sum by (job, topic) (freshet_lost_records_total{job="freshet"} unless freshet_lost_records_total{job="freshet"} offset 15m) > 0
          or sum by (job, topic) (freshet_deleted_unread_records{job="freshet"}) > 0
        labels: { severity: critical }
        annotations:
          summary: Retention has deleted records of {{ $labels.topic }} before they were read
          runbook_url: docs/runbook.md#freshetrecordslost

      - alert: FreshetColumnsWithheldAfterLoss
        expr: |
          count by (job, view, cause) (
            max by (job, view, cause, column) (freshet_withheld_until_seconds{job="freshet", cause!="other_definitions"})
          )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} of the columns of {{ $labels.view }} are withheld because events are missing: {{ $labels.cause }}"
          runbook_url: docs/runbook.md#freshetcolumnswithheldafterloss

      - alert: FreshetColumnsWithheldAfterChange
        # The range bridges a restart of the monitor, which would otherwise reset `for`.
        expr: |
          count by (job, view) (
            max by (job, view, column) (last_over_time(freshet_withheld_until_seconds{job="freshet", cause="other_definitions"}[5m]))
          )
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} of the columns of {{ $labels.view }} are still withheld an hour after a change of definitions"
          runbook_url: docs/runbook.md#freshetcolumnswithheldafterchange

      - alert: FreshetArchiveFailing
        expr: sum by (job) (increase(freshet_archive_failures_total{job="freshet"}[20m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Archivers keep failing, so records wait in Kafka
          runbook_url: docs/runbook.md#freshetarchivefailing

      - alert: FreshetDeadLetters
        expr: |
          sum by (job, topic) (rate(freshet_records_total{job="freshet", outcome="dead_letter"}[5m]))
          / sum by (job, topic) (rate(freshet_records_total{job="freshet"}[5m])) > 0.001
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.topic }} is set aside; the commonest reason is
            {{ range printf `topk(1, sum by (reason) (rate(freshet_dead_letters_total{job="freshet", topic=%q}[5m])))` $labels.topic | query }}{{ .Labels.reason }}{{ end }}
          runbook_url: docs/runbook.md#freshetdeadletters

      - alert: FreshetTopicRejected
        expr: |
          sum by (job, topic) (rate(freshet_records_total{job="freshet", outcome="dead_letter"}[2m])) > 0.1
          and sum by (job, topic) (rate(freshet_records_total{job="freshet", outcome="dead_letter"}[2m]))
          / sum by (job, topic) (rate(freshet_records_total{job="freshet"}[2m])) > 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: >-
            Most of {{ $labels.topic }} is set aside; the commonest reason is
            {{ range printf `topk(1, sum by (reason) (rate(freshet_dead_letters_total{job="freshet", topic=%q}[2m])))` $labels.topic | query }}{{ .Labels.reason }}{{ end }}
          runbook_url: docs/runbook.md#freshettopicrejected

      - alert: FreshetClientClocksSkewed
        expr: |
          sum by (job, topic) (rate(freshet_skewed_total{job="freshet"}[15m]))
          / sum by (job, topic) (rate(freshet_records_total{job="freshet"}[15m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: In {{ $value | humanizePercentage }} of {{ $labels.topic }}, client and server time are over 5 minutes apart
          runbook_url: docs/runbook.md#freshetclientclocksskewed

      - alert: FreshetEventMixChanged
        # The events of each type, against what its share of the six hours before would give. Small counts are chance.
        expr: |
          sum by (job, view, event_type) (increase(freshet_typed_events_total{job="freshet"}[15m])) + 50
          < (job_type:freshet_events:expected15m{job="freshet"} + 50) / 3
          or sum by (job, view, event_type) (increase(freshet_typed_events_total{job="freshet"}[15m])) + 50
          > (job_type:freshet_events:expected15m{job="freshet"} + 50) * 3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The share of {{ $labels.event_type }} in the traffic has changed over threefold
          runbook_url: docs/runbook.md#fresheteventmixchanged

      - alert: FreshetFieldPresenceChanged
        expr: |
          (
            job_field:freshet_field_values:share15m{job="freshet"} < job_field:freshet_field_values:usual_share{job="freshet"} / 2
            and job_field:freshet_field_values:usual_share{job="freshet"}
              * on (job, view, event_type) group_left ()
              sum by (job, view, event_type) (increase(freshet_typed_events_total{job="freshet"}[15m])) > 30
          ) or (
            job_field:freshet_field_values:share15m{job="freshet"} > job_field:freshet_field_values:usual_share{job="freshet"} + 0.5
            and on (job, view, event_type)
              sum by (job, view, event_type) (increase(freshet_typed_events_total{job="freshet"}[15m])) > 30
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.field }} now has a value in {{ $value | humanizePercentage }} of {{ $labels.event_type }} events, unlike before"
          runbook_url: docs/runbook.md#freshetfieldpresencechanged

      - alert: FreshetBadNumbers
        expr: |
          sum by (job, view) (increase(freshet_bad_numbers_total{job="freshet"}[15m]))
          > 30 + 3 * sum by (job, view) (increase(freshet_events_total{job="freshet"}[15m]))
            * sum by (job, view) (increase(freshet_bad_numbers_total{job="freshet"}[6h] offset 1h))
            / sum by (job, view) (increase(freshet_events_total{job="freshet"}[6h] offset 1h))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Far more events than usual have text where the view {{ $labels.view }} needs a number
          runbook_url: docs/runbook.md#freshetbadnumbers

  # "Usual" ends an hour ago, so that an alert lasts for hours before the change has become the usual.
  - name: freshet.baselines
    interval: 1m
    rules:
      - record: job_type:freshet_events:expected15m
        expr: |
          sum by (job, view, event_type) (increase(freshet_typed_events_total{job="freshet"}[6h] offset 1h))
          / on (job) group_left () (sum by (job) (increase(freshet_records_total{job="freshet"}[6h] offset 1h)) > 0)
          * on (job) group_left () sum by (job) (increase(freshet_records_total{job="freshet"}[15m]))
      - record: job_field:freshet_field_values:share15m
        expr: |
          sum by (job, view, event_type, field) (rate(freshet_field_values_total{job="freshet"}[15m]))
          / on (job, view, event_type) group_left () sum by (job, view, event_type) (rate(freshet_typed_events_total{job="freshet"}[15m]))
      - record: job_field:freshet_field_values:usual_share
        expr: |
          sum by (job, view, event_type, field) (rate(freshet_field_values_total{job="freshet"}[6h] offset 1h))
          / on (job, view, event_type) group_left () sum by (job, view, event_type) (rate(freshet_typed_events_total{job="freshet"}[6h] offset 1h))
