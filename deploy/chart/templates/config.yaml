{{- if not (contains "=" .Values.config) }}{{ fail "give the pipeline's TOML file with --set-file config=FILE, not --set" }}{{ end }}
apiVersion: v1
kind: ConfigMap
{{ include "freshet.metadata" (dict "root" .) }}
data:
  freshet.toml: {{ .Values.config | toJson }}
binaryData: {{ toJson .Values.configFiles }}
