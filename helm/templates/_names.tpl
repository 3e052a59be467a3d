{{/*
What every name begins with. A Service's name has no dot and begins with a letter, and a StatefulSet's has at most 52
characters, which a release's name need not keep to. The hash keeps two names apart that are cut to the same.
*/}}
{{- define "stateflows.name" -}}
{{- $name := .Values.name | default .Release.Name -}}
{{- if regexMatch "^[a-z][-a-z0-9]{0,44}$" $name -}}
{{- $name -}}
{{- else -}}
{{- $plain := regexReplaceAll "^([0-9])" (replace "." "-" $name) "r${1}" -}}
{{- printf "%s-%s" (trunc 36 $plain) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- end }}

{{/* Templates that concern one role take (list $ ROLE). */}}
{{- define "stateflows.nameOf" -}}
{{- include "stateflows.name" (first .) }}-{{ last . -}}
{{- end }}

{{/* The roles that are services and are switched on, between spaces. */}}
{{- define "stateflows.services" -}}
worker{{ if .Values.gateway.enabled }} gateway{{ end }}{{ if .Values.projector.enabled }} projector{{ end }}
{{- end }}

{{/* With the role "" it selects the whole release. */}}
{{- define "stateflows.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "stateflows.labels" -}}
{{- $root := first . -}}
{{ include "stateflows.selector" . }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* Takes (list $ ROLE OPTIONS), where the options may have `labels`, `annotations` and a `name`. */}}
{{- define "stateflows.metadata" -}}
{{- $root := first . }}{{ $role := index . 1 }}{{ $options := last . }}{{ $of := initial . -}}
metadata:
  name: {{ $options.name | default (empty $role | ternary (include "stateflows.name" $root) (include "stateflows.nameOf" $of)) | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- merge (include "stateflows.labels" $of | fromYaml) ($options.labels | default dict) | toYaml | nindent 4 }}
  {{- with $options.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The PromQL matchers of this release's series. */}}
{{- define "stateflows.matchers" -}}
app={{ quote .Values.prefix }}{{ with .Values.monitoring.namespaceLabel }},{{ . }}={{ quote $.Release.Namespace }}{{ end }}
{{- end }}

{{/* More pods than this would have processes with no partition. */}}
{{- define "stateflows.usefulWorkers" -}}
{{- div .Values.topics.partitions .Values.worker.processes -}}
{{- end }}
