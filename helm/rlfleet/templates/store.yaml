{{- if .Values.builtinStore.enabled }}
{{- $name := printf "%s-store" (include "rlfleet.name" .) }}
{{- $metadata := include "rlfleet.metadata" (list $ "store") }}
{{- $selector := include "rlfleet.selector" (list $ "store") }}
{{- if not .Values.store.credentialsSecret }}
{{- $kept := (lookup "v1" "Secret" (include "rlfleet.namespace" .) $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata | nindent 2 }}
data:
  AWS_ACCESS_KEY_ID: {{ $kept.AWS_ACCESS_KEY_ID | default (randAlphaNum 20 | b64enc) }}
  AWS_SECRET_ACCESS_KEY: {{ $kept.AWS_SECRET_ACCESS_KEY | default (randAlphaNum 40 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- $metadata | nindent 2 }}
  # The results outlive the release.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.builtinStore.size | quote }}}}
  {{- with .Values.builtinStore.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports: [{name: s3, port: 8333}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
      ports: [{protocol: TCP, port: 8333}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "rlfleet.pod" . | nindent 6 }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: {{ $name }}}}
      containers:
        - name: store
          image: {{ .Values.builtinStore.image | quote }}
          # Only S3 checks credentials, so the other servers keep to loopback.
          command:
            - weed
            - server
            - -dir=/data
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master=false
            - -master.peers=127.0.0.1:9333.19333
            - -volume.max=0
            - -volume.preStopSeconds=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port.iceberg=0
          env:
            - {name: HOME, value: /tmp}
            {{- include "rlfleet.credentials" (list $ false) | nindent 12 }}
          ports: [{name: s3, containerPort: 8333}]
          securityContext: {{ include "rlfleet.lockedDown" . }}
          resources: {{ toJson .Values.builtinStore.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
          # Makes the bucket, so that the store is not ready without it.
          startupProbe:
            exec:
              command:
                - sh
                - -c
                - >-
                  ask() { echo "$1" | timeout 20 weed shell -master=127.0.0.1:9333; };
                  ask s3.bucket.list | grep -qw results
                  || { ask "s3.bucket.create -name results"; false; }
            periodSeconds: 2
            timeoutSeconds: 45
            failureThreshold: 100
          readinessProbe:
            tcpSocket: {port: s3}
            periodSeconds: 2
        # Inside `weed server`, the master is known by two spellings of its address. The others
        # then reconnect as they start, and can set off a race that keeps a core busy for good.
        - name: master
          image: {{ .Values.builtinStore.image | quote }}
          command:
            - weed
            - master
            - -mdir=/data
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -peers=none
            - -telemetry=false
            - -volumeSizeLimitMB=256
          env: [{name: HOME, value: /tmp}]
          securityContext: {{ include "rlfleet.lockedDown" . }}
          resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 512Mi}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
{{- end }}
