# docs/kubernetes.md leads from an app to a running release.
# No secret is written here. A "reference" is {name: SECRET, key: KEY}, of a Secret in the release's namespace.

image:
  # Required: an image with your app, and `stateflows` on its PATH. docker/Dockerfile makes one.
  repository: ""
  # One of these is required. Quote a tag that looks like a number, or give it with --set-string.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Required: module:attribute or file.py:attribute, from the image's working directory.
app: ""
# Required: the prefix of the topics, usually the app's name. Alerts and the autoscaler select by it.
prefix: ""
# What the objects' names begin with. By default the release's name.
name: ""

kafka:
  # Required: host:port, separated by commas.
  bootstrapServers: ""
  # PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.
  securityProtocol: PLAINTEXT
  # With SASL: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
  saslMechanism: ""
  # A reference to the certificates, in PEM, that the brokers' are checked against. By default the image's.
  ca: {}
  # With OAUTHBEARER: where a clientId and a clientSecret are exchanged for a token, and for which scope.
  oauthTokenUrl: ""
  oauthScope: ""
  # For each role that has no `credentials` of its own.
  credentials: {}
    # PLAIN and SCRAM:
    #   username: shop
    #   password: a reference
    # Mutual TLS:
    #   certificate: a reference, in PEM
    #   privateKey: a reference, in PEM
    #   privateKeyPassword: a reference, if the key is encrypted
    # OAUTHBEARER takes one of three:
    #   clientId: shop
    #   clientSecret: a reference
    # or
    #   token: a reference to a token that something else renews
    # or
    #   tokenAudience: kafka, for a token of the pod's service account with this audience.
    #   Roles share that account, and so their rights, unless each has a pod.serviceAccountName.

database:
  # A reference to the read model's postgresql:// URL. Only the projector and the gateway get it.
  url: {}

# Only workers get these.
schemaRegistry:
  url: ""
  user: ""
  # A reference.
  password: {}

# The settings of docs/reference.md that have no value of their own here, in lower case and without STATEFLOWS_.
settings:
  log_format: json
  # A stopping pod gets these two and 10 s more before it is killed.
  shutdown_timeout: 10
  transaction_timeout: 10

tracing:
  # An OTLP/HTTP collector, such as http://collector.monitoring:4318. The image needs the extra `tracing`.
  endpoint: ""
  # A reference to the headers that it wants, as name=value,name=value.
  headers: {}

# Each of the four roles below also takes:
#   credentials  in place of kafka.credentials
#   settings     over those above
#   pod          over `pod` below: maps are merged, and lists are joined
#   resources    as in a container

# A Job that runs `stateflows topics create` at each install, upgrade and rollback.
topics:
  # False if you run that command yourself. `partitions` must then still be true to the topics.
  enabled: true
  # Fixed for good when the topics are created.
  partitions: 8
  # By default 3, or all brokers if fewer.
  replicas: null
  # Topics of the app's sources to create too.
  sources: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

worker:
  # Under `autoscaling`, the fewest. 0 stops the app, and its events wait in Kafka.
  replicas: 2
  # In each pod. Each can use one core, so raise `resources` with it.
  processes: 1
  resources:
    requests: {cpu: "1", memory: 512Mi}
  cache:
    # True gives each pod a volume claim, so that a restart reads only the journal's tail. Otherwise it has an emptyDir.
    persistent: false
    # Of the claim.
    size: 10Gi
    # By default the cluster's.
    storageClass: ""
  # How long a new pod must be ready before an upgrade stops the next.
  minReadySeconds: 5

gateway:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # The prefix of all routes.
  path: /stateflows
  # module:attribute of a Gateway. By default one in the app's module.
  object: ""
  # In place of database.url, for a user that may only read.
  databaseUrl: {}
  # It needs `jwt`, `authenticationInCode` or `public`. docs/authorization.md explains them, `origins` and `hosts`.
  jwt:
    # A reference.
    key: {}
    jwksUrl: ""
    audience: ""
    issuer: ""
    rolesClaim: ""
    tenantClaim: ""
  # True if your Gateway has `authentication=`.
  authenticationInCode: false
  public: false
  origins: []
  # Besides the names of its Service and its Ingress.
  hosts: []
  # How long a stopping pod goes on serving, while proxies learn that it is going.
  lingerSeconds: 5
  # The Service is of the type ClusterIP, since it also has the port of the metrics, 9464.
  service:
    port: 80
    annotations: {}
  # Routes `path` alone.
  ingress:
    enabled: false
    host: ""
    className: ""
    # The name of a Secret of the type kubernetes.io/tls.
    tlsSecret: ""
    annotations: {}

projector:
  enabled: false
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 256Mi}

# For the pods of all roles.
pod:
  # NAME: text, which is taken literally, or NAME: {secretKeyRef: ...} or another of Kubernetes' `valueFrom`.
  env: {}
  # These are as in Kubernetes.
  envFrom: []
  volumes: []
  volumeMounts: []
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Without any, the scheduler prefers to spread a role's pods over nodes and zones.
  topologySpreadConstraints: []
  # By default the one that `serviceAccount` makes. Its token is not mounted.
  serviceAccountName: ""

serviceAccount:
  create: true
  annotations: {}

# The id of the pods' user and group. null leaves it to the cluster, as OpenShift wants.
runAs: 10001
# Where each service listens: "::" in a cluster with IPv6 alone.
listenAddress: 0.0.0.0

# The timings of the probes, as in Kubernetes. Startup and liveness ask /healthz, and readiness /readyz.
probes:
  startup: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# One for each service.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# A ScaledObject of KEDA, which scales the workers by their lag in Prometheus.
autoscaling:
  enabled: false
  # Required with it.
  prometheusUrl: ""
  # The name of a TriggerAuthentication, and KEDA's `authModes` for it, if Prometheus wants credentials.
  authentication: ""
  authModes: ""
  # By default, and at most, topics.partitions divided by worker.processes.
  maxReplicas: null
  # The offsets that may wait for each pod before another is added.
  lagPerPod: 10000
  # As in a HorizontalPodAutoscaler. Each change moves partitions, so it is slow to shrink.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]

monitoring:
  # The label in which Prometheus has a pod's namespace, or "". Alerts and the autoscaler select by it too.
  namespaceLabel: namespace
  # In these three, `labels` are those by which your Prometheus or Grafana finds the object.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # files/alerts.yaml as a PrometheusRule, for this release alone.
  alerts:
    enabled: false
    # Where you serve the repository's files. It is put before each alert's runbook_url.
    runbookBase: ""
    labels: {}
  # files/dashboard.json as a ConfigMap, for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}

# Lets nothing reach the pods but these peers, which are written as in a NetworkPolicy's `from`.
networkPolicy:
  enabled: false
  gatewayFrom: []
  metricsFrom: []
  # Rules as in a NetworkPolicy. With any, the pods reach only port 53, for DNS, and what the rules allow: name
  # every broker, PostgreSQL, and each address in these values. OpenShift's DNS needs port 5353 too.
  egress: []
