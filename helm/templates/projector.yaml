{{- if .Values.projector.enabled }}
{{- $arguments := list "projector" "--metrics-port" (include "stateflows.port" "projector") }}
{{- include "stateflows.deployment" (list . "projector" $arguments) }}
{{- end }}
