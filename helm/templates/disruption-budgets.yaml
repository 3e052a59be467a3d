{{- if .Values.disruptionBudget.enabled }}
{{- range $role := include "stateflows.services" . | splitList " " }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "stateflows.metadata" (list $ $role dict) }}
spec:
  maxUnavailable: {{ toJson $.Values.disruptionBudget.maxUnavailable }}
  {{- /* A worker is not ready while it takes over from one that was evicted, and must not follow it then. */}}
  unhealthyPodEvictionPolicy: {{ eq $role "worker" | ternary "IfHealthyBudget" "AlwaysAllow" }}
  selector:
    matchLabels: {{- include "stateflows.selector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}
