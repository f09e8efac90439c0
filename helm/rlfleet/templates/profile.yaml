apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rlfleet.metadata" (list $ "profile") | nindent 2 }}
data:
  profile.yaml: |
    {{- include "rlfleet.profile" . | nindent 4 }}
