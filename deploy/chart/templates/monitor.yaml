{{- $own := dict "root" . "name" "monitor" }}
apiVersion: apps/v1
kind: Deployment
{{ include "freshet.metadata" $own }}
spec:
  replicas: 1
  {{- include "freshet.pods" (merge (dict "args" (list "monitor") "resources" .Values.monitor.resources) $own) | nindent 2 }}
---
apiVersion: v1
kind: Service
{{ include "freshet.metadata" $own }}
spec:
  selector: {{- include "freshet.component" $own | nindent 4 }}
  ports:
    - { name: http, port: 9464, targetPort: http }
