# For `promtool test rules`. Each alert is silent just before its time, and alone just after.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x10 0x10}
    promql_expr_test:
      - {eval_time: 11m, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'}
      - eval_time: 14m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctDown"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_ready', values: 1x10 0x20}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctNotReady"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_paused', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 17m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctPaused"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_free_disk_bytes{place="out"}', values: 5x10 3x10}
      - {series: 'quietct_min_free_disk_bytes', values: 2x21}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 17m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctDiskLow"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_oldest_wait_seconds', values: 0+60x40}
    promql_expr_test:
      - {eval_time: 35m, expr: *firing}
      - eval_time: 37m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctBacklog"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_oldest_delivery_wait_seconds', values: 0+60x30}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctDeliveryDelayed"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_refused_total{reason="disk"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctRefusing"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_watched_folders_missing', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 17m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctFolderMissing"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_attention{kind="failed"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctScanFailed"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_attention{kind="parked"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctDeliveryParked"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_attention{kind="held"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctResultHeld"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_attention{kind="stale"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctStaleResult"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: 'quietct_attention{kind="late_slice"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctLateSlice"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: quietct_aborts_total, values: 0x10 5x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctSendersBreakOff"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="quietct"}', values: 1x40}
      - {series: quietct_send_warnings_total, values: 0x10 5x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="QuietctDestinationWarns"}', value: 1}]
