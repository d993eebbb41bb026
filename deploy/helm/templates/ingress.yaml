{{- if .Values.ingress.enabled -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "fencepost.name" . }}
  labels: {{- include "fencepost.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - hosts: [{{ include "fencepost.host" $ | quote }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ include "fencepost.host" . | quote }}
      http:
        paths:
          - path: {{ quote .Values.ingress.path }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "fencepost.name" . }}
                port: {number: {{ .Values.service.port }}}
{{- end }}
