apiVersion: v1
kind: Pod
metadata:
  {{- include "rlfleet.metadata" (list $ "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "rlfleet.runnerAccount" . | quote }}
  {{- include "rlfleet.tool" (list $ "" "selftest") | nindent 2 }}
