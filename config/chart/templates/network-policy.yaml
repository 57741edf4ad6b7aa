{{- /* Keeps other pods from reaching the webhook port at all. Without it, the token keeps them from causing a write. */}}
{{- with .Values.networkPolicy.apiServerCidrs }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "guard.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "guard.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: webhook}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    - ports: [{port: metrics}]
{{- end }}
