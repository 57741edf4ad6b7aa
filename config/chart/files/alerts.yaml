# Each alert has an entry in the runbook and a test in alerts.test.yaml. Series are aggregated, so that a change of
# leader is not a new alert.
groups:
  - name: disruption-guard
    rules:
      - alert: DisruptionGuardBrakeTripped
        expr: max by (pool) (disruption_guard_braking) == 1
        labels: {severity: critical}
        annotations:
          summary: "The brake has closed pool {{ $labels.pool }}"
          description: "Nodes are being lost faster than the allowance. Drift and consolidation are stopped; the losses are not."
          runbook_url: docs/runbook.md#disruptionguardbraketripped
      - alert: DisruptionGuardSustainedChurn
        expr: |
          count_over_time(
            min by (pool) (disruption_guard_allowance_remaining == 0 and disruption_guard_allowance > 0)[2h:1m]
          ) > 90
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} keeps spending its whole allowance"
          description: "It had none left for more than 90 minutes of the last two hours."
          runbook_url: docs/runbook.md#disruptionguardsustainedchurn
      - alert: DisruptionGuardPendingPods
        expr: max by (guard) (disruption_guard_unschedulable_pods) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods of guard {{ $labels.guard }} cannot be scheduled"
          description: "{{ $value }} pods are waiting for a node, and at least ten have been for five minutes."
          runbook_url: docs/runbook.md#disruptionguardpendingpods
      - alert: DisruptionGuardPdbBlocks
        expr: sum by (code) (disruption_guard_findings{code=~"pdb-blocks|pdb-overlap", severity="error"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A PodDisruptionBudget blocks drains ({{ $labels.code }})"
          description: "Nodes that carry its pods can be neither replaced nor removed."
          runbook_url: docs/runbook.md#disruptionguardpdbblocks
      - alert: DisruptionGuardStuckDrain
        expr: max by (pool) (disruption_guard_longest_drain_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A node of pool {{ $labels.pool }} has been draining for over an hour"
          description: "It began {{ $value | humanizeDuration }} ago, and takes up one node of every budget until it ends."
          runbook_url: docs/runbook.md#disruptionguardstuckdrain
      - alert: DisruptionGuardNodeLostInBlackout
        expr: sum by (pool) (increase(disruption_guard_losses_in_blackout_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} lost a node during a blackout"
          description: "Budgets do not stop expiry, spot reclaims, dead nodes or manual deletion."
          runbook_url: docs/runbook.md#disruptionguardnodelostinblackout
      - alert: DisruptionGuardNotInForce
        expr: |
          min by (guard) (disruption_guard_guard_ready) == 0
          unless max by (guard) (disruption_guard_guard_enforcing) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Guard {{ $labels.guard }} is not in force"
          description: "Its Ready condition has been false for ten minutes, and says why."
          runbook_url: docs/runbook.md#disruptionguardnotinforce
      - alert: DisruptionGuardOperatorDown
        expr: absent(disruption_guard_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "DisruptionGuard has no leader"
          description: "Caps, PDBs and written blackouts still hold. The brake and the surge of single replicas do not."
          runbook_url: docs/runbook.md#disruptionguardoperatordown
      # A dead operator reports nothing, so the second half counts down from what it last said.
      - alert: DisruptionGuardWindowsRunningOut
        expr: |
          min by (pool) (disruption_guard_windows_written_ahead_seconds) < 86400
          or
          max by (pool) (max_over_time(
            (disruption_guard_windows_written_ahead_seconds + timestamp(disruption_guard_windows_written_ahead_seconds))[7d:10m]
          )) - time() < 86400
          and on () absent(disruption_guard_leader == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The windows written on pool {{ $labels.pool }} run out within a day"
          description: "After that, blackouts begin only if the operator is there to write them."
          runbook_url: docs/runbook.md#disruptionguardwindowsrunningout
      - alert: DisruptionGuardWatchFailing
        expr: min by (kind) (disruption_guard_watch_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "DisruptionGuard cannot watch kind {{ $labels.kind }}"
          description: "A replica has failed to list or watch it for five minutes. Limits that depend on it are not loosened until it recovers."
          runbook_url: docs/runbook.md#disruptionguardwatchfailing
      - alert: DisruptionGuardUnreadableObject
        expr: max by (kind, object) (disruption_guard_unreadable_object) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "DisruptionGuard cannot decode {{ $labels.kind }} {{ $labels.object }}"
          description: "Other objects are still reconciled. The log names the field."
          runbook_url: docs/runbook.md#disruptionguardunreadableobject
      - alert: DisruptionGuardUnreadyPodsBlockDrain
        expr: max by (guard) (disruption_guard_pdb_blocked_workloads) > 0
        labels: {severity: warning}
        annotations:
          summary: "Unready pods of guard {{ $labels.guard }} block a drain"
          description: "In {{ $value }} of its workloads, pods that were unready before the disruption keep the guard's PDB at zero."
          runbook_url: docs/runbook.md#disruptionguardunreadypodsblockdrain
      - alert: DisruptionGuardPodsRejected
        expr: max by (guard, webhook) (disruption_guard_pods_rejected) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Admission webhook {{ $labels.webhook }} rejects new pods of guard {{ $labels.guard }}"
          description: "{{ $value }} of its workloads cannot replace a pod that is evicted or lost."
          runbook_url: docs/runbook.md#disruptionguardpodsrejected
      - alert: DisruptionGuardWebhookUnreachable
        expr: min(disruption_guard_webhook_reachable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The API server cannot reach DisruptionGuard's eviction webhook"
          description: "Evictions bypass it, so single replicas are evicted before they have a replacement."
          runbook_url: docs/runbook.md#disruptionguardwebhookunreachable
