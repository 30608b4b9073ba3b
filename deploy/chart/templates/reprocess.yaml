{{- with .Values.reprocess }}
{{- if .enabled }}
{{- $component := dict "root" $ "name" "reprocess" }}
apiVersion: batch/v1
kind: Job
{{ include "freshet.metadata" $component }}
  annotations:
    helm.sh/hook: post-upgrade,post-rollback
    # The Job and its log remain until the next upgrade or rollback.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  # An event that is read twice counts once, so a retry is safe.
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "freshet.component" $component | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "freshet.pod" $component | nindent 6 }}
      containers:
        - {{- include "freshet.container" (dict "root" $ "resources" .resources) | nindent 10 }}
          args: {{ concat (list "reprocess" "--config" "/etc/freshet/freshet.toml") .args | toStrings | toJson }}
{{- end }}
{{- end }}
