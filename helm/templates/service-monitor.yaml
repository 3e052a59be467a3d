{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "stateflows.metadata" (list . "" $monitor) }}
spec:
  selector:
    matchLabels: {{- include "stateflows.selector" (list . "") | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ $monitor.interval }}}
{{- end }}
