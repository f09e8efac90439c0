{{- if and .Values.experiments (not .Values.controller.enabled) }}
{{- fail "experiments need controller.enabled." }}
{{- end }}
{{- range $name, $given := .Values.experiments }}
{{- $study := $given }}
{{- if kindIs "string" $given }}
  {{- $study = fromYaml $given }}
  {{- with $study.Error }}
    {{- fail (printf "experiments.%s is not valid YAML: %s" $name .) }}
  {{- end }}
{{- end }}
---
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: {{ $name | quote }}
  {{- include "rlfleet.placing" (list $ "experiment") | nindent 2 }}
spec: {{ $study.spec | default $study | toJson }}
{{- end }}
