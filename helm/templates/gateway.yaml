{{- if .Values.gateway.enabled }}
{{- $arguments := list "gateway" "--host" .Values.listenAddress "--port" (include "stateflows.port" "gateway") "--path" .Values.gateway.path }}
{{- include "stateflows.deployment" (list . "gateway" $arguments) }}
{{- end }}
