{{- $kind := .Values.autoscaling.kind }}
{{- if not (has $kind (list "keda" "hpa" "none")) }}
{{- fail (printf "autoscaling.kind is %v: choose keda, hpa or none" $kind) }}
{{- end }}
{{- /* With AverageValue and a target of 1, the HPA's size is the metric's value. */}}
{{- range $name, $pool := include "freshet.pools" . | fromYaml }}
{{- $own := dict "root" $ "name" $name }}
{{- if eq $kind "keda" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "freshet.metadata" $own }}
spec:
  scaleTargetRef: { name: {{ include "freshet.name" $ }}-{{ $name }} }
  minReplicaCount: {{ $pool.minReplicas }}
  maxReplicaCount: {{ $pool.maxReplicas }}
  # While lag is unknown, the pool stays as it is.
  fallback: { failureThreshold: 3, replicas: {{ $pool.minReplicas }}, behavior: currentReplicasIfHigher }
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- include "freshet.behavior" $ | trim | nindent 8 }}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "freshet.name" $ }}-monitor.{{ $.Release.Namespace }}.svc:9464/scale?stage={{ $pool.stage }}
        format: json
        valueLocation: desired_replicas
        targetValue: "1"
{{- else if eq $kind "hpa" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "freshet.metadata" $own }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "freshet.name" $ }}-{{ $name }} }
  minReplicas: {{ $pool.minReplicas }}
  maxReplicas: {{ $pool.maxReplicas }}
  behavior: {{- include "freshet.behavior" $ | trim | nindent 4 }}
  metrics:
    - type: External
      external:
        metric:
          name: {{ ternary "freshet_stage_desired_replicas" "freshet_desired_replicas" $.Values.split }}
          selector:
            matchLabels:
              release: {{ $.Release.Name | quote }}
              {{- if $.Values.split }}
              stage: {{ $pool.stage }}
              {{- end }}
        target: { type: AverageValue, averageValue: "1" }
{{- end }}
{{- end }}
