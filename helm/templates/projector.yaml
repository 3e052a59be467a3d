{{- if .Values.projector.enabled }}
{{- $arguments := list "projector" "--metrics-port" (include "stateflows.metricsPort" .) }}
{{- include "stateflows.deployment" (list . "projector" $arguments) }}
{{- end }}
