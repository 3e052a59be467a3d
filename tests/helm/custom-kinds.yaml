# The shape of `spec` in each optional kind, as far as the chart uses it. Names and types are those of the Go types in
# KEDA's apis/keda/v1alpha1 and the Prometheus operator's pkg/apis/monitoring/v1. `texts` is a map of strings.
ScaledObject.keda.sh/v1alpha1:
  scaleTargetRef: {apiVersion: string, kind: string, name: string}
  minReplicaCount: integer
  maxReplicaCount: integer
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp: &rules
          stabilizationWindowSeconds: integer
          policies: [{type: string, value: integer, periodSeconds: integer}]
        scaleDown: *rules
  triggers:
    - {type: string, metricType: string, metadata: texts, authenticationRef: {name: string}}
ServiceMonitor.monitoring.coreos.com/v1:
  selector: {matchLabels: texts}
  endpoints: [{port: string, path: string, interval: string}]
PrometheusRule.monitoring.coreos.com/v1:
  groups:
    - name: string
      interval: string
      rules:
        - {record: string, alert: string, expr: string, for: string, keep_firing_for: string, labels: texts, annotations: texts}
