# Prometheus alert rules for collectagent. List this file under `rule_files` in prometheus.yml.
groups:
  - name: collectagent
    rules:
      - alert: CollectagentDead
        expr: collectagent_report_expiry_timestamp_seconds < time()
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "collectagent on {{ $labels.instance }} has stopped, or cannot write its metrics"
          description: Its other metrics are stale. See `systemctl status collectagent`.

      # A pause, and a turn in a rollout, are waited for on purpose, and have their own alerts.
      - alert: CollectagentNotConverged
        expr: |
          collectagent_converged == 0
          unless on (job, instance) collectagent_trouble{kind=~"pause|rollout"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not converged for 30 minutes"
          description: The labels of collectagent_trouble name the cause, and so does `collectagent status`.

      - alert: CollectagentDeploymentFailed
        expr: collectagent_step_failed{kind="deployment"} == 1
        labels: {severity: warning}
        annotations:
          summary: "deployment {{ $labels.name }} has failed on {{ $labels.instance }}"
          description: See `collectagent status` and `collectagent logs`.

      - alert: CollectagentRolledBack
        expr: collectagent_rolled_back == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rejected the newest change"
          description: See `collectagent status` for the reason, and for how the rollback went.

      # An unhealthy server stays out of its pool, and the others carry its load.
      - alert: CollectagentStaysDrained
        expr: collectagent_drained == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has been out of its pool for 15 minutes"
          description: It rejoins once it is healthy. See `collectagent status` for what it waits for.

      - alert: CollectagentRolloutStalled
        expr: collectagent_rollout_status{status!="waiting for a slot"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has held up the rollout of {{ $labels.group }} for 30 minutes"
          description: It keeps its slot until it is healthy. See `collectagent status` there.

      # In a large group the last server waits long, but the queue gets shorter.
      - alert: CollectagentRolloutNotMoving
        expr: |
          count by (group) (collectagent_rollout_status{status="waiting for a slot"})
          >= count by (group) (collectagent_rollout_status{status="waiting for a slot"} offset 30m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "the queue for the rollout of {{ $labels.group }} is not getting shorter"
          description: etcd may be down, or a slot's holder gone. See `collectagent rollout`.

      - alert: CollectagentSignalUndelivered
        expr: collectagent_signals_undelivered > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "a signal from {{ $labels.instance }} is {{ $labels.status }}"
          description: The stack may time out. See `collectagent status` for the server's answer.

      - alert: CollectagentDrift
        expr: collectagent_drifted_files > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "something has changed a rendered file on {{ $labels.instance }}"
          description: See `collectagent status` for which.

      - alert: CollectagentPauseForgotten
        expr: |
          time() - collectagent_pause_start_timestamp_seconds > 24 * 3600
          unless collectagent_pause_end_timestamp_seconds
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been paused for over a day, with no end"
          description: See `collectagent status` for the reason. `collectagent resume` ends it.
