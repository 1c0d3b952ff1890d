# promtool test rules alerts.test.yaml
# Samples are a minute apart. Each check lists all that fires, so the topologies that it leaves out are quiet.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a spike fires, also of a new kind, and a steady or small rate does not
    interval: 1m
    input_series:
      - {series: 'inquest_cases_opened_total{topology="bad"}', values: 0x70 100+100x10}
      - {series: 'inquest_cases_opened_total{topology="new"}', values: _x70 0+100x10}
      - {series: 'inquest_cases_opened_total{topology="steady"}', values: 0+50x80}
      - {series: 'inquest_cases_opened_total{topology="small"}', values: 0x70 2+2x10}
    promql_expr_test:
      - expr: &firing count without (alertstate, measure, severity, team) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="InquestArrivalSpike", topology="bad"}', value: 1}
          - {labels: '{alertname="InquestArrivalSpike", topology="new"}', value: 1}

  - name: depth is not doubled by a failover, and its alert outlasts one
    interval: 1m
    input_series:
      - {series: 'inquest_unresolved_cases{topology="bad", pod="a"}', values: 101x7 stale}
      - {series: 'inquest_unresolved_cases{topology="bad", pod="b"}', values: _x9 101x3}
      - {series: 'inquest_unresolved_cases{topology="good", pod="a"}', values: 100x12}
      - {series: 'inquest_unresolved_cases{topology="good", pod="b"}', values: 100x12}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="InquestBacklogDeep", topology="bad"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="InquestBacklogDeep", topology="bad"}', value: 1}

  - name: a case is untouched after 15 minutes, until it is acknowledged
    interval: 1m
    input_series:
      - {series: 'inquest_oldest_untouched_case_age_seconds{topology="bad"}', values: 0+60x17 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="InquestCaseUntouched", topology="bad"}', value: 1}
      - {expr: *firing, eval_time: 21m, exp_samples: []}

  - name: one overdue case fires
    interval: 1m
    input_series:
      - {series: 'inquest_overdue_cases{topology="bad", tier="critical"}', values: 1}
      - {series: 'inquest_overdue_cases{topology="good"}', values: 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples:
          - {labels: '{alertname="InquestObjectiveMissed", topology="bad", tier="critical"}', value: 1}

  - name: there are ten minutes to find an owner
    interval: 1m
    input_series:
      - {series: 'inquest_unowned_cases{topology="bad"}', values: 1x10}
      - {series: 'inquest_unowned_cases{topology="good"}', values: 1x8 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="InquestCasesUnowned", topology="bad"}', value: 1}

  - name: one repeat failure fires for a while, and a restart does not
    interval: 1m
    input_series:
      - {series: 'inquest_repeat_failures_total{topology="bad"}', values: 0 1x20}
      - {series: 'inquest_repeat_failures_total{topology="good"}', values: 7 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="InquestRepeatFailures", topology="bad"}', value: 1}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: a lasting pause fires once, and an operator has an hour
    interval: 1m
    input_series:
      - {series: 'inquest_delivery_paused{topology="bad", reason="registry"}', values: 2x60}
      - {series: 'inquest_seconds_without_progress{topology="bad", topic="t"}', values: 0+60x60}
      - {series: 'inquest_delivery_paused{topology="brief", reason="outage"}', values: 2x3 0x60}
      - {series: 'inquest_delivery_paused{topology="meant", reason="operator"}', values: 6x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 59m
        exp_samples:
          - {labels: '{alertname="InquestDeliveryPaused", topology="bad", reason="registry"}', value: 1}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="InquestDeliveryPaused", topology="bad", reason="registry"}', value: 1}
          - {labels: '{alertname="InquestPauseForgotten", topology="meant"}', value: 1}

  - name: one partition that stands still with no pause is stuck
    interval: 1m
    input_series:
      - {series: 'inquest_seconds_without_progress{topology="bad", topic="t", partition="0"}', values: 0+60x7}
      - {series: 'inquest_seconds_without_progress{topology="bad", topic="t", partition="1"}', values: 0x7}
      - {series: 'inquest_delivery_paused{topology="bad", reason="outage"}', values: 0x7}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="InquestDeliveryStuck", topology="bad", topic="t"}', value: 1}

  - name: the partition nearest to expiry counts
    interval: 1m
    input_series:
      - {series: 'inquest_seconds_until_unread_expire{topology="bad", topic="t", partition="0"}', values: 21900-60x10}
      - {series: 'inquest_seconds_until_unread_expire{topology="bad", topic="t", partition="1"}', values: 604800x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="InquestSourceExpiring", topology="bad", topic="t"}', value: 1}

  - name: foreign dead letters can expire only while some are unimported
    interval: 1m
    input_series:
      - {series: 'inquest_seconds_until_unimported_expire{topology="bad", topic="t"}', values: 3600x5}
      - {series: 'inquest_import_lag{topology="bad", topic="t"}', values: 9x5}
      - {series: 'inquest_seconds_until_unimported_expire{topology="done", topic="t"}', values: 3600x5}
      - {series: 'inquest_import_lag{topology="done", topic="t"}', values: 0x5}
      - {series: 'inquest_seconds_until_unimported_expire{topology="far", topic="t"}', values: 604800x5}
      - {series: 'inquest_import_lag{topology="far", topic="t"}', values: 9x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="InquestImportExpiring", topology="bad", topic="t"}', value: 1}

  - name: recovery that stands for ten minutes fires
    interval: 1m
    input_series:
      - {series: 'inquest_plan_paused{topology="bad", plan="p"}', values: 1x10}
      - {series: 'inquest_plan_paused{topology="good", plan="p"}', values: 1x5 0x5}
      - {series: 'inquest_drains_stopped{topology="bad"}', values: 1x10}
      - {series: 'inquest_drains_stopped{topology="good"}', values: 0x10}
      - {series: 'inquest_drains_behind{topology="bad"}', values: 3x10}
      - {series: 'inquest_drains_behind{topology="good"}', values: 3x5 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="InquestPlanStopped", topology="bad", plan="p"}', value: 1}
          - {labels: '{alertname="InquestDrainsStopped", topology="bad"}', value: 1}
          - {labels: '{alertname="InquestDrainsBehind", topology="bad"}', value: 1}

  - name: a controller is missed however it is absent, but not in a failover
    interval: 1m
    input_series:
      - {series: 'inquest_role_active{topology="standby", role="controller"}', values: 0x10}
      - {series: 'inquest_role_active{topology="gone", role="controller"}', values: 1 stale}
      - {series: 'inquest_role_active{topology="never", role="consumer"}', values: 1x10}
      - {series: 'inquest:team{topology="declared", team="t"}', values: 1x10}
      - {series: 'inquest_role_active{topology="good", role="controller", pod="a"}', values: 1x6 stale}
      - {series: 'inquest_role_active{topology="good", role="controller", pod="b"}', values: 0x8 1x1}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="InquestNoController", topology="standby"}', value: 1}
          - {labels: '{alertname="InquestNoController", topology="gone"}', value: 1}
          - {labels: '{alertname="InquestNoController", topology="never"}', value: 1}
          - {labels: '{alertname="InquestNoController", topology="declared"}', value: 1}

  - name: a role that worked is missed, but an idle replica is not
    interval: 1m
    input_series:
      - {series: 'inquest_role_active{topology="bad", role="controller"}', values: 1x10}
      - {series: 'inquest_role_active{topology="bad", role="consumer"}', values: 1 stale}
      - {series: 'inquest_role_active{topology="bad", role="redrive", pod="a"}', values: 1x10}
      - {series: 'inquest_role_active{topology="bad", role="redrive", pod="b"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="InquestRoleMissing", topology="bad", role="consumer"}', value: 1}

  - name: drift names its topic
    interval: 1m
    input_series:
      - {series: 'inquest_topic_drift{topology="bad", topic="bad.dlq"}', values: 1x5}
      - {series: 'inquest_topic_drift{topology="bad", topic="bad.cases"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="InquestTopicDrift", topology="bad", topic="bad.dlq"}', value: 1}

  - name: added partitions fire for an hour, even across a restart
    interval: 1m
    input_series:
      - {series: 'inquest_source_partitions{topology="bad", topic="t", pod="a"}', values: 6x2 stale}
      - {series: 'inquest_source_partitions{topology="bad", topic="t", pod="b"}', values: _x4 12x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="InquestSourceGrew", topology="bad", topic="t"}', value: 1}
      - {expr: *firing, eval_time: 70m, exp_samples: []}

  - name: a rejected command fires, the very first too, and a refused one does not
    interval: 1m
    input_series:
      - {series: 'inquest_commands_total{topology="bad", status="rejected"}', values: 0x4 1x20}
      - {series: 'inquest_commands_total{topology="first", status="rejected"}', values: _x5 1x20}
      - {series: 'inquest_commands_total{topology="good", status="rejected"}', values: 0x25}
      - {series: 'inquest_commands_total{topology="good", status="refused"}', values: 0+1x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="InquestCommandsRejected", topology="bad"}', value: 1}
          - {labels: '{alertname="InquestCommandsRejected", topology="first"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: the closest threshold wins
    interval: 1m
    input_series:
      - {series: 'inquest:threshold{measure="unresolved_cases", topology="a", message_type="m", tier="t"}', values: 1}
      - {series: 'inquest:threshold{measure="unresolved_cases", message_type="m", tier="t"}', values: 2}
      - {series: 'inquest:threshold{measure="unresolved_cases", topology="a", message_type="m"}', values: 3}
      - {series: 'inquest:threshold{measure="unresolved_cases", message_type="m"}', values: 4}
      - {series: 'inquest:threshold{measure="unresolved_cases", topology="a", tier="t"}', values: 5}
      - {series: 'inquest:threshold{measure="unresolved_cases", tier="t"}', values: 6}
      - {series: 'inquest:threshold{measure="unresolved_cases", topology="a"}', values: 7}
      - {series: 'inquest:threshold{measure="unresolved_cases"}', values: 8}
      - {series: 'inquest_unresolved_cases{topology="a", message_type="m", tier="t"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="b", message_type="m", tier="t"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="a", message_type="m", tier="x"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="b", message_type="m", tier="x"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="a", message_type="x", tier="t"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="b", message_type="x", tier="t"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="a", message_type="x", tier="x"}', values: 1}
      - {series: 'inquest_unresolved_cases{topology="b", message_type="x", tier="x"}', values: 1}
    promql_expr_test:
      - expr: max without (measure) (inquest:limit)
        eval_time: 0m
        exp_samples:
          - {labels: '{topology="a", message_type="m", tier="t"}', value: 1}
          - {labels: '{topology="b", message_type="m", tier="t"}', value: 2}
          - {labels: '{topology="a", message_type="m", tier="x"}', value: 3}
          - {labels: '{topology="b", message_type="m", tier="x"}', value: 4}
          - {labels: '{topology="a", message_type="x", tier="t"}', value: 5}
          - {labels: '{topology="b", message_type="x", tier="t"}', value: 6}
          - {labels: '{topology="a", message_type="x", tier="x"}', value: 7}
          - {labels: '{topology="b", message_type="x", tier="x"}', value: 8}

  - name: a threshold can be tighter or looser than the default
    interval: 1m
    input_series:
      - {series: 'inquest:threshold{measure="untouched_seconds", tier="critical"}', values: 60}
      - {series: 'inquest:threshold{measure="untouched_seconds", tier="routine"}', values: 14400}
      - {series: 'inquest_oldest_untouched_case_age_seconds{topology="bad", tier="critical"}', values: 120}
      - {series: 'inquest_oldest_untouched_case_age_seconds{topology="bad", tier="routine"}', values: 3600}
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples:
          - {labels: '{alertname="InquestCaseUntouched", topology="bad", tier="critical"}', value: 1}

  - name: an alert goes to the cases' owner, the topology's team, or the platform
    interval: 1m
    input_series:
      - {series: 'inquest:team{topology="a", team="ledger"}', values: 1}
      - {series: 'inquest_overdue_cases{topology="a", owner="gateway"}', values: 2}
      - {series: 'inquest_overdue_cases{topology="a", owner="other"}', values: 2}
      - {series: 'inquest_overdue_cases{topology="a"}', values: 2}
      - {series: 'inquest_overdue_cases{topology="b"}', values: 2}
    alert_rule_test:
      - alertname: InquestObjectiveMissed
        eval_time: 0m
        exp_alerts:
          - exp_labels: {team: gateway, topology: a, owner: gateway, severity: critical, measure: overdue_cases}
            exp_annotations: &overdue
              summary: "a: 2 cases are past a deadline"
              runbook_url: docs/alerts.md#inquestobjectivemissed
          - exp_labels: {team: ledger, topology: a, owner: other, severity: critical, measure: overdue_cases}
            exp_annotations: *overdue
          - exp_labels: {team: ledger, topology: a, severity: critical, measure: overdue_cases}
            exp_annotations: *overdue
          - exp_labels: {team: platform, topology: b, severity: critical, measure: overdue_cases}
            exp_annotations:
              summary: "b: 2 cases are past a deadline"
              runbook_url: docs/alerts.md#inquestobjectivemissed

  - name: the share that is dead-lettered is over all replicas, and absent when idle
    interval: 1m
    input_series:
      - {series: 'inquest_records_total{topology="a", outcome="dead_lettered", pod="a"}', values: 0+60x9}
      - {series: 'inquest_records_total{topology="a", outcome="delivered", pod="b"}', values: 0+180x9}
      - {series: 'inquest_records_total{topology="idle", outcome="dead_lettered"}', values: 5x9}
    promql_expr_test:
      - expr: inquest:dead_lettered:ratio_rate5m
        eval_time: 9m
        exp_samples:
          - {labels: 'inquest:dead_lettered:ratio_rate5m{topology="a"}', value: 0.25}
