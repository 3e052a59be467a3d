{{- $worker := .Values.worker }}
{{- $annotations := dict "stateflows/prefix" .Values.prefix "stateflows/cache" (include "stateflows.cache" .) }}
{{- $arguments := list "worker" "--processes" $worker.processes "--metrics-port" (include "stateflows.metricsPort" .) -}}
apiVersion: apps/v1
kind: StatefulSet
{{ include "stateflows.metadata" (list . "worker" (dict "annotations" $annotations)) }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  serviceName: {{ include "stateflows.nameOf" (list . "worker") }}
  # Workers wait for no other, and a rollback can replace a pod that never became ready.
  podManagementPolicy: Parallel
  minReadySeconds: {{ int $worker.minReadySeconds }}
  selector:
    matchLabels: {{- include "stateflows.selector" (list . "worker") | nindent 6 }}
  template: {{- include "stateflows.pod" (list . "worker" $arguments) | nindent 4 }}
  {{- if $worker.cache.persistent }}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote $worker.cache.size }}}
        {{- with $worker.cache.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
