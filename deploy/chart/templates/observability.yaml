{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "freshet.metadata" (dict "root" . "labels" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "freshet.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings:
        - { action: replace, targetLabel: job, replacement: {{ include "freshet.job" . | quote }} }
        - { action: replace, targetLabel: release, replacement: {{ .Release.Name | quote }} }
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "freshet.metadata" (dict "root" . "labels" .Values.alerts.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml"
    | replace `job="freshet"` (printf `job="%s"` (include "freshet.job" .))
    | replace "docs/runbook.md" .Values.alerts.runbookUrl
    | replace "> 60 # lagSeconds" (printf "> %v" .Values.alerts.lagSeconds)
    | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "freshet.metadata" (dict "root" . "name" "dashboard" "labels" .Values.dashboard.labels) }}
data:
  freshet.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
