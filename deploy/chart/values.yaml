# The pipeline's TOML: --set-file config=shop.toml. It is stored in a ConfigMap, so write secrets as ${VARIABLE}.
config: ""
# Files that the config names, such as descriptors, in base64 by name. They are put beside it.
configFiles: {}

image:
  repository: freshet
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Names of Secrets whose keys become environment variables, for ${VARIABLE} in the config.
secrets: []
env: []
# For certificates and keytabs.
volumes: []
volumeMounts: []
# An existing account, as for workload identity. Freshet itself needs no access to Kubernetes.
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []

# One Deployment for each stage, so that a spike scales ingest and moves no state.
split: false

# The pool of workers that run both stages, and the defaults of `ingest` and `compute`.
worker:
  threads: 1
  # The autoscaler's outer bounds. Without an autoscaler, the pool has minReplicas.
  minReplicas: 1
  maxReplicas: 64
  # A worker takes its memory budget from the limit, and counts on all the CPU that the limit allows.
  resources:
    requests: { cpu: "1", memory: 2Gi }
    limits: { cpu: "1", memory: 2Gi }
# With `split`, these override `worker`.
ingest:
  resources:
    requests: { memory: 256Mi }
    limits: { memory: 256Mi }
compute: {}

monitor:
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 512Mi }

# Archivers run if `out` is set: a URL such as s3://BUCKET/PATH, or a folder in one of `volumes` that all of them share.
archive:
  out: ""
  replicas: 1
  size: 128MiB
  every: 15m
  withoutRaw: []
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { memory: 512Mi }

# An indexed Job that runs `freshet backfill`, with a pod for each share of the keys. There is none until `files` is set.
backfill:
  # URLs, or paths in `volumes`.
  files: []
  # A folder, which gets part-0.FORMAT and so on.
  out: ""
  format: parquet
  # The other arguments: [--labels, s3://lake/labels, --delay, 2s], or [--at, TIME].
  args: []
  parts: 4
  # Pods at a time. All of them when empty.
  parallelism: ""
  # Threads and the memory budget follow the limits.
  resources:
    requests: { cpu: "2", memory: 2Gi }
    limits: { cpu: "2", memory: 2Gi }
  # The volume that a pod spills to, such as { ephemeral: ... }. An emptyDir when empty.
  temp: {}

# A hook Job that runs `freshet reprocess` after each upgrade and rollback, to fill the columns that it left withheld.
# Helm waits for the Job, so give `helm upgrade` and `helm rollback` a --timeout that covers the rollout and the Job.
reprocess:
  enabled: false
  # Additional arguments: [--threads, 2, --timeout, 30m].
  args: []
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 512Mi }

autoscaling:
  # keda: KEDA 2.17 or later asks the monitor. hpa: a plain HPA reads the monitor's metric through an adapter for
  # external metrics. none: a fixed size.
  kind: keda
  # An HPA ignores a change of under a tenth unless it has a tolerance of its own, which the cluster must allow
  # (HPAConfigurableTolerance). Set it to "0.01" where it does.
  tolerance: ""

# These need the Prometheus Operator.
podMonitor:
  enabled: true
  labels: {}
alerts:
  enabled: true
  labels: {}
  # Where your people read docs/runbook.md.
  runbookUrl: docs/runbook.md
  lagSeconds: 60

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: true
  labels: { grafana_dashboard: "1" }
