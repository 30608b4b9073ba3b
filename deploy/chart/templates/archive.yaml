{{- with .Values.archive.out }}
{{- $own := dict "root" $ "name" "archive" }}
{{- $archive := $.Values.archive }}
{{- $args := list "archive" "--out" . "--size" $archive.size "--every" $archive.every }}
{{- with $archive.withoutRaw }}{{ $args = concat $args (list "--without-raw" (join "," .)) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "freshet.metadata" $own }}
spec:
  replicas: {{ $archive.replicas }}
  {{- include "freshet.pods" (merge (dict "args" $args "resources" $archive.resources) $own) | nindent 2 }}
{{- end }}
