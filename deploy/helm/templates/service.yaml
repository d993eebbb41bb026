apiVersion: v1
kind: Service
metadata:
  name: {{ include "fencepost.name" . }}
  labels: {{- include "fencepost.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "fencepost.selector" . | nindent 4 }}
  ports:
    - name: {{ include "fencepost.scheme" . }}
      appProtocol: {{ include "fencepost.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: api
