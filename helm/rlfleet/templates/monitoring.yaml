{{- $monitoring := .Values.monitoring | default dict }}
{{- if and (or $monitoring.podMonitor $monitoring.alerts) (not .Values.controller.enabled) }}
{{- fail "monitoring needs controller.enabled." }}
{{- end }}
{{- $metadata := include "rlfleet.metadata" (list $ "monitoring") | fromYaml }}
{{- $_ := merge $metadata.labels ($monitoring.labels | default dict) }}
{{- if $monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "rlfleet.selector" (list $ "controller") | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
{{- if $monitoring.alerts }}
{{- $here := printf "namespace=%q" (include "rlfleet.namespace" .) }}
{{- $minutes := $monitoring.stalledAfterMinutes | default 30 | int }}
{{- $study := "{{ $labels.namespace }}/{{ $labels.experiment }}" }}
{{- $advice := "See `kubectl get experiment {{ $labels.experiment }} -n {{ $labels.namespace }} -o wide`." }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  groups:
    - name: rlfleet
      # `max by` keeps an alert the same one when the controller's pod changes.
      rules:
        - alert: RlfleetStudyFailed
          expr: max by (namespace, experiment) (rlfleet_experiment_phase{ {{- $here }}, phase="Failed"}) == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: {{ printf "The study %s has failed." $study | quote }}
            description: {{ quote $advice }}
        - alert: RlfleetStudyStalled
          expr: max by (namespace, experiment) (rlfleet_experiment_stalled_seconds{ {{- $here -}} }) > {{ mul $minutes 60 }}
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: {{ printf "The study %s has made no progress for %d minutes." $study $minutes | quote }}
            description: {{ quote $advice }}
        - alert: RlfleetControllerDown
          expr: absent(rlfleet_controller_last_pass_timestamp_seconds{ {{- $here -}} } > time() - 300)
          for: 10m
          labels: {severity: warning, namespace: {{ include "rlfleet.namespace" . | quote }}}
          annotations:
            summary: The rlfleet controller is down, or cannot read its namespace.
{{- end }}
