{{- define "freshet.name" -}}
{{ ternary .Release.Name (printf "%s-freshet" .Release.Name) (contains "freshet" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* The label `job` of this release's series. */}}
{{- define "freshet.job" -}}
{{ .Release.Namespace }}/{{ include "freshet.name" . }}
{{- end }}

{{- define "freshet.selector" -}}
app.kubernetes.io/name: freshet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "freshet.component" -}}
{{ include "freshet.selector" .root }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{/* Takes root, and may take name and labels. */}}
{{- define "freshet.metadata" -}}
metadata:
  name: {{ include "freshet.name" .root }}{{ with .name }}-{{ . }}{{ end }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "freshet.selector" .root | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{/* Each pool's values, by its name. */}}
{{- define "freshet.pools" -}}
{{- if .Values.split }}
{{- range $stage := list "ingest" "compute" }}
{{ $stage }}: {{ mergeOverwrite (deepCopy $.Values.worker) (get $.Values $stage) (dict "stage" $stage) | toJson }}
{{- end }}
{{- else }}
worker: {{ mergeOverwrite (deepCopy .Values.worker) (dict "stage" "both") | toJson }}
{{- end }}
{{- end }}

{{/* What every pod has. Takes root, and may take volumes. */}}
{{- define "freshet.pod" -}}
{{- $values := .root.Values -}}
enableServiceLinks: false
automountServiceAccountToken: false
{{- with $values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
volumes:
  - name: config
    configMap: { name: {{ include "freshet.name" .root }} }
  {{- with concat $values.volumes (.volumes | default list) }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* What every container has. Takes root and resources, and may take volumeMounts. */}}
{{- define "freshet.container" -}}
{{- $values := .root.Values -}}
name: freshet
image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
env: {{ toJson $values.env }}
{{- with $values.secrets }}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ . | quote }} }
  {{- end }}
{{- end }}
resources: {{ toJson .resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: config, mountPath: /etc/freshet, readOnly: true }
  {{- with concat $values.volumeMounts (.volumeMounts | default list) }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* A Deployment's selector and pods. Takes root, name, args and resources. */}}
{{- define "freshet.pods" -}}
{{- $values := .root.Values -}}
selector:
  matchLabels: {{- include "freshet.component" . | nindent 4 }}
# One at a time, and only once the new pod has restored its shards.
strategy:
  rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
template:
  metadata:
    labels: {{- include "freshet.component" . | nindent 6 }}
    annotations:
      checksum/config: {{ list $values.config $values.configFiles | toJson | sha256sum }}
      {{- with $values.podAnnotations }}{{ toYaml . | nindent 6 }}{{ end }}
  spec:
    terminationGracePeriodSeconds: 20
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "freshet.component" . | nindent 12 }}
    {{- include "freshet.pod" . | nindent 4 }}
    containers:
      - {{- include "freshet.container" . | nindent 8 }}
        args: {{ concat .args (list "--config" "/etc/freshet/freshet.toml" "--listen" "0.0.0.0:9464") | toJson }}
        ports:
          - { name: http, containerPort: 9464 }
        livenessProbe:
          httpGet: { path: /healthz, port: http }
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: { path: /readyz, port: http }
          periodSeconds: 3
          timeoutSeconds: 3
{{- end }}

{{/* The monitor's answer has its delays in it, so the HPA follows it at once and in one step. */}}
{{- define "freshet.behavior" -}}
{{- range $way, $policy := dict "scaleUp" (dict "type" "Pods" "value" 10000) "scaleDown" (dict "type" "Percent" "value" 100) }}
{{ $way }}:
  stabilizationWindowSeconds: 0
  policies: [{{ set $policy "periodSeconds" 15 | toJson }}]
  {{- with $.Values.autoscaling.tolerance }}
  tolerance: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
