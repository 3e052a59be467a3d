{{/* Takes any scalar. `toJson` keeps 2000000 from becoming 2e+06, and `$$` keeps the kubelet from expanding $(NAME). */}}
{{- define "stateflows.literal" -}}
{{- kindIs "string" . | ternary . (toJson .) | replace "$" "$$" | toJson -}}
{{- end }}

{{/* Takes a map of names to text, or to references. Those that are empty are left out. */}}
{{- define "stateflows.variables" -}}
{{- range $name, $value := . }}
{{- if $value }}
- name: {{ $name }}
  {{- if kindIs "map" $value }}
  valueFrom: {secretKeyRef: {{ toJson $value }}}
  {{- else }}
  value: {{ include "stateflows.literal" $value }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stateflows.environment" -}}
{{- $root := first . }}{{ $values := $root.Values }}{{ $role := include "stateflows.role" . | fromJson -}}
{{- include "stateflows.variables" (dict "STATEFLOWS_APP" $values.app "STATEFLOWS_PREFIX" $values.prefix) }}
{{- include "stateflows.kafkaVariables" (list $values.kafka $role.credentials) }}
{{- if ne (last .) "topics" }}
{{- include (printf "stateflows.%sVariables" (last .)) $root }}
{{- include "stateflows.variables" (dict
  "STATEFLOWS_METRICS_HOST" $values.listenAddress
  "OTEL_EXPORTER_OTLP_ENDPOINT" $values.tracing.endpoint
  "OTEL_EXPORTER_OTLP_HEADERS" $values.tracing.headers
) }}
{{- end }}
{{- range $name, $value := $role.settings }}
- name: STATEFLOWS_{{ upper $name }}
  value: {{ include "stateflows.literal" $value }}
{{- end }}
{{- range $name, $value := $role.pod.env }}
- name: {{ quote $name }}
  {{- if kindIs "map" $value }}
  valueFrom: {{ toJson $value }}
  {{- else }}
  value: {{ include "stateflows.literal" $value }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (list KAFKA CREDENTIALS). The files are those of "stateflows.kafkaFiles". */}}
{{- define "stateflows.kafkaVariables" -}}
{{- $kafka := first . }}{{ $credentials := last . -}}
{{- include "stateflows.variables" (dict
  "STATEFLOWS_BOOTSTRAP_SERVERS" $kafka.bootstrapServers
  "STATEFLOWS_SECURITY_PROTOCOL" $kafka.securityProtocol
  "STATEFLOWS_SSL_CA_FILE" (and $kafka.ca "/etc/stateflows/kafka/ca.crt")
  "STATEFLOWS_SSL_CERT_FILE" (and $credentials.certificate "/etc/stateflows/kafka/tls.crt")
  "STATEFLOWS_SSL_KEY_FILE" (and $credentials.privateKey "/etc/stateflows/kafka/tls.key")
  "STATEFLOWS_SSL_KEY_PASSWORD" $credentials.privateKeyPassword
  "STATEFLOWS_SASL_MECHANISM" $kafka.saslMechanism
  "STATEFLOWS_SASL_USERNAME" $credentials.username
  "STATEFLOWS_SASL_PASSWORD" $credentials.password
  "STATEFLOWS_OAUTH_TOKEN_URL" (and $credentials.clientId $kafka.oauthTokenUrl)
  "STATEFLOWS_OAUTH_SCOPE" (and $credentials.clientId $kafka.oauthScope)
  "STATEFLOWS_OAUTH_CLIENT_ID" $credentials.clientId
  "STATEFLOWS_OAUTH_CLIENT_SECRET" $credentials.clientSecret
  "STATEFLOWS_OAUTH_TOKEN_FILE" (and (or $credentials.token $credentials.tokenAudience) "/etc/stateflows/kafka/token")
) }}
{{- end }}

{{/* Takes the same, and gives the sources of a projected volume. */}}
{{- define "stateflows.kafkaFiles" -}}
{{- $credentials := last . -}}
{{- $files := dict "ca.crt" (first .).ca "tls.crt" $credentials.certificate "tls.key" $credentials.privateKey "token" $credentials.token -}}
{{- range $path, $reference := $files }}
{{- with $reference }}
- secret: {name: {{ quote .name }}, items: [{key: {{ quote .key }}, path: {{ $path }}}]}
{{- end }}
{{- end }}
{{- with $credentials.tokenAudience }}
- serviceAccountToken: {audience: {{ toJson . }}, path: token}
{{- end }}
{{- end }}

{{- define "stateflows.workerVariables" }}
- name: STATEFLOWS_INSTANCE_ID
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- include "stateflows.variables" (dict
  "STATEFLOWS_STATE_DIR" "/var/cache/stateflows"
  "STATEFLOWS_SCHEMA_REGISTRY_URL" .Values.schemaRegistry.url
  "STATEFLOWS_SCHEMA_REGISTRY_USER" .Values.schemaRegistry.user
  "STATEFLOWS_SCHEMA_REGISTRY_PASSWORD" .Values.schemaRegistry.password
) }}
{{- end }}

{{- define "stateflows.projectorVariables" }}
{{- include "stateflows.variables" (dict "STATEFLOWS_DATABASE_URL" .Values.database.url) }}
{{- end }}

{{- define "stateflows.gatewayVariables" }}
{{- $gateway := .Values.gateway }}
{{- $service := printf "%s.%s" (include "stateflows.nameOf" (list . "gateway")) .Release.Namespace }}
{{- $hosts := list $service (print $service ".svc") (print $service ".svc.cluster.local") (and $gateway.ingress.enabled $gateway.ingress.host) }}
{{- include "stateflows.variables" (dict
  "STATEFLOWS_DATABASE_URL" ($gateway.databaseUrl | default .Values.database.url)
  "STATEFLOWS_GATEWAY" $gateway.object
  "STATEFLOWS_GATEWAY_PUBLIC" $gateway.public
  "STATEFLOWS_GATEWAY_HOSTS" (concat $hosts $gateway.hosts | compact | join ",")
  "STATEFLOWS_GATEWAY_ORIGINS" (join "," $gateway.origins)
  "STATEFLOWS_JWT_KEY" $gateway.jwt.key
  "STATEFLOWS_JWT_JWKS_URL" $gateway.jwt.jwksUrl
  "STATEFLOWS_JWT_AUDIENCE" $gateway.jwt.audience
  "STATEFLOWS_JWT_ISSUER" $gateway.jwt.issuer
  "STATEFLOWS_JWT_ROLES_CLAIM" $gateway.jwt.rolesClaim
  "STATEFLOWS_JWT_TENANT_CLAIM" $gateway.jwt.tenantClaim
) }}
{{- end }}
