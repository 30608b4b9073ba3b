{{- range $name, $pool := include "freshet.pools" . | fromYaml }}
{{- if gt (int $pool.minReplicas) (int $pool.maxReplicas) }}{{ fail (print $name ": minReplicas is above maxReplicas") }}{{ end }}
{{- $own := dict "root" $ "name" $name }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "freshet.metadata" $own }}
spec:
  {{- if eq $.Values.autoscaling.kind "none" }}
  replicas: {{ $pool.minReplicas }}
  {{- end }}
  # A restore may take longer than the default ten minutes.
  progressDeadlineSeconds: 3600
  {{- $args := list "run" "--stage" $pool.stage "--threads" (toString $pool.threads) }}
  {{- include "freshet.pods" (merge (dict "args" $args "resources" $pool.resources) $own) | nindent 2 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "freshet.metadata" $own }}
spec:
  maxUnavailable: 1
  # Else a worker that cannot get ready would hold up a node's drain for ever.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "freshet.component" $own | nindent 6 }}
{{- end }}
