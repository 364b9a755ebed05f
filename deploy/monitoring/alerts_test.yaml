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
  - name: each kind of trouble raises its alert
    interval: 1m
    input_series:
      - {series: soe_raft_leader, values: 0x20}
      - {series: soe_raft_voters, values: 3x20}
      - {series: soe_raft_voters_alive, values: 1x20}
      - {series: soe_ready, values: 0x20}
      - {series: soe_raft_term, values: 1+1x20}
      - {series: soe_raft_store_failing, values: 1x20}
      - {series: soe_memory_pressure, values: 0x17 1 0 0}
      - {series: soe_calls_total, values: 0+100x20}
      - {series: 'soe_call_errors_total{code="deadline"}', values: 0+10x20}
      - {series: 'soe_app_calls_queued{app="billing"}', values: 2000x20}
      - {series: 'soe_mailbox_waiting{app="mail"}', values: 20000x20}
      - {series: 'soe_mailbox_refused_total{app="mail"}', values: 0+1x20}
      - {series: 'soe_mailbox_parked{app="mail"}', values: 1x20}
      - {series: soe_connections_refused_total, values: 0+1x20}
      - {series: 'soe_logins_total{result="bad_credentials"}', values: 0+60x20}
      - {series: soe_tls_certificate_expiry_timestamp_seconds, values: 86400x20}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 15}]
