{{- /* Each runs while the service account still has its rights. If it fails, the release stays, and so does its log. */}}
{{- $hooks := dict }}
{{- if .Values.uninstallHook }}
{{- $_ := set $hooks "uninstall" (dict "event" "pre-delete" "flags" "") }}
{{- end }}
{{- if and .Values.observeOnly .Release.IsUpgrade }}
{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace "disruption-guard" | dig "data" "settings.json" "{}" | fromJson }}
{{- if not (dig "observeOnly" true $stored) }}
{{- $_ := set $hooks "observe-only" (dict "event" "pre-upgrade" "flags" ", --observe-only") }}
{{- end }}
{{- end }}
{{- range $name, $hook := $hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ $.Release.Namespace }}
  name: disruption-guard-{{ $name }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $hook.event }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        app.kubernetes.io/name: disruption-guard
        app.kubernetes.io/component: uninstall
    spec:
      {{- include "guard.pod" $ | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: uninstall
          {{- include "guard.container" $ | nindent 10 }}
          args: [uninstall, --namespace={{ $.Release.Namespace }}{{ $hook.flags }}]
{{- end }}
