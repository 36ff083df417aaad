# For `promtool test rules`. Each alert has a server that must fire it, and one that must not.
rule_files: [../../etc/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'collectagent_report_expiry_timestamp_seconds{instance="dead"}', values: 120x60}
      - {series: 'collectagent_report_expiry_timestamp_seconds{instance="well"}', values: 120+60x60}
      - {series: 'collectagent_converged{instance="stuck"}', values: 0x60}
      - {series: 'collectagent_trouble{instance="stuck",kind="hook"}', values: 1x60}
      - {series: 'collectagent_converged{instance="well"}', values: 1x20 0x20 1x20}
      - {series: 'collectagent_converged{instance="queued"}', values: 0x60}
      - {series: 'collectagent_trouble{instance="queued",kind="rollout"}', values: 5x60}
      - {series: 'collectagent_step_failed{instance="a",kind="deployment",name="db"}', values: 1x60}
      - {series: 'collectagent_step_failed{instance="a",kind="deployment",name="ok"}', values: 0x60}
      - {series: 'collectagent_step_failed{instance="a",kind="hook",name="10-a"}', values: 1x60}
      - {series: 'collectagent_rolled_back{instance="a"}', values: 1x60}
      - {series: 'collectagent_rolled_back{instance="well"}', values: 0x60}
      - {series: 'collectagent_drained{instance="a"}', values: 1x60}
      - {series: 'collectagent_drained{instance="well"}', values: 0x38 1x12 0x10}
      - {series: 'collectagent_rollout_status{instance="a",group="db",status="holding a slot"}', values: 1x60}
      - {series: 'collectagent_rollout_status{instance="b",group="db",status="waiting for a slot"}', values: 1x60}
      - {series: 'collectagent_rollout_status{instance="c",group="web",status="waiting for a slot"}', values: 1x25 stale}
      - {series: 'collectagent_rollout_status{instance="c",group="web",status="holding a slot"}', values: _x25 1x20 stale}
      - {series: 'collectagent_rollout_status{instance="d",group="web",status="waiting for a slot"}', values: 1x50 stale}
      - {series: 'collectagent_signals_undelivered{instance="a",status="pending"}', values: 1x60}
      - {series: 'collectagent_signals_undelivered{instance="well",status="pending"}', values: 0x45 1x3 0x10}
      - {series: 'collectagent_drifted_files{instance="a"}', values: 2x60}
      - {series: 'collectagent_drifted_files{instance="well"}', values: 0x60}
      - {series: 'collectagent_pause_start_timestamp_seconds{instance="a"}', values: -86000x60}
      - {series: 'collectagent_pause_start_timestamp_seconds{instance="new"}', values: 0x60}
      - {series: 'collectagent_pause_start_timestamp_seconds{instance="timed"}', values: -86000x60}
      - {series: 'collectagent_pause_end_timestamp_seconds{instance="timed"}', values: 86000x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="CollectagentDeploymentFailed",instance="a"}', value: 1}
          - {labels: '{alertname="CollectagentRolledBack",instance="a"}', value: 1}
      - expr: count by (alertname, instance, group) (ALERTS{alertstate="firing"})
        eval_time: 48m
        exp_samples:
          - {labels: '{alertname="CollectagentDead",instance="dead"}', value: 1}
          - {labels: '{alertname="CollectagentNotConverged",instance="stuck"}', value: 1}
          - {labels: '{alertname="CollectagentDeploymentFailed",instance="a"}', value: 1}
          - {labels: '{alertname="CollectagentRolledBack",instance="a"}', value: 1}
          - {labels: '{alertname="CollectagentStaysDrained",instance="a"}', value: 1}
          - {labels: '{alertname="CollectagentRolloutStalled",instance="a",group="db"}', value: 1}
          - {labels: '{alertname="CollectagentRolloutNotMoving",group="db"}', value: 1}
          - {labels: '{alertname="CollectagentSignalUndelivered",instance="a"}', value: 1}
          - {labels: '{alertname="CollectagentDrift",instance="a"}', value: 1}
          - {labels: '{alertname="CollectagentPauseForgotten",instance="a"}', value: 1}
    alert_rule_test:
      - alertname: CollectagentDeploymentFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: deployment, name: db}
            exp_annotations:
              summary: deployment db has failed on a
              description: See `collectagent status` and `collectagent logs`.
