{{- define "fencepost.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "fencepost.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fencepost.labels" -}}
{{ include "fencepost.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "fencepost.scheme" -}}
{{ empty .Values.tls.secretName | ternary "http" "https" }}
{{- end }}

{{- define "fencepost.host" -}}
{{ required "set ingress.host, since ingress.enabled is true" .Values.ingress.host }}
{{- end }}

{{/* Left to itself, a replica would put its own loopback address in links. */}}
{{- define "fencepost.publicUrl" -}}
{{- $ingress := .Values.ingress -}}
{{- if and $ingress.enabled (not .Values.publicUrl) -}}
{{ empty $ingress.tlsSecretName | ternary "http" "https" }}://{{ include "fencepost.host" . }}{{ trimSuffix "/" $ingress.path }}
{{- else -}}
{{ required "set publicUrl to the address at which clients reach Fencepost, or enable the ingress" .Values.publicUrl }}
{{- end -}}
{{- end }}

{{- define "fencepost.env" -}}
- name: FENCEPOST_DATABASE_URL
  valueFrom:
    secretKeyRef:
      name: {{ required "set database.secretName to a Secret that holds the Postgres URL" .Values.database.secretName | quote }}
      key: {{ quote .Values.database.secretKey }}
- name: FENCEPOST_MASTER_KEY
  valueFrom:
    secretKeyRef:
      name: {{ required "set masterKey.secretName to a Secret that holds a key from `fencepost key generate`" .Values.masterKey.secretName | quote }}
      key: {{ quote .Values.masterKey.secretKey }}
{{- $settings := dict "listen" "0.0.0.0:7420" "public_url" (include "fencepost.publicUrl" .) "drain_seconds" .Values.drainSeconds }}
{{- if .Values.tls.secretName }}
{{- $_ := set $settings "tls_cert_file" "/etc/fencepost/tls/tls.crt" }}
{{- $_ := set $settings "tls_key_file" "/etc/fencepost/tls/tls.key" }}
{{- end }}
{{- if .Values.tls.clientCaSecretName }}
{{- $_ := required "set tls.secretName, since tls.clientCaSecretName is set" .Values.tls.secretName }}
{{- $_ := set $settings "tls_client_ca_file" "/etc/fencepost/tls/client-ca.crt" }}
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- if or (hasKey $settings $key) (has $key (list "database_url" "master_key" "master_key_file" "data_dir")) }}
{{- fail (printf "settings.%s is the chart's to set: see values.yaml" $key) }}
{{- end }}
{{- $_ := set $settings $key $value }}
{{- end }}
{{- range $key, $value := $settings }}
- name: FENCEPOST_{{ upper $key }}
  {{- if kindIs "slice" $value }}
  value: {{ join "," $value | quote }}
  {{- else if kindIs "float64" $value }}
  {{- /* Or a million is written 1e+06. */}}
  value: {{ int64 $value | quote }}
  {{- else }}
  value: {{ quote $value }}
  {{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
