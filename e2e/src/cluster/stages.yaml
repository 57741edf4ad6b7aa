# What KWOK does in place of kubelets. The harness substitutes POD_READY and POD_STOP.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: node-boots}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  # It boots once, so a node that a scenario kills stays NotReady.
  selector:
    matchExpressions:
    - {key: .status.phase, operator: NotIn, values: [Running]}
  next:
    statusTemplate: |
      phase: Running
      conditions:
      - type: Ready
        status: "True"
        reason: KubeletReady
        lastHeartbeatTime: {{ Now | Quote }}
        lastTransitionTime: {{ Now | Quote }}
      capacity:
      {{ YAML .status.allocatable 1 }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-starts}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.phase, operator: In, values: [Pending]}
  # A stale event can run this stage again and cancel the next. The message has nanoseconds, so the repeat still changes
  # the pod, and its event schedules the next stage again.
  next:
    statusTemplate: |
      phase: Running
      message: {{ Now | Quote }}
      startTime: {{ Now | Quote }}
      conditions:
      - {type: Ready, status: "False", reason: ContainersNotReady, lastTransitionTime: {{ Now | Quote }} }
      containerStatuses:
      {{ range .spec.containers }}
      - {name: {{ .name | Quote }}, image: {{ .image | Quote }}, ready: false, state: {running: {startedAt: {{ Now | Quote }} } } }
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-turns-ready}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.phase, operator: In, values: [Running]}
    - {key: '.status.conditions[] | select(.type == "Ready") | .reason', operator: In, values: [ContainersNotReady]}
  delay:
    durationMilliseconds: POD_READY
    durationFrom: {expressionFrom: '.metadata.annotations["e2e.disruptionguard.dev/ready-after"]'}
  next:
    patches:
    # The test operation fails a pending stage if its pod was marked unready in the meantime.
    - subresource: status
      type: json
      template: |
        {{ range $index, $condition := .status.conditions }}{{ if eq $condition.type "Ready" }}
        - {op: test, path: /status/conditions/{{ $index }}/reason, value: ContainersNotReady}
        - op: replace
          path: /status/conditions/{{ $index }}
          value: {type: Ready, status: "True", lastTransitionTime: {{ Now | Quote }} }
        {{ end }}{{ end }}
        {{ range $index, $_ := .status.containerStatuses }}
        - {op: replace, path: /status/containerStatuses/{{ $index }}/ready, value: true}
        {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-stops}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  # An unreachable node has no kubelet to confirm that its pods have stopped.
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
    - {key: '.status.conditions[]? | select(.type == "Ready") | .reason', operator: NotIn, values: [NodeNotReady]}
  delay:
    durationMilliseconds: POD_STOP
    durationFrom: {expressionFrom: '.metadata.annotations["e2e.disruptionguard.dev/stop-after"]'}
  next: {delete: true}
