# For "promtool test rules".
rule_files: [alerts.yaml]
tests:
  - name: a failover raises nothing
    interval: 15s
    input_series:
      - {series: 'soe_build_info{instance="a"}', values: 1x60}
      - {series: 'soe_raft_leader{instance="a"}', values: 1x20 0x39}
      - {series: 'soe_raft_leader{instance="b"}', values: 0x21 1x38}
      - {series: 'soe_raft_term{instance="b"}', values: 2x21 3x38}
      - {series: 'soe_raft_voters{instance="b"}', values: 3x60}
      - {series: 'soe_raft_voters_alive{instance="b"}', values: 3x20 2x4 3x34}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[15m])
        eval_time: 15m
        exp_samples: []
  - name: each kind of trouble raises its alert, and a healthy cluster hides none
    interval: 1m
    input_series:
      - {series: 'soe_build_info{namespace="production"}', values: 1x20}
      - {series: 'soe_raft_leader{namespace="production"}', values: 0x20}
      - {series: 'soe_raft_voters{namespace="production"}', values: 3x20}
      - {series: 'soe_raft_voters_alive{namespace="production"}', values: 1x20}
      - {series: 'soe_ready{namespace="production"}', values: 0x20}
      - {series: 'soe_raft_term{namespace="production"}', values: 1+1x20}
      - {series: 'soe_raft_store_failing{namespace="production"}', values: 1x20}
      - {series: 'soe_memory_pressure{namespace="production"}', values: 0x17 1 0 0}
      - {series: 'soe_calls_total{namespace="production"}', values: 0+100x20}
      - {series: 'soe_call_errors_total{namespace="production", code="deadline"}', values: 0+10x20}
      - {series: 'soe_app_calls_queued{namespace="production", app="billing"}', values: 2000x20}
      - {series: 'soe_mailbox_waiting{namespace="production", app="mail"}', values: 20000x20}
      - {series: 'soe_mailbox_refused_total{namespace="production", app="mail"}', values: 0+1x20}
      - {series: 'soe_mailbox_parked{namespace="production", app="mail"}', values: 1x20}
      - {series: 'soe_connections_refused_total{namespace="production"}', values: 0+1x20}
      - {series: 'soe_logins_total{namespace="production", result="bad_credentials"}', values: 0+60x20}
      - {series: 'soe_tls_certificate_expiry_timestamp_seconds{namespace="production"}', values: 86400x20}
      - {series: 'soe_build_info{namespace="staging"}', values: 1x20}
      - {series: 'soe_raft_leader{namespace="staging"}', values: 1x20}
      - {series: 'soe_raft_voters{namespace="staging"}', values: 5x20}
      - {series: 'soe_raft_voters_alive{namespace="staging"}', values: 5x20}
      - {series: 'soe_ready{namespace="staging"}', values: 1x20}
      - {series: 'soe_raft_term{namespace="staging"}', values: 900x20}
      - {series: 'soe_raft_store_failing{namespace="staging"}', values: 0x20}
      - {series: 'soe_memory_pressure{namespace="staging"}', values: 0x20}
      - {series: 'soe_calls_total{namespace="staging"}', values: 0+100000x20}
      - {series: 'soe_call_errors_total{namespace="staging", code="deadline"}', values: 0x20}
      - {series: 'soe_app_calls_queued{namespace="staging", app="billing"}', values: 0x20}
      - {series: 'soe_mailbox_waiting{namespace="staging", app="mail"}', values: 0x20}
      - {series: 'soe_mailbox_refused_total{namespace="staging", app="mail"}', values: 0x20}
      - {series: 'soe_mailbox_parked{namespace="staging", app="mail"}', values: 0x20}
      - {series: 'soe_connections_refused_total{namespace="staging"}', values: 0x20}
      - {series: 'soe_logins_total{namespace="staging", result="bad_credentials"}', values: 0x20}
      - {series: 'soe_tls_certificate_expiry_timestamp_seconds{namespace="staging"}', values: 8640000x20}
    promql_expr_test:
      - expr: count by (namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{namespace="production"}', value: 14}]
  - name: a cluster that is wholly gone is named, whatever else is up
    interval: 1m
    input_series:
      - {series: 'soe_build_info{namespace="staging", job="soe"}', values: 1x1500}
      - {series: 'soe_build_info{namespace="production", job="other"}', values: 1x1500}
      - {series: 'soe_build_info{namespace="production", job="soe", instance="a"}', values: 1x9 stale}
      - {series: 'soe_build_info{namespace="production", job="soe", instance="b"}', values: 1x9 stale}
    promql_expr_test:
      - expr: &firing count by (alertname, namespace, job) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: &productionDown [{labels: '{alertname="SOEDown", namespace="production", job="soe"}', value: 1}]
      - {expr: *firing, eval_time: 23h, exp_samples: *productionDown}
      - {expr: *firing, eval_time: 25h, exp_samples: []}
  - name: the only cluster is gone, and its alert does not run out
    interval: 1m
    input_series:
      - {series: 'soe_build_info{namespace="production", job="soe"}', values: 1x9 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 13m, exp_samples: *productionDown}
      - {expr: *firing, eval_time: 25h, exp_samples: [{labels: '{alertname="SOENotScraped"}', value: 1}]}
  - name: nodes that come back at new addresses with a new version raise nothing
    interval: 1m
    input_series:
      - {series: 'soe_build_info{instance="a", version="1"}', values: 1x9 stale}
      - {series: 'soe_build_info{instance="b", version="2"}', values: _x11 1x9}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
  - name: two leaders are an alert only within one cluster
    interval: 1m
    input_series:
      - {series: soe_build_info, values: 1x5}
      - {series: 'soe_raft_leader{namespace="staging", job="soe", instance="a"}', values: 1x5}
      - {series: 'soe_raft_leader{namespace="production", job="soe", instance="b"}', values: 1x5}
      - {series: 'soe_raft_leader{namespace="production", job="soe", instance="c"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="SOESeveralLeaders", namespace="production", job="soe"}', value: 1}]
  - name: a dispatcher warns while its buffer fills, and one without a buffer only when it has paused for long
    interval: 1m
    input_series:
      - {series: soe_build_info, values: 1x12}
      - {series: 'soe_dispatcher_buffer_limit_messages{job="routing"}', values: 50000x12}
      - {series: 'soe_dispatcher_buffer_limit_bytes{job="routing"}', values: 67108864x12}
      - {series: 'soe_dispatcher_buffer_messages{job="routing"}', values: 0+10000x4 0x7}
      - {series: 'soe_dispatcher_buffer_limit_messages{job="plain"}', values: 0x12}
      - {series: 'soe_dispatcher_buffer_limit_bytes{job="plain"}', values: 0x12}
      - {series: 'soe_dispatcher_buffer_messages{job="plain"}', values: 500x12}
      - {series: 'soe_dispatcher_paused{job="plain"}', values: 1x12}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="SOEDispatcherBufferFilling", job="routing"}', value: 1}]}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="SOEDispatcherPaused", job="plain"}', value: 1}]}
  - name: an instance that stays set aside raises an alert, and one that recovers does not
    interval: 1m
    input_series:
      - {series: soe_build_info, values: 1x8}
      - {series: 'soe_instance_set_aside{app="billing", number="2"}', values: 1x8}
      - {series: 'soe_instance_set_aside{app="stock", number="1"}', values: 1x2 0x5}
    promql_expr_test:
      - {expr: 'count by (alertname, app) (ALERTS{alertstate="firing"})', eval_time: 7m, exp_samples: [{labels: '{alertname="SOEInstanceSetAside", app="billing"}', value: 1}]}
