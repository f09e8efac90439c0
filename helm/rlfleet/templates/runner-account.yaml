{{- if .Values.runnerAccount.create }}
# It is bound to no role: a job runs its author's code.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rlfleet.runnerAccount" . | quote }}
  {{- include "rlfleet.placing" (list $ "runner") | nindent 2 }}
  annotations: {{ toJson .Values.runnerAccount.annotations }}
{{- end }}
