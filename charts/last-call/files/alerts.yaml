groups:
  - name: last-call
    rules:
      - alert: LastCallNotArmed
        expr: (last_call_armed == 0 unless last_call_passive == 1) or up{job="last-call"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: last-call would not drain {{ $labels.node }}. last-call status says why.
      - alert: LastCallPassive
        expr: last_call_passive == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: last-call on {{ $labels.node }} is in a dry run, or is set not to drain on a preemption.
      - alert: LastCallSourceDown
        expr: last_call_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: last-call on {{ $labels.node }} would miss a notice from {{ $labels.source }}.
      - alert: LastCallDrainIncomplete
        expr: increase(last_call_drains_total{outcome="incomplete"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A drain of {{ $labels.node }} ended with pods left. The Node's Events name them.
      - alert: LastCallBudgetOverridden
        expr: increase(last_call_budget_overrides_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: last-call deleted pods on {{ $labels.node }} against their disruption budget.
      - alert: LastCallOutage
        expr: time() - max_over_time(last_call_outage_timestamp_seconds[15m]) < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: The drain of {{ $labels.node }} left {{ $labels.workload_kind }} {{ $labels.workload_namespace }}/{{ $labels.workload }} with no Ready pod.
