{{- if .Values.gateway.enabled }}
{{- $arguments := list "gateway" "--host" .Values.listenAddress "--port" (include "stateflows.gatewayPort" .) }}
{{- $arguments = concat $arguments (list "--path" .Values.gateway.path "--metrics-port" (include "stateflows.metricsPort" .)) }}
{{- include "stateflows.deployment" (list . "gateway" $arguments) }}
{{- end }}
