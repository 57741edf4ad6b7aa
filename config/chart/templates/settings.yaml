{{- /* The operator watches this, so a change needs no restart. */}}
{{- $settings := pick .Values "observeOnly" "annotateNodes" "nodePools" "launchAhead" "limits" "placeholders" | deepCopy }}
{{- $_ := set $settings.placeholders "priorityClass" "disruption-guard-placeholder" }}
{{- range $resource := list "cpu" "memory" }}
{{- $_ := get $settings.limits.headroom $resource | toJson | trimAll "\"" | set $settings.limits.headroom $resource }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "guard.metadata" . | nindent 2 }}
data:
  settings.json: |
    {{- toPrettyJson $settings | nindent 4 }}
