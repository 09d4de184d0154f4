# promtool test rules deploy/prometheus/alerts.test.yml
# Each check lists all that is firing, so it also shows what stays quiet. A sample is a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: nothing is scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="StreamCtrNoTrainer"}', value: 1}
          - {labels: '{alertname="StreamCtrNoScorer"}', value: 1}

  - name: a standby takes over, and later fails to
    interval: 1m
    input_series:
      - {series: 'stream_ctr_trainer_active{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1x9 stale}
      - &scorer {series: 'up{job="stream-ctr-scorer", instance="s0"}', values: 1x210}
      - {series: 'stream_ctr_trainer_active{job="stream-ctr-trainer", instance="t2", model="m"}', values: 0x10 1x9 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 26m
        exp_samples: [{labels: '{alertname="StreamCtrNoTrainer"}', value: 1}]

  - name: one scorer goes, and then the other
    interval: 1m
    input_series:
      - &active {series: 'stream_ctr_trainer_active{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1x210}
      - {series: 'up{job="stream-ctr-scorer", instance="s1"}', values: 0x30}
      - {series: 'up{job="stream-ctr-scorer", instance="s2"}', values: 1x14 0x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="StreamCtrProcessDown"}', value: 1}]
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="StreamCtrProcessDown"}', value: 1}
          - {labels: '{alertname="StreamCtrNoScorer"}', value: 1}

  - name: short outages pass, and long ones do not
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_kafka_problem{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1x3 0 1x20}
      - {series: 'stream_ctr_store_problem{job="stream-ctr-scorer", instance="s1", model="m"}', values: 1x3 0x5 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="StreamCtrKafkaUnreachable"}', value: 1}]
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="StreamCtrKafkaUnreachable"}', value: 1}
          - {labels: '{alertname="StreamCtrStoreUnusable"}', value: 1}

  - name: the trainer falls behind
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_lag_seconds{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0+30x60}
      - {series: 'stream_ctr_learned_total{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0+100x60}
      - {series: 'stream_ctr_held{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - expr: *firing
        eval_time: 26m
        exp_samples: [{labels: '{alertname="StreamCtrTrainerBehind"}', value: 1}]

  - name: impressions stop
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_learned_total{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0+100x10 1000x50}
      - {series: 'stream_ctr_held{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - expr: *firing
        eval_time: 46m
        exp_samples: [{labels: '{alertname="StreamCtrNothingLearned"}', value: 1}]

  - name: a hold explains the lag and the standstill
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_held{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1x90}
      - {series: 'stream_ctr_lag_seconds{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0+60x90}
      - {series: 'stream_ctr_learned_total{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1000x90}
      - {series: 'stream_ctr_held_retention_seconds{job="stream-ctr-trainer", instance="t1", model="m"}', values: 25200-60x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 59m
        exp_samples: [{labels: '{alertname="StreamCtrLearningHeld"}', value: 1}]
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="StreamCtrLearningHeld"}', value: 1}
          - {labels: '{alertname="StreamCtrHeldEventsExpiring"}', value: 1}

  - name: drift is told at once, and bad events when they last
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_drift_alarms_total{job="stream-ctr-trainer", instance="t1", model="m", kind="loss_drift"}', values: 0 1x30}
      # After a takeover, an old count is no news.
      - {series: 'stream_ctr_drift_alarms_total{job="stream-ctr-trainer", instance="t2", model="m", kind="score_drift"}', values: _x10 3x20}
      - {series: 'stream_ctr_alert{job="stream-ctr-trainer", instance="t1", model="m", kind="late"}', values: 1x30}
      - {series: 'stream_ctr_alert{job="stream-ctr-trainer", instance="t1", model="m", kind="duplicates"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 1m
        exp_samples: [{labels: '{alertname="StreamCtrDrift"}', value: 1}]
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="StreamCtrBadEvents"}', value: 1}]

  - name: the model goes bad
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_recent_normalized_entropy{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0.99x69 1.01x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 129m, exp_samples: []}
      - expr: *firing
        eval_time: 130m
        exp_samples: [{labels: '{alertname="StreamCtrNoBetterThanAverage"}', value: 1}]

  - name: served scores are near their usual level, too high, right, and too low
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_recent_served_calibration{job="stream-ctr-trainer", instance="t1", model="m"}', values: 2.4x69 2.6x69 2 1.4x69}
      - {series: 'stream_ctr_served_calibration{job="stream-ctr-trainer", instance="t1", model="m"}', values: 2x210}
    promql_expr_test:
      - {expr: *firing, eval_time: 69m, exp_samples: []}
      - expr: *firing
        eval_time: 135m
        exp_samples: [{labels: '{alertname="StreamCtrServedScoresOff"}', value: 1}]
      - {expr: *firing, eval_time: 140m, exp_samples: []}
      - expr: *firing
        eval_time: 205m
        exp_samples: [{labels: '{alertname="StreamCtrServedScoresOff"}', value: 1}]

  - name: one scorer stops following
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1x30}
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-scorer", instance="s1", model="m"}', values: 1x30}
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-scorer", instance="s2", model="m"}', values: 0+60x30}
      - {series: 'stream_ctr_pinned{job="stream-ctr-scorer", instance="s2", model="m"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="StreamCtrScorerBehind"}', value: 1}]

  - name: a model that is old everywhere is not the scorer's fault
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-trainer", instance="t1", model="m"}', values: 0+60x30}
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-scorer", instance="s1", model="m"}', values: 0+60x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a rollback is forgotten
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-trainer", instance="t1", model="m"}', values: 1x130}
      - {series: 'stream_ctr_model_age_seconds{job="stream-ctr-scorer", instance="s1", model="m"}', values: 3600+60x130}
      - {series: 'stream_ctr_pinned{job="stream-ctr-scorer", instance="s1", model="m"}', values: 1x130}
    promql_expr_test:
      - {expr: *firing, eval_time: 119m, exp_samples: []}
      - expr: *firing
        eval_time: 120m
        exp_samples: [{labels: '{alertname="StreamCtrStillPinned"}', value: 1}]

  - name: a few calls have other fields, and then many
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_scorer_calls_total{instance="s1"}', values: 0+100x90}
      - {series: 'stream_ctr_scorer_unknown_field_calls_total{instance="s1"}', values: 0+3x90}
      - {series: 'stream_ctr_scorer_missing_field_calls_total{instance="s1"}', values: 0+3x40 120+20x49}
    promql_expr_test:
      - {expr: *firing, eval_time: 70m, exp_samples: []}
      - expr: *firing
        eval_time: 80m
        exp_samples: [{labels: '{alertname="StreamCtrFieldsDiffer"}', value: 1}]

  - name: requests are refused, which a failing probe is not
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_http_requests_total{path="/v1/rank", status="200"}', values: 0+100x40}
      - {series: 'stream_ctr_http_requests_total{path="/v1/rank", status="401"}', values: 0+1x20 20+10x19}
      - {series: 'stream_ctr_http_requests_total{path="/readyz", status="503"}', values: 0+50x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StreamCtrRequestsFailing"}', value: 1}]

  - name: requests slow down
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_http_request_seconds_bucket{path="/v1/rank", le="0.01"}', values: 0+100x20 2090+90x19}
      - {series: 'stream_ctr_http_request_seconds_bucket{path="/v1/rank", le="0.25"}', values: 0+100x40}
      - {series: 'stream_ctr_http_request_seconds_bucket{path="/v1/rank", le="+Inf"}', values: 0+100x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="StreamCtrRequestsSlow"}', value: 1}]

  - name: a worker is idle, then keeps up, and then stalls
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_worker_records_total{instance="w1", model="m"}', values: 0x20 60000+60000x19 1200000x30}
      - {series: 'stream_ctr_worker_lag_records{instance="w1", model="m"}', values: 0x20 5000x19 65000+60000x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 50m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples: [{labels: '{alertname="StreamCtrWorkerBehind"}', value: 1}]

  - name: blocks are ordered once, and later over and over
    interval: 1m
    input_series:
      - *active
      - *scorer
      - {series: 'stream_ctr_worker_orders_total{instance="w1", model="m"}', values: 0x4 3x35 4+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - expr: *firing
        eval_time: 75m
        exp_samples: [{labels: '{alertname="StreamCtrBlocksSentAgain"}', value: 1}]
