{{/* Each of these gives a line for each fault, which begins with the value's name and never shows a secret. */}}

{{- define "stateflows.requiredFaults" }}
{{- with .Values }}
{{ if not .image.repository }}image.repository is required{{ end }}
{{ if not (or .image.tag .image.digest) }}image.tag or image.digest is required{{ end }}
{{ if not .app }}app is required, such as shop:app{{ end }}
{{ if not .prefix }}prefix is required, and is usually the app's name{{ end }}
{{ if not .kafka.bootstrapServers }}kafka.bootstrapServers is required{{ end }}
{{ if and .projector.enabled (not .database.url) }}database.url is required with projector.enabled{{ end }}
{{ if and (or .schemaRegistry.user .schemaRegistry.password) (not .schemaRegistry.url) }}schemaRegistry.url is required with a user or a password{{ end }}
{{ if and .schemaRegistry.password (not .schemaRegistry.user) }}schemaRegistry.user is required with a password{{ end }}
{{ if and .tracing.headers (not .tracing.endpoint) }}tracing.endpoint is required with tracing.headers{{ end }}
{{- end }}
{{- end }}

{{- define "stateflows.secretFaults" }}
{{- $urls := dict
  "kafka.oauthTokenUrl" .Values.kafka.oauthTokenUrl
  "schemaRegistry.url" .Values.schemaRegistry.url
  "tracing.endpoint" .Values.tracing.endpoint
  "gateway.jwt.jwksUrl" .Values.gateway.jwt.jwksUrl
  "autoscaling.prometheusUrl" .Values.autoscaling.prometheusUrl
  "monitoring.alerts.runbookBase" .Values.monitoring.alerts.runbookBase
}}
{{- range $name, $url := $urls }}
  {{- if regexMatch "^[^/]*(//)?[^/]*@" $url }}
    {{ $name }} has a user or a password in it. Secrets are given by reference
  {{- else if and $url (not (regexMatch "^https?://[^/\\s]\\S*$" $url)) }}
    {{ $name }} must be one address that begins with http:// or https://
  {{- end }}
{{- end }}
{{- $owners := dict "" .Values "topics." .Values.topics "worker." .Values.worker "gateway." .Values.gateway "projector." .Values.projector }}
{{- range $path, $owner := $owners }}
  {{- range $name, $_ := $owner.settings }}
    {{- if regexMatch "(password|secret|key|database_url)$" $name }}
      {{ $path }}settings.{{ $name }} is a secret. values.yaml says where to give a reference to it
    {{- end }}
  {{- end }}
  {{- range $name, $value := ($owner.pod).env }}
    {{- if regexMatch "(?i)^(STATEFLOWS_|OTEL_EXPORTER_OTLP_(ENDPOINT|HEADERS)$)" $name }}
      {{ $path }}pod.env.{{ $name }} is the chart's to set. Use `settings`, or the value that values.yaml has for it
    {{- else if kindIs "string" $value }}
      {{- if or (regexMatch "(?i)(PASSWORD|SECRET|TOKEN|(API|SECRET|PRIVATE|ACCESS)_?KEY)$" $name) (regexMatch "://[^/]*:[^/]*@" $value) }}
        {{ $path }}pod.env.{{ $name }} looks like a secret. Give it as {secretKeyRef: {name: SECRET, key: KEY}}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "stateflows.kafkaFaults" }}
{{- with .Values.kafka }}
{{- $hasSasl := hasPrefix "SASL" .securityProtocol }}
{{ if and $hasSasl (not .saslMechanism) }}kafka.saslMechanism is required with {{ .securityProtocol }}{{ end }}
{{ if and .saslMechanism (not $hasSasl) }}kafka.saslMechanism needs a kafka.securityProtocol with SASL{{ end }}
{{ if and .ca (not (hasSuffix "SSL" .securityProtocol)) }}kafka.ca needs a kafka.securityProtocol with SSL{{ end }}
{{ if and (or .oauthTokenUrl .oauthScope) (ne .saslMechanism "OAUTHBEARER") }}kafka.oauthTokenUrl and kafka.oauthScope are for OAUTHBEARER alone{{ end }}
{{- end }}
{{- end }}

