{{- define "rlfleet.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "rlfleet.namespace" -}}
{{ .Values.namespace | default .Release.Namespace }}
{{- end }}

{{- define "rlfleet.runnerAccount" -}}
{{ .Values.serviceAccount | default (printf "%s-runner" (include "rlfleet.name" .)) }}
{{- end }}

{{/* These three take (list $ COMPONENT). Selectors cannot change, so they leave the version out. */}}
{{- define "rlfleet.selector" -}}
app.kubernetes.io/name: rlfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "rlfleet.placing" -}}
{{- $root := first . -}}
namespace: {{ include "rlfleet.namespace" $root | quote }}
labels:
  {{- include "rlfleet.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "rlfleet.metadata" -}}
name: {{ include "rlfleet.name" (first .) }}-{{ last . }}
{{ include "rlfleet.placing" . }}
{{- end }}

{{/* The profile's `store`, as JSON. */}}
{{- define "rlfleet.store" -}}
{{- if .Values.builtinStore.enabled }}
  {{- if or .Values.store.url .Values.store.endpoint }}
    {{- fail "Set either builtinStore.enabled, or store.url and store.endpoint, but not both." }}
  {{- end }}
  {{- $name := printf "%s-store" (include "rlfleet.name" .) }}
  {{- $endpoint := printf "http://%s.%s.svc:8333" $name (include "rlfleet.namespace" .) }}
  {{- $secret := .Values.store.credentialsSecret | default $name }}
  {{- dict "url" "s3://results" "endpoint" $endpoint "region" "us-east-1" "credentialsSecret" $secret | toJson }}
{{- else }}
  {{- $_ := required "Set store.url to s3://BUCKET/PREFIX, or builtinStore.enabled to true." .Values.store.url }}
  {{- toJson .Values.store }}
{{- end }}
{{- end }}

{{/* The cluster profile: the values without the chart's own. */}}
{{- define "rlfleet.profile" -}}
{{- $_ := required "Set image to a runner image, built from the Dockerfile." .Values.image }}
{{- $profile := omit .Values "runnerAccount" "controller" "builtinStore" "monitoring" "experiments" "global" }}
{{- $_ := set $profile "namespace" (include "rlfleet.namespace" .) }}
{{- $_ := set $profile "serviceAccount" (include "rlfleet.runnerAccount" .) }}
{{- $_ := set $profile "store" (include "rlfleet.store" . | fromJson) }}
{{- toYaml $profile }}
{{- end }}

{{/* What the chart's own pods share. They run in the head's pool, and pass "restricted". */}}
{{- define "rlfleet.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.headPool }}
{{- if not (hasKey $.Values.pools .) }}
  {{- fail (printf "headPool is %q, which is not among the pools." .) }}
{{- end }}
{{- with pick (get $.Values.pools .) "nodeSelector" "tolerations" }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rlfleet.lockedDown" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* The store's keys, as items of `env`. Takes (list $ OPTIONAL). */}}
{{- define "rlfleet.credentials" -}}
{{- $optional := last . }}
{{- with (include "rlfleet.store" (first .) | fromJson).credentialsSecret }}
{{- $secret := . -}}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- name: {{ . }}
  valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: {{ . }}, optional: {{ $optional }}}}
{{- end }}
{{- end }}
{{- end }}

{{/* A pod spec that runs a module of rlfleet on the profile, and ends inside its container.
     Takes (list $ IMAGE MODULE), where an empty image means the head's. It starts even without the
     store's Secret, to be able to report that. */}}
{{- define "rlfleet.tool" -}}
{{- $root := first . -}}
{{- $pool := get $root.Values.pools ($root.Values.headPool | default "") | default dict -}}
{{ include "rlfleet.pod" $root }}
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: profile, configMap: {name: {{ include "rlfleet.name" $root }}-profile}}
containers:
  - name: {{ last . }}
    image: {{ coalesce (index . 1) ($root.Values.head).image $pool.image $root.Values.image | quote }}
    imagePullPolicy: {{ $root.Values.imagePullPolicy }}
    command: [python, -m, rlfleet.kube.{{ last . }}, /etc/rlfleet/profile.yaml]
    securityContext: {{ include "rlfleet.lockedDown" $root }}
    resources: {{ toJson $root.Values.controller.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: profile, mountPath: /etc/rlfleet, readOnly: true}
    env:
      - {name: RLFLEET_STORE_PATIENCE, value: "2"}
      {{- include "rlfleet.credentials" (list $root true) | nindent 6 }}
{{- end }}
