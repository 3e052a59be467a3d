{{- if .Values.topics.enabled }}
{{- $arguments := list "topics" "create" "--partitions" .Values.topics.partitions }}
{{- with .Values.topics.replicas }}{{ $arguments = concat $arguments (list "--replicas" .) }}{{ end }}
{{- range .Values.topics.sources }}{{ $arguments = append $arguments (print "--source=" .) }}{{ end }}
{{- $pod := include "stateflows.pod" (list . "topics" $arguments) }}
{{- /*
A Job cannot be changed, so each revision has its own. The pod is part of its name for tools that render every revision
as the first. It is no hook: that would run before the service account, or a Secret of a parent chart, exists.
It has no time to live, since those tools would find it missing and run it again.
*/}}
{{- $annotations := dict "stateflows/prefix" .Values.prefix "stateflows/partitions" (toJson .Values.topics.partitions) }}
{{- $name := printf "%s-%s" (include "stateflows.nameOf" (list . "topics")) (print .Release.Revision $pod | sha256sum | trunc 8) -}}
apiVersion: batch/v1
kind: Job
{{ include "stateflows.metadata" (list . "topics" (dict "name" $name "annotations" $annotations)) }}
spec:
  template: {{- nindent 4 $pod }}
{{- end }}
