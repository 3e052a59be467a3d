{{- /* What values.schema.json cannot say, or cannot say well. It renders nothing, and names every fault at once. */}}
{{- $faults := list }}
{{- range list "required" "secret" "kafka" "gateway" "scaling" "monitoring" "network" "upgrade" }}
  {{- $faults = concat $faults (include (printf "stateflows.%sFaults" .) $ | splitList "\n") }}
{{- end }}
{{- range $role := include "stateflows.services" . | print (.Values.topics.enabled | ternary "topics " "") | splitList " " }}
  {{- range list "credential" "pod" }}
    {{- $faults = concat $faults (include (printf "stateflows.%sFaults" .) (list $ $role) | splitList "\n") }}
  {{- end }}
{{- end }}
{{- $lines := list }}
{{- range $faults }}{{ $lines = append $lines (trim .) }}{{ end }}
{{- with $lines | compact | uniq }}
  {{- fail (printf "these values cannot work:\n- %s" (join "\n- " .)) }}
{{- end }}
