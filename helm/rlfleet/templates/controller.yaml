{{- if .Values.controller.enabled }}
{{- $name := printf "%s-controller" (include "rlfleet.name" .) }}
{{- $metadata := include "rlfleet.metadata" (list $ "controller") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{ toJson .Values.controller.accountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [rlfleet.dev], resources: [experiments], verbs: [list, watch]}
  - {apiGroups: [rlfleet.dev], resources: [experiments/status], verbs: [update]}
  # Server-side apply takes both create and patch.
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch, delete]}
  # To say why a job is not running.
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  # To start a job before all of its workers are ready.
  - {apiGroups: [ray.io], resources: [rayclusters/status], verbs: [patch]}
  # To have the pods of a dead node replaced.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ include "rlfleet.namespace" . | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  # Two controllers with different profiles would replace each other's jobs.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "rlfleet.selector" (list $ "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rlfleet.selector" (list $ "controller") | nindent 8 }}
      annotations:
        checksum/profile: {{ include "rlfleet.profile" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- $image := .Values.controller.image | default (.Values.submitter).image }}
      {{- include "rlfleet.tool" (list $ $image "controller") | nindent 6 }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          # The first may be IPv4 or IPv6. The second is for a port-forward.
          args: ["$(POD_IP):8080", "127.0.0.1:8080"]
          ports: [{name: metrics, containerPort: 8080}]
          # The controller touches this file before each pass, once its profile has proved valid.
          startupProbe:
            exec: {command: [test, -e, /tmp/alive]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            exec: {command: [sh, -c, "find /tmp/alive -mmin -10 | grep -q alive"]}
            periodSeconds: 60
            timeoutSeconds: 10
{{- end }}
