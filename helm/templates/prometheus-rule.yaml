{{- $alerts := .Values.monitoring.alerts }}
{{- if $alerts.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $matchers := include "stateflows.matchers" . }}
{{- range $group := $rules.groups }}
  {{- range $rule := $group.rules }}
    {{- /* Each release brings the same rules, so each looks at its own series alone. */}}
    {{- $scoped := regexReplaceAll "\\bstateflows_\\w+" $rule.expr (printf "${0}{%s}" $matchers) }}
    {{- $_ := set $rule "expr" (replace (printf "{%s}{" $matchers) (printf "{%s," $matchers) $scoped) }}
    {{- with $.Values.monitoring.namespaceLabel }}{{ $_ := set $rule.labels . $.Release.Namespace }}{{ end }}
    {{- with $alerts.runbookBase }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) $rule.annotations.runbook_url) }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "stateflows.metadata" (list . "" $alerts) }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
