{{- $options := .Values.monitoring.dashboard }}
{{- if $options.enabled }}
{{- /* Grafana takes no two dashboards with one uid or title, and its sidecar no two files with one name. */}}
{{- $release := printf "%s.%s" .Release.Namespace (include "stateflows.name" .) }}
{{- $dashboard := .Files.Get "files/dashboard.json" | mustFromJson }}
{{- $_ := set $dashboard "uid" (printf "%s-%s" $dashboard.uid (sha256sum $release | trunc 12)) }}
{{- $_ := set $dashboard "title" (printf "%s: %s" $dashboard.title $release) }}
{{- range $dashboard.templating.list }}
  {{- if eq .name "app" }}{{ $_ := set . "current" (dict "text" $.Values.prefix "value" $.Values.prefix) }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
{{ include "stateflows.metadata" (list . "dashboard" $options) }}
data:
  stateflows.{{ $release }}.json: {{ toJson $dashboard | toJson }}
{{- end }}
