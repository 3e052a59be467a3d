{{- if .Values.disruptionBudget.enabled }}
{{- range $role := include "stateflows.services" . | splitList " " }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "stateflows.metadata" (list $ $role dict) }}
spec:
  maxUnavailable: {{ toJson $.Values.disruptionBudget.maxUnavailable }}
  # A pod that cannot become ready must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stateflows.selector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}
