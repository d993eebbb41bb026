apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fencepost.name" . }}
  labels: {{- include "fencepost.labels" . | nindent 4 }}
spec:
  # Unlike minAvailable, this lets a single replica's node be drained.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "fencepost.selector" . | nindent 6 }}
