{{- with .Values.backfill }}
{{- if .files }}
{{- /* A Job cannot be changed, so each set of values names its own. */}}
{{- $own := dict "root" $ "name" (printf "fill-%s" (toJson $.Values | sha256sum | trunc 5)) }}
{{- $index := "$(JOB_COMPLETION_INDEX)" }}
{{- $out := required "give the folder to write: --set backfill.out=URL" .out | trimSuffix "/" }}
{{- $part := list "--part" (printf "%s/%d" $index (int .parts)) "--out" (printf "%s/part-%s.%s" $out $index .format) }}
{{- $args := concat (list "backfill") .files .args $part (list "--temp" "/spill" "--config" "/etc/freshet/freshet.toml") }}
apiVersion: batch/v1
kind: Job
{{ include "freshet.metadata" $own }}
spec:
  completionMode: Indexed
  completions: {{ int .parts }}
  parallelism: {{ .parallelism | default .parts | int }}
  # A part's file appears whole or not at all, so it is safe to run again.
  backoffLimitPerIndex: 2
  template:
    metadata:
      labels: {{- include "freshet.component" (dict "root" $ "name" "backfill") | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "freshet.pod" (dict "root" $ "volumes" (list (merge (dict "name" "temp") (.temp | default (dict "emptyDir" dict))))) | nindent 6 }}
      containers:
        - {{- $mounts := list (dict "name" "temp" "mountPath" "/spill") }}
          {{- include "freshet.container" (dict "root" $ "resources" .resources "volumeMounts" $mounts) | nindent 10 }}
          args: {{ toStrings $args | toJson }}
{{- end }}
{{- end }}
