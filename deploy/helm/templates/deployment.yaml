{{- $scheme := include "fencepost.scheme" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fencepost.name" . }}
  labels: {{- include "fencepost.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "fencepost.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "fencepost.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named fencepost would add FENCEPOST_* variables that are not settings.
      enableServiceLinks: false
      # After the drain, requests in flight get 20 seconds.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 25 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: fencepost
          image: "{{ required "set image.repository to where you pushed the image of deploy/Dockerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env: {{- include "fencepost.env" . | nindent 12 }}
          ports:
            - {name: api, containerPort: 7420}
          # Nothing answers until the migrations have been applied.
          startupProbe:
            httpGet: {path: /health/live, port: api, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          # Not /health/ready: a restart does not bring the database back.
          livenessProbe:
            httpGet: {path: /health/live, port: api, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: api, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- if or .Values.tls.secretName .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/fencepost/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or .Values.tls.secretName .Values.extraVolumes }}
      volumes:
        {{- if .Values.tls.secretName }}
        - name: tls
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ quote .Values.tls.secretName }}
              {{- with .Values.tls.clientCaSecretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: client-ca.crt}]
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "fencepost.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