{{- define "stateflows.credentialFaults" }}
{{- $kafka := (first .).Values.kafka }}{{ $given := (include "stateflows.role" . | fromJson).credentials }}
{{- $isShared := and $kafka.credentials (not (get (first .).Values (last .)).credentials) }}
{{- $path := printf "%s.credentials" (empty $isShared | ternary (last .) "kafka") }}
{{- $needed := list }}{{ $allowed := list }}
{{- if and (hasSuffix "SSL" $kafka.securityProtocol) (or $given.certificate $given.privateKey $given.privateKeyPassword) }}
  {{- $needed = list "certificate" "privateKey" }}{{ $allowed = list "privateKeyPassword" }}
{{- end }}
{{- if ne $kafka.saslMechanism "OAUTHBEARER" }}
  {{- if $kafka.saslMechanism }}{{ $needed = concat $needed (list "username" "password") }}{{ end }}
{{- else if or $given.token $given.tokenAudience }}
  {{- $needed = append $needed (empty $given.token | ternary "tokenAudience" "token") }}
{{- else }}
  {{- $needed = concat $needed (list "clientId" "clientSecret") }}
  {{ if not $kafka.oauthTokenUrl }}kafka.oauthTokenUrl is required, unless each role has a token or a tokenAudience{{ end }}
{{- end }}
{{- $setting := list $kafka.securityProtocol $kafka.saslMechanism | compact | join " and " }}
{{- range $needed }}
  {{ if not (get $given .) }}{{ $path }}.{{ . }} is required with {{ $setting }}{{ end }}
{{- end }}
{{- range $name, $value := $given }}
  {{- if and $value (not (has $name (concat $needed $allowed))) }}
    {{ $path }}.{{ $name }} cannot be used with {{ $setting }}{{ with $needed }}, beside {{ join " and " . }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The API server takes most of these in a pod template, and then no pod can be made of it. */}}
{{- define "stateflows.podFaults" }}
{{- $pod := (include "stateflows.role" . | fromJson).pod }}{{ $volumes := list "tmp" "cache" "kafka" }}
{{- range $pod.volumes }}
  {{ if has .name $volumes }}pod.volumes has the name {{ .name }}, which the chart or another volume has{{ end }}
  {{- $volumes = append $volumes .name }}
{{- end }}
{{- $paths := list "/tmp" "/var/cache/stateflows" "/etc/stateflows/kafka" }}
{{- range $pod.volumeMounts }}
  {{ if not (has .name (slice $volumes 3)) }}pod.volumeMounts names {{ .name }}, which is not among pod.volumes{{ end }}
  {{ if has (clean .mountPath) $paths }}pod.volumeMounts has the path {{ .mountPath }}, which the chart or another mount has{{ end }}
  {{- $paths = append $paths (clean .mountPath) }}
{{- end }}
{{- range $name, $_ := include "stateflows.selector" . | fromYaml }}
  {{ if hasKey $pod.labels $name }}pod.labels has {{ $name }}, by which the chart selects its pods{{ end }}
{{- end }}
{{- end }}

