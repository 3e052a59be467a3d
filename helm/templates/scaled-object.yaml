{{- $scaling := .Values.autoscaling }}
{{- if $scaling.enabled -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "stateflows.metadata" (list . "worker" dict) }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "stateflows.nameOf" (list . "worker") }}
  minReplicaCount: {{ int .Values.worker.replicas }}
  maxReplicaCount: {{ $scaling.maxReplicas | default (include "stateflows.usefulWorkers" .) | int }}
  {{- with $scaling.behavior }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- toYaml . | nindent 8 }}
  {{- end }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ toJson $scaling.prometheusUrl }}
        # While a partition moves, two pods report it.
        query: {{ printf "sum(max by (partition, input) (stateflows_partition_lag{%s}))" (include "stateflows.matchers" .) | toJson }}
        threshold: {{ int $scaling.lagPerPod | quote }}
        # No answer is not the same as no lag.
        ignoreNullValues: "false"
        {{- with $scaling.authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with $scaling.authentication }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
