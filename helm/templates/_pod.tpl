{{- define "stateflows.metricsPort" }}9464{{ end }}
{{- define "stateflows.gatewayPort" }}8000{{ end }}

{{/* Takes (list $ ROLE ARGUMENTS), and gives a pod template that meets the restricted pod security standard. */}}
{{- define "stateflows.pod" -}}
{{- $root := first . }}{{ $values := $root.Values }}{{ $name := index . 1 }}{{ $of := initial . -}}
{{- $role := include "stateflows.role" $of | fromJson }}{{ $pod := $role.pod -}}
{{- $kafkaFiles := include "stateflows.kafkaFiles" (list $values.kafka $role.credentials) | trim -}}
{{- $linger := eq $name "gateway" | ternary $values.gateway.lingerSeconds 0 | int -}}
metadata:
  labels: {{- merge (include "stateflows.selector" $of | fromYaml) ($pod.labels | default dict) | toYaml | nindent 4 }}
  {{- with $pod.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if eq $name "topics" }}
  restartPolicy: Never
  {{- end }}
  {{- /* Running turns end, the last commit takes its time, and the worker leaves its group. */}}
  terminationGracePeriodSeconds: {{ addf $role.settings.shutdown_timeout $role.settings.transaction_timeout | ceil | add 10 $linger }}
  {{- /* A Service named stateflows would otherwise set STATEFLOWS_* variables. */}}
  enableServiceLinks: false
  automountServiceAccountToken: false
  {{- with $pod.serviceAccountName | default (and $values.serviceAccount.create (include "stateflows.name" $root)) }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
    {{- with $values.runAs }}
    runAsUser: {{ int . }}
    runAsGroup: {{ int . }}
    fsGroup: {{ int . }}
    {{- end }}
    fsGroupChangePolicy: OnRootMismatch
  {{- range $key, $value := pick $pod "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: {{ $name }}
      image: {{ with $values.image }}"{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}"{{ end }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [stateflows]
      args:
        {{- range last . }}
        - {{ include "stateflows.literal" . }}
        {{- end }}
      env: {{- include "stateflows.environment" $of | trim | nindent 8 }}
      {{- with $pod.envFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if ne $name "topics" }}
      ports:
        - {name: metrics, containerPort: {{ include "stateflows.metricsPort" . }}}
        {{- if eq $name "gateway" }}
        - {name: http, containerPort: {{ include "stateflows.gatewayPort" . }}}
        {{- end }}
      {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
      {{ $probe }}Probe:
        httpGet: {path: {{ $path }}, port: {{ eq $name "gateway" | ternary "http" "metrics" }}}
        {{- range $timing, $number := get $values.probes $probe }}
        {{ $timing }}: {{ int $number }}
        {{- end }}
      {{- end }}
      {{- end }}
      {{- with $linger }}
      lifecycle: {preStop: {sleep: {seconds: {{ . }}}}}
      {{- end }}
      {{- with $role.resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if eq $name "worker" }}
        - {name: cache, mountPath: /var/cache/stateflows}
        {{- end }}
        {{- if $kafkaFiles }}
        - {name: kafka, mountPath: /etc/stateflows/kafka, readOnly: true}
        {{- end }}
        {{- with $pod.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if and (eq $name "worker") (not $values.worker.cache.persistent) }}
    - {name: cache, emptyDir: {}}
    {{- end }}
    {{- with $kafkaFiles }}
    - name: kafka
      projected:
        defaultMode: 288 # 0440
        sources: {{- nindent 10 . }}
    {{- end }}
    {{- with $pod.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{/* Takes the same as "stateflows.pod". */}}
{{- define "stateflows.deployment" -}}
{{- $of := initial . -}}
apiVersion: apps/v1
kind: Deployment
{{ include "stateflows.metadata" (append $of dict) }}
spec:
  replicas: {{ int (get (first .).Values (last $of)).replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "stateflows.selector" $of | nindent 6 }}
  template: {{- include "stateflows.pod" . | nindent 4 }}
{{- end }}
