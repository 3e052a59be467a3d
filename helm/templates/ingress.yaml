{{- $ingress := .Values.gateway.ingress }}
{{- if $ingress.enabled -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "stateflows.metadata" (list . "gateway" $ingress) }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: {{ trimSuffix "/" .Values.gateway.path | quote }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "stateflows.nameOf" (list . "gateway") }}
                port: {name: http}
{{- end }}
