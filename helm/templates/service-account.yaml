{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
{{ include "stateflows.metadata" (list . "" .Values.serviceAccount) }}
automountServiceAccountToken: false
{{- end }}
