# Everything switched on. No process is started from these values.
image: {repository: shop, tag: "1", pullSecrets: [pull]}
app: shop:app
prefix: prod.shop
kafka:
  bootstrapServers: one.kafka:9093,two.kafka:9093
  securityProtocol: SASL_SSL
  saslMechanism: SCRAM-SHA-512
  ca: {name: kafka-ca, key: ca.crt}
  credentials:
    username: shop
    password: {name: shared, key: password}
database:
  url: {name: writer, key: url}
schemaRegistry:
  url: https://schemas.example
  user: shop
  password: {name: schemas, key: password}
settings:
  snapshot_turns: 2000000
  shutdown_timeout: 20.5
  prefixes: billing=prod.billing
tracing:
  endpoint: http://collector.monitoring:4318
  headers: {name: tracing, key: headers}
topics:
  partitions: 13
  replicas: 3
  sources: [payments]
  credentials:
    username: admin
    password: {name: admin, key: password}
worker:
  processes: 2
  cache: {persistent: true, size: 20Gi, storageClass: fast}
  resources:
    limits: {memory: 2000000000}
  credentials:
    username: worker
    password: {name: worker, key: password}
    certificate: {name: worker-tls, key: tls.crt}
    privateKey: {name: worker-tls, key: tls.key}
    privateKeyPassword: {name: worker-tls, key: password}
  pod:
    env:
      REGION: north
      MAIL_TOKEN: {secretKeyRef: {name: mail, key: token}}
    tolerations: [{key: disks, operator: Exists}]
gateway:
  enabled: true
  path: /api/
  object: shop:gateway
  databaseUrl: {name: reader, key: url}
  jwt:
    key: {name: jwt, key: key}
    audience: shop
    issuer: https://id.example
    rolesClaim: realm_access.roles
    tenantClaim: org
  public: true
  origins: [https://shop.example]
  hosts: [internal.example]
  settings: {shutdown_timeout: 0}
  service:
    annotations: {team: shop}
  ingress: {enabled: true, host: api.example, className: public, tlsSecret: api-tls, annotations: {team: shop}}
projector:
  enabled: true
pod:
  env: {REGION: south}
  envFrom: [{configMapRef: {name: more}}]
  volumes: [{name: schemas, configMap: {name: schemas}}]
  volumeMounts: [{name: schemas, mountPath: /schemas, readOnly: true}]
  labels: {team: shop}
  annotations: {note: "a: b # {{ c }}"}
  nodeSelector: {pool: apps}
  tolerations: [{key: spot, operator: Exists, effect: NoExecute, tolerationSeconds: 3000000}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: disk, operator: In, values: [ssd]}]}}
  priorityClassName: important
serviceAccount:
  annotations: {team: shop}
autoscaling:
  enabled: true
  prometheusUrl: http://prometheus.monitoring:9090
  authentication: prometheus
  authModes: bearer
  lagPerPod: 5000000
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  alerts: {enabled: true, runbookBase: https://git.example/stateflows/, labels: {release: prometheus}}
  dashboard: {enabled: true, annotations: {grafana_folder: Shop}}
networkPolicy:
  enabled: true
  gatewayFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8}}], ports: [{port: 9093}, {port: 5432}]}]
