{{- range $role := include "stateflows.services" . | splitList " " }}
{{- $isGateway := eq $role "gateway" }}
---
apiVersion: v1
kind: Service
{{ include "stateflows.metadata" (list $ $role ($isGateway | ternary $.Values.gateway.service dict)) }}
spec:
  {{- if not $isGateway }}
  # It is there for metrics, which matter most while a pod is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "stateflows.selector" (list $ $role) | nindent 4 }}
  ports:
    {{- if $isGateway }}
    - {name: http, port: {{ int $.Values.gateway.service.port }}, targetPort: http}
    {{- end }}
    - {name: metrics, port: {{ include "stateflows.metricsPort" . }}, targetPort: metrics}
{{- end }}
