# For `promtool test rules`. Each test shows an alert silent where it should be, and firing where it should.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: the brake alerts at once, as one alert across a change of leader, until it releases
    interval: 1m
    input_series:
      - {series: 'disruption_guard_braking{pool="web", pod="a"}', values: 0 0 1 1 stale}
      - {series: 'disruption_guard_braking{pool="web", pod="b"}', values: _ _ _ 1 1 0}
      - {series: 'disruption_guard_braking{pool="batch", pod="a"}', values: 0x5}
    promql_expr_test:
      - eval_time: 1m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardBrakeTripped", alertstate="firing"})
        exp_samples: []
      - eval_time: 3m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardBrakeTripped", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="critical"}', value: 1}]
      - eval_time: 5m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardBrakeTripped", alertstate="firing"})
        exp_samples: []

  - name: an hour with the allowance spent is normal, and two are not
    interval: 1m
    input_series:
      - {series: 'disruption_guard_allowance{pool="web"}', values: 6x120}
      - {series: 'disruption_guard_allowance_remaining{pool="web"}', values: 0x120}
      - {series: 'disruption_guard_allowance{pool="batch"}', values: 6x120}
      - {series: 'disruption_guard_allowance_remaining{pool="batch"}', values: 0x60 5x60}
      - {series: 'disruption_guard_allowance{pool="empty"}', values: 0x120}
      - {series: 'disruption_guard_allowance_remaining{pool="empty"}', values: 0x120}
    promql_expr_test:
      - eval_time: 1h
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardSustainedChurn", alertstate="firing"})
        exp_samples: []
      - eval_time: 2h
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardSustainedChurn", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="warning"}', value: 1}]

  - name: pending pods alert only when they are many and outlast a launch
    interval: 1m
    input_series:
      - {series: 'disruption_guard_unschedulable_pods{guard="shop/shop"}', values: 30x10}
      - {series: 'disruption_guard_unschedulable_pods{guard="blog/quick"}', values: 0x3 30x3 0x3}
      - {series: 'disruption_guard_unschedulable_pods{guard="blog/few"}', values: 9x10}
    promql_expr_test:
      - eval_time: 4m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPendingPods", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPendingPods", alertstate="firing"})
        exp_samples: [{labels: '{guard="shop/shop", severity="warning"}', value: 1}]

  - name: a blocking PDB alerts, and a loose one does not
    interval: 1m
    input_series:
      - {series: 'disruption_guard_findings{code="pdb-blocks", severity="error"}', values: 1x40}
      - {series: 'disruption_guard_findings{code="pdb-overlap", severity="error"}', values: 0x40}
      - {series: 'disruption_guard_findings{code="pdb-too-loose", severity="warning"}', values: 3x40}
    promql_expr_test:
      - eval_time: 29m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPdbBlocks", alertstate="firing"})
        exp_samples: []
      - eval_time: 31m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPdbBlocks", alertstate="firing"})
        exp_samples: [{labels: '{code="pdb-blocks", severity="warning"}', value: 1}]

  - name: a drain of 25 hours alerts from its second hour to its end
    interval: 1m
    input_series:
      - {series: 'disruption_guard_longest_drain_seconds{pool="web"}', values: 0+60x1500 0x5}
    promql_expr_test:
      - eval_time: 59m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardStuckDrain", alertstate="firing"})
        exp_samples: []
      - eval_time: 62m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardStuckDrain", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="warning"}', value: 1}]
      - eval_time: 25h
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardStuckDrain", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="warning"}', value: 1}]
      - eval_time: 25h2m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardStuckDrain", alertstate="firing"})
        exp_samples: []

  - name: a node lost in a blackout alerts for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'disruption_guard_losses_in_blackout_total{pool="web"}', values: 0x5 1x30}
      - {series: 'disruption_guard_losses_in_blackout_total{pool="batch"}', values: 2x5 0x30}
    promql_expr_test:
      - eval_time: 5m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardNodeLostInBlackout", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardNodeLostInBlackout", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="warning"}', value: 1}]
      - eval_time: 25m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardNodeLostInBlackout", alertstate="firing"})
        exp_samples: []

  - name: a guard alerts when it stays out of force, unless it only observes
    interval: 1m
    input_series:
      - {series: 'disruption_guard_guard_enforcing{guard="shop/shop"}', values: 1x21}
      - {series: 'disruption_guard_guard_enforcing{guard="blog/blog"}', values: 1x21}
      - {series: 'disruption_guard_guard_enforcing{guard="shop/observer"}', values: 0x21}
      - {series: 'disruption_guard_guard_ready{guard="shop/observer"}', values: 0x21}
      - {series: 'disruption_guard_guard_ready{guard="shop/shop"}', values: 1 0x20}
      - {series: 'disruption_guard_guard_ready{guard="blog/blog"}', values: 1 0x3 1x16}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardNotInForce", alertstate="firing"})
        exp_samples: []
      - eval_time: 12m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardNotInForce", alertstate="firing"})
        exp_samples: [{labels: '{guard="shop/shop", severity="critical"}', value: 1}]

  - name: a standby alone is an operator that is down, and so is silence
    interval: 1m
    input_series:
      - {series: 'disruption_guard_leader{pod="a"}', values: 1x10 stale}
      - {series: 'disruption_guard_leader{pod="b"}', values: 0x20 stale}
    promql_expr_test:
      - eval_time: 14m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardOperatorDown", alertstate="firing"})
        exp_samples: []
      - eval_time: 17m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardOperatorDown", alertstate="firing"})
        exp_samples: [{labels: '{severity="critical"}', value: 1}]
      - eval_time: 40m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardOperatorDown", alertstate="firing"})
        exp_samples: [{labels: '{severity="critical"}', value: 1}]

  - name: a running operator alerts for a pool that has no room for a day of windows
    interval: 1m
    input_series:
      - {series: 'disruption_guard_leader', values: 1x30}
      - {series: 'disruption_guard_windows_written_ahead_seconds{pool="web"}', values: 40000x30}
      - {series: 'disruption_guard_windows_written_ahead_seconds{pool="batch"}', values: 604800x30}
      - {series: 'disruption_guard_windows_written_ahead_seconds{pool="deleted"}', values: 40000 stale}
    promql_expr_test:
      - eval_time: 10m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWindowsRunningOut", alertstate="firing"})
        exp_samples: []
      - eval_time: 20m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWindowsRunningOut", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="warning"}', value: 1}]

  - name: the windows of a dead operator are counted down
    interval: 1m
    input_series:
      - {series: 'disruption_guard_leader', values: 1x30 stale}
      - {series: 'disruption_guard_windows_written_ahead_seconds{pool="web"}', values: 172800x30 stale}
    promql_expr_test:
      - eval_time: 24h
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWindowsRunningOut", alertstate="firing"})
        exp_samples: []
      - eval_time: 25h
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWindowsRunningOut", alertstate="firing"})
        exp_samples: [{labels: '{pool="web", severity="warning"}', value: 1}]

  - name: a watch that keeps failing on any replica alerts with its kind, and a brief failure does not
    interval: 1m
    input_series:
      - {series: 'disruption_guard_watch_up{kind="Service", pod="a"}', values: 1x12}
      - {series: 'disruption_guard_watch_up{kind="Service", pod="b"}', values: 1 0x8 1x2}
      - {series: 'disruption_guard_watch_up{kind="Pod", pod="a"}', values: 1x3 0x3 1x4}
    promql_expr_test:
      - eval_time: 5m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWatchFailing", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWatchFailing", alertstate="firing"})
        exp_samples: [{labels: '{kind="Service", severity="warning"}', value: 1}]
      - eval_time: 11m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWatchFailing", alertstate="firing"})
        exp_samples: []

  - name: an unreadable object alerts once for all replicas, with its name, until it is repaired
    interval: 1m
    input_series:
      - {series: 'disruption_guard_unreadable_object{kind="NodeClaim", object="web-1", pod="a"}', values: 1x8 stale}
      - {series: 'disruption_guard_unreadable_object{kind="NodeClaim", object="web-1", pod="b"}', values: 1x8 stale}
    promql_expr_test:
      - eval_time: 4m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardUnreadableObject", alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardUnreadableObject", alertstate="firing"})
        exp_samples: [{labels: '{kind="NodeClaim", object="web-1", severity="warning"}', value: 1}]
      - eval_time: 10m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardUnreadableObject", alertstate="firing"})
        exp_samples: []

  - name: unready pods that block a drain alert immediately
    interval: 1m
    input_series:
      - {series: 'disruption_guard_pdb_blocked_workloads{guard="shop/shop"}', values: 0 0 2 0}
      - {series: 'disruption_guard_pdb_blocked_workloads{guard="blog/blog"}', values: 0x3}
    promql_expr_test:
      - eval_time: 1m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardUnreadyPodsBlockDrain", alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardUnreadyPodsBlockDrain", alertstate="firing"})
        exp_samples: [{labels: '{guard="shop/shop", severity="warning"}', value: 1}]
      - eval_time: 3m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardUnreadyPodsBlockDrain", alertstate="firing"})
        exp_samples: []

  - name: rejected pods alert with the name of the webhook, unless the rejection is brief
    interval: 1m
    input_series:
      - {series: 'disruption_guard_pods_rejected{guard="shop/shop", webhook="inject.mesh.example"}', values: 3x5 stale}
      - {series: 'disruption_guard_pods_rejected{guard="blog/blog", webhook="policy.example"}', values: _ _ 1 1 stale}
    promql_expr_test:
      - eval_time: 1m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPodsRejected", alertstate="firing"})
        exp_samples: []
      - eval_time: 3m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPodsRejected", alertstate="firing"})
        exp_samples: [{labels: '{guard="shop/shop", webhook="inject.mesh.example", severity="critical"}', value: 1}]
      - eval_time: 7m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardPodsRejected", alertstate="firing"})
        exp_samples: []

  - name: an unreachable webhook alerts across a change of leader, and one that has not been probed does not
    interval: 1m
    input_series:
      - {series: 'disruption_guard_webhook_reachable{pod="a"}', values: _x10 0x3 stale}
      - {series: 'disruption_guard_webhook_reachable{pod="b"}', values: _x14 0x4 1x2}
    promql_expr_test:
      - eval_time: 9m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWebhookUnreachable", alertstate="firing"})
        exp_samples: []
      - eval_time: 14m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWebhookUnreachable", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWebhookUnreachable", alertstate="firing"})
        exp_samples: [{labels: '{severity="critical"}', value: 1}]
      - eval_time: 20m
        expr: count without (alertname, alertstate) (ALERTS{alertname="DisruptionGuardWebhookUnreachable", alertstate="firing"})
        exp_samples: []
