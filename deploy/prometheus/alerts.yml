# docs/operations.md has a section for each alert, under its name.
groups:
  - name: stream-ctr-processes
    rules:
      - alert: StreamCtrNoTrainer
        expr: >-
          max by (model) (stream_ctr_trainer_active{job="stream-ctr-trainer"}) == 0
          or absent(stream_ctr_trainer_active{job="stream-ctr-trainer"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No trainer is active."}
      - alert: StreamCtrNoScorer
        expr: max(up{job="stream-ctr-scorer"}) == 0 or absent(up{job="stream-ctr-scorer"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No HTTP scorer answers."}
      - alert: StreamCtrProcessDown
        expr: up{job=~"stream-ctr-.+"} == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: StreamCtrKafkaUnreachable
        expr: stream_ctr_kafka_problem == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot read Kafka."}
      - alert: StreamCtrStoreUnusable
        expr: stream_ctr_store_problem == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot use the store."}

  - name: stream-ctr-training
    rules:
      - alert: StreamCtrTrainerBehind
        expr: >-
          max by (model) (stream_ctr_lag_seconds{job="stream-ctr-trainer"}) > 300
          unless on (model) stream_ctr_held == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} is {{ $value | humanizeDuration }} behind Kafka."}
      - alert: StreamCtrNothingLearned
        expr: >-
          max by (model) (rate(stream_ctr_learned_total{job="stream-ctr-trainer"}[5m])) == 0
          unless on (model) stream_ctr_held == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} has stopped learning."}
      - alert: StreamCtrLearningHeld
        expr: max by (model) (stream_ctr_held{job="stream-ctr-trainer"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The click guard is holding {{ $labels.model }}."}
      - alert: StreamCtrHeldEventsExpiring
        expr: min by (model) (stream_ctr_held_retention_seconds{job="stream-ctr-trainer"}) < 6 * 3600
        labels: {severity: critical}
        annotations: {summary: "Kafka deletes held impressions in {{ $value | humanizeDuration }}."}
      - alert: StreamCtrBadEvents
        expr: max by (model, kind) (stream_ctr_alert{job="stream-ctr-trainer", kind!~".+_drift"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The trainer of {{ $labels.model }} reports {{ $labels.kind }}."}

  - name: stream-ctr-workers
    rules:
      - alert: StreamCtrWorkerBehind
        expr: stream_ctr_worker_lag_records / rate(stream_ctr_worker_records_total[5m]) > 120
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has over 2 minutes of impressions to encode."}
      - alert: StreamCtrBlocksSentAgain
        expr: sum by (model) (increase(stream_ctr_worker_orders_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The trainer of {{ $labels.model }} keeps asking for blocks again."}

  - name: stream-ctr-quality
    rules:
      - alert: StreamCtrDrift
        expr: max by (model, kind) (increase(stream_ctr_drift_alarms_total{job="stream-ctr-trainer"}[15m])) > 0
        labels: {severity: info}
        annotations: {summary: "The trainer of {{ $labels.model }} reports {{ $labels.kind }}."}
      - alert: StreamCtrNoBetterThanAverage
        expr: max by (model) (stream_ctr_recent_normalized_entropy{job="stream-ctr-trainer"}) > 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} predicts worse than the click rate does."}
      - alert: StreamCtrServedScoresOff
        # Against its usual level, which is a little over 1, as the winner of a ranking is often overrated.
        expr: >-
          abs(max by (model) (stream_ctr_recent_served_calibration{job="stream-ctr-trainer"}
          / stream_ctr_served_calibration) - 1) > 0.25
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The scores that were served have parted from the clicks."}

  - name: stream-ctr-scoring
    rules:
      - alert: StreamCtrScorerBehind
        expr: >-
          stream_ctr_model_age_seconds{job="stream-ctr-scorer"}
          - on (model) group_left min by (model) (stream_ctr_model_age_seconds{job="stream-ctr-trainer"})
          > 120
          unless on (instance) stream_ctr_pinned == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves an old version of {{ $labels.model }}."}
      - alert: StreamCtrStillPinned
        expr: max by (model) (stream_ctr_pinned) == 1
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "Scorers are still pinned to an earlier version of {{ $labels.model }}."}
      - alert: StreamCtrFieldsDiffer
        expr: >-
          sum(rate(stream_ctr_scorer_unknown_field_calls_total[5m])) / sum(rate(stream_ctr_scorer_calls_total[5m])) > 0.05
          or sum(rate(stream_ctr_scorer_missing_field_calls_total[5m])) / sum(rate(stream_ctr_scorer_calls_total[5m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Rankers send other fields than the producers log."}
      - alert: StreamCtrRequestsFailing
        expr: >-
          sum(rate(stream_ctr_http_requests_total{path=~"/v1/(rank|score)", status=~"[45].."}[5m]))
          / sum(rate(stream_ctr_http_requests_total{path=~"/v1/(rank|score)"}[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value | humanizePercentage }} of requests get no scores."}
      - alert: StreamCtrRequestsSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(stream_ctr_http_request_seconds_bucket{path=~"/v1/(rank|score)"}[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The slowest 1% of requests take over {{ $value | humanizeDuration }}."}