{{- define "stateflows.gatewayFaults" }}
{{- with .Values.gateway }}
{{ if and .ingress.enabled (not .enabled) }}gateway.ingress.enabled needs gateway.enabled{{ end }}
{{- if .enabled }}
  {{- $hasKeys := or .jwt.key .jwt.jwksUrl }}{{ $path := trimSuffix "/" .path }}
  {{- if not (or $hasKeys .authenticationInCode .public) }}
    gateway.jwt.key, gateway.jwt.jwksUrl or gateway.authenticationInCode must say who may call. To let everyone in, set gateway.public
  {{- end }}
  {{ if and .jwt.key .jwt.jwksUrl }}gateway.jwt.key and gateway.jwt.jwksUrl exclude each other{{ end }}
  {{ if and .jwt.jwksUrl (not .jwt.audience) }}gateway.jwt.audience is required with a jwksUrl, or tokens for any other service would pass{{ end }}
  {{ if and (values .jwt | compact) (not $hasKeys) }}gateway.jwt needs a key or a jwksUrl{{ end }}
  {{ if and $hasKeys .authenticationInCode }}gateway.jwt has no effect with gateway.authenticationInCode{{ end }}
  {{ if has $path (list "/healthz" "/readyz" "/metrics") }}gateway.path cannot be {{ $path }}, which the gateway serves itself{{ end }}
  {{ if eq (int .service.port) (include "stateflows.metricsPort" . | int) }}gateway.service.port is that of the metrics{{ end }}
  {{- if .ingress.enabled }}
    {{ if not .ingress.host }}gateway.ingress.host is required{{ end }}
    {{ if not $path }}gateway.path cannot be / with an Ingress, which would then publish the probes{{ end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stateflows.scalingFaults" }}
{{- $useful := include "stateflows.usefulWorkers" . | int }}
{{- $limit := printf "%d partitions keep at most %d pods of %d processes busy" (int .Values.topics.partitions) $useful (int .Values.worker.processes) }}
{{- if not $useful }}
  worker.processes is more than topics.partitions, so some would never have a partition
{{- else if .Values.autoscaling.enabled }}
  {{- with .Values.autoscaling }}
    {{ if not .prometheusUrl }}autoscaling.prometheusUrl is required{{ end }}
    {{ if ne (empty .authentication) (empty .authModes) }}autoscaling.authentication and autoscaling.authModes need each other{{ end }}
    {{ if gt (int .maxReplicas) $useful }}autoscaling.maxReplicas is too high: {{ $limit }}{{ end }}
    {{- $fewest := int $.Values.worker.replicas }}
    {{ if not $fewest }}worker.replicas cannot be 0 under autoscaling. To stop the app, turn that off too{{ end }}
    {{ if gt $fewest $useful }}worker.replicas is too high for autoscaling: {{ $limit }}{{ end }}
    {{ if and .maxReplicas (gt $fewest (int .maxReplicas)) }}worker.replicas is above autoscaling.maxReplicas{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "stateflows.monitoringFaults" }}
{{- with .Values.monitoring }}
{{- if and .alerts.enabled .serviceMonitor.enabled (not (regexMatch "^([12]?[0-9]|30)s$" .serviceMonitor.interval)) }}
  monitoring.serviceMonitor.interval must be at most 30s, or the alerts that look back a minute would never fire
{{- end }}
{{- end }}
{{- end }}

{{- define "stateflows.networkFaults" }}
{{- with .Values }}
{{- if .networkPolicy.enabled }}
  {{ if and .gateway.enabled (not .networkPolicy.gatewayFrom) }}networkPolicy.gatewayFrom is empty, so nobody could call the gateway{{ end }}
  {{- if and (or .monitoring.serviceMonitor.enabled .autoscaling.enabled) (not .networkPolicy.metricsFrom) }}
    networkPolicy.metricsFrom is empty, so Prometheus could read no metrics
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* These compare the values with what is installed, so they find nothing for a tool that only renders. */}}
{{- define "stateflows.upgradeFaults" }}
{{- $namespace := .Release.Namespace }}{{ $prefix := .Values.prefix }}{{ $name := include "stateflows.nameOf" (list . "worker") }}
{{- $workers := lookup "apps/v1" "StatefulSet" $namespace $name }}
{{- /* The API server would refuse this too, but only once the other objects had been upgraded. */}}
{{- $wanted := include "stateflows.cache" . }}{{ $cache := dig "metadata" "annotations" "stateflows/cache" $wanted $workers }}
{{- if ne $cache $wanted }}
  worker.cache cannot change from {{ $cache }} to {{ $wanted }} in place. First run `kubectl delete statefulset {{ $name }} --cascade=orphan --namespace {{ $namespace }}`, which leaves the pods running
  {{- if eq $cache "an emptyDir" }}. After the upgrade delete those without a claim one at a time, {{ $name }}-0 first, since Kubernetes seldom does{{ end }}
{{- end }}
{{- $present := dig "metadata" "annotations" "stateflows/prefix" $prefix $workers }}
{{- if and (ne $present $prefix) (dig "status" "replicas" 0 $workers) }}
  prefix cannot change from {{ $present }} to {{ $prefix }} while workers run, since the app's state is in {{ $present }}.*. If you mean to leave that, first upgrade to worker.replicas=0
{{- end }}
{{- if and .Release.IsUpgrade .Values.topics.enabled }}
  {{- range (lookup "batch/v1" "Job" $namespace "").items }}
    {{- $made := .metadata.annotations | default dict }}{{ $count := get $made "stateflows/partitions" }}
    {{- $isOwn := eq (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) $.Release.Name }}
    {{- if and $isOwn .status.succeeded (eq (get $made "stateflows/prefix") $prefix) (ne (int $count) (int $.Values.topics.partitions)) }}
      topics.partitions cannot change from {{ $count }}, which takes `stateflows rebuild`. If the topics are gone, delete the Job {{ .metadata.name }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
