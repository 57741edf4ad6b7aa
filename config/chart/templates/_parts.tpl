{{/* Object names are fixed, because the operator finds its objects by name: a cluster has one install. */}}

{{- define "guard.labels" -}}
app.kubernetes.io/name: disruption-guard
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "guard.clusterMetadata" -}}
name: disruption-guard
labels: {{- include "guard.labels" . | nindent 2 }}
{{- end }}

{{- define "guard.metadata" -}}
namespace: {{ .Release.Namespace }}
{{ include "guard.clusterMetadata" . }}
{{- end }}

{{/* The operator's pods, and not the uninstall hook's. */}}
{{- define "guard.selector" -}}
app.kubernetes.io/name: disruption-guard
app.kubernetes.io/component: operator
{{- end }}

{{- define "guard.pod" -}}
serviceAccountName: disruption-guard
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {{- merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $field := list "priorityClassName" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "guard.container" -}}
{{- with .Values.image -}}
image: {{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root and a path. There is no caBundle: the operator writes it, and an upgrade leaves it alone. */}}
{{- define "guard.webhook" -}}
{{- $root := first . -}}
{{- /* The operator sets this webhook's path, which ends in a token that it generates. */ -}}
{{- $hasToken := eq (last .) "evictions" -}}
name: {{ last . }}.disruptionguard.dev
admissionReviewVersions: [v1]
failurePolicy: Ignore
timeoutSeconds: {{ $root.Values.webhooks.timeoutSeconds }}
clientConfig:
  {{- with $root.Values.webhooks.url }}
  {{- $token := dig "data" "token" "" (lookup "v1" "Secret" $root.Release.Namespace "disruption-guard-webhook") }}
  url: {{ . }}/{{ last $ }}{{ if and $hasToken $token }}/{{ b64dec $token }}{{ end }}
  {{- else }}
  service: {namespace: {{ $root.Release.Namespace }}, name: disruption-guard, port: 443{{ if not $hasToken }}, path: /{{ last . }}{{ end }}}
  {{- end }}
{{- end }}

{{/* policy, webhook or none. */}}
{{- define "guard.poolAdmission" -}}
{{- if .Values.observeOnly -}}
none
{{- else if ne .Values.poolAdmission "auto" -}}
{{ .Values.poolAdmission }}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
policy
{{- else -}}
webhook
{{- end }}
{{- end }}

{{- define "guard.poolUpdates" -}}
- {apiGroups: [karpenter.sh], apiVersions: [v1], resources: [nodepools], operations: [UPDATE]}
{{- end }}

{{/* Admission never delays our own writes, nor any write of a pool that holds nothing of ours. */}}
{{- define "guard.poolConditions" -}}
- name: another-writer
  expression: request.?options.?fieldManager.orValue('') != 'disruption-guard'
- name: holds-something-of-ours
  expression: >-
    [oldObject, object].exists(pool,
    'disruptionguard.dev/orders' in pool.metadata.?annotations.orValue({}) ||
    pool.?spec.?disruption.?budgets.orValue([]).exists(entry, {{ include "guard.marked" . }}))
{{- end }}

{{- define "guard.marked" -}}
string(entry.?nodes.orValue('')).matches('^00[0-9]+$')
{{- end }}

{{/* Takes the root, the kind of role, and the namespace of a Role. */}}
{{- define "guard.binding" -}}
{{- $root := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  {{- with index . 2 }}
  namespace: {{ . }}
  {{- end }}
  {{- include "guard.clusterMetadata" $root | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: disruption-guard}
subjects:
  - {kind: ServiceAccount, namespace: {{ $root.Release.Namespace }}, name: disruption-guard}
{{- end }}
