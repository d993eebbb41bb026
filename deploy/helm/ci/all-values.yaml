image:
  repository: registry.example.com/fencepost
  tag: "1"
  pullPolicy: Always
  pullSecrets: [registry]
database: {secretName: postgres, secretKey: uri}
masterKey: {secretName: keys, secretKey: master}
replicas: 3
drainSeconds: 15
settings:
  log_level: warn
  max_connections: 1000000
  trusted_proxies: [10.0.0.0/8, 192.168.0.0/16]
extraEnv:
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.example.com:4318"}
extraVolumes:
  - {name: database-ca, secret: {secretName: database-ca}}
extraVolumeMounts:
  - {name: database-ca, mountPath: /etc/database-ca, readOnly: true}
tls: {secretName: replicas-tls, clientCaSecretName: clients-ca}
service:
  type: LoadBalancer
  port: 443
  annotations: {example.com/internal: "true"}
ingress:
  enabled: true
  className: example
  host: tools.example.com
  path: /fencepost
  tlsSecretName: ingress-tls
  annotations: {example.com/backend-protocol: HTTPS}
resources:
  limits: {memory: 1Gi}
podAnnotations: {example.com/scrape: "true"}
podLabels: {team: platform}
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: dedicated, operator: Exists}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/arch, operator: In, values: [amd64]}
