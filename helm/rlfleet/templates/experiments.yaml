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
{{- /* YAML would read a raw U+0085 as a line break. */}}
spec: {{ $study.spec | default $study | toJson | replace "\u0085" "\\u0085" }}
{{- end }}
