{{- /* Ports are numbers, since some network plugins take a name for all ports. */}}
{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "stateflows.metadata" (list . "" dict) }}
spec:
  podSelector:
    matchLabels: {{- include "stateflows.selector" (list . "") | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- /* A rule with no peers would let everyone in. */}}
  {{- with $policy.metricsFrom }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: {{ include "stateflows.metricsPort" $ }}}]
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .Values.gateway.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "stateflows.metadata" (list . "gateway" dict) }}
spec:
  podSelector:
    matchLabels: {{- include "stateflows.selector" (list . "gateway") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml $policy.gatewayFrom | nindent 8 }}
      ports: [{port: {{ include "stateflows.gatewayPort" . }}}]
{{- end }}
{{- end }}
