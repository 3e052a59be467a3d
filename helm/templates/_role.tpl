{{/* A role's values together with the shared ones, as JSON. */}}
{{- define "stateflows.role" -}}
{{- $values := (first .).Values }}{{ $own := get $values (last .) -}}
{{- $pod := deepCopy $values.pod -}}
{{- range $key, $given := $own.pod -}}
  {{- if kindIs "map" $given -}}
    {{- $merged := get $pod $key | default dict -}}
    {{- range $name, $value := $given }}{{ $_ := set $merged $name $value }}{{ end -}}
    {{- $_ := set $pod $key $merged -}}
  {{- else if kindIs "slice" $given -}}
    {{- $_ := set $pod $key (concat (get $pod $key | default list) $given) -}}
  {{- else -}}
    {{- $_ := set $pod $key $given -}}
  {{- end -}}
{{- end -}}
{{- /* `merge` would take a setting of 0 for none. */ -}}
{{- $settings := deepCopy $values.settings -}}
{{- range $name, $value := $own.settings }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- $credentials := $own.credentials | default $values.kafka.credentials | default dict -}}
{{- toJson (dict "pod" $pod "settings" $settings "credentials" $credentials "resources" $own.resources) -}}
{{- end }}

{{/* What a StatefulSet cannot change, in words. */}}
{{- define "stateflows.cache" -}}
{{- with .Values.worker.cache -}}
{{- if .persistent }}a claim of {{ .size }}{{ with .storageClass }} in {{ . }}{{ end }}{{ else }}an emptyDir{{ end -}}
{{- end -}}
{{- end }}
