image:
  repository: checkrein # no image is published: build deploy/Dockerfile, and name your copy here
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# A Secret that you make, so that no key passes through Helm. Each of its entries is a file in /etc/checkrein/secrets.
# The chart needs `redis-url` and `admin-token`; the configuration below needs `openai-key` and `ci-key` too.
secretName: checkrein

# checkrein's own configuration. The chart sets `listen`, `admin`, `store` and `shutdown_grace`.
config:
  log: {format: json}
  upstreams:
    - name: openai
      url: https://api.openai.com/v1
      apis: [chat, responses]
      api_key: ${file:/etc/checkrein/secrets/openai-key}
  keys:
    - name: ci
      team: platform
      key: ${file:/etc/checkrein/secrets/ci-key}
  policies:
    - {use: defaults}
    - {use: budget, name: run, tokens: 500000}
    - {use: budget, name: team-day, scope: team, window: 1d, usd: 50}

# Also accept the keys that `checkrein keys add` and the page issue. With `config.keys: []`, only those.
issueKeys: false

otel:
  # Where to send traces, by OTLP over HTTP: http://collector.monitoring:4318, say. Other OTEL_* variables go in `env`.
  endpoint: ""
  # The entry of the Secret that holds the receiver's headers, as `name=value,name=value`.
  headersSecretKey: ""

# Your own policies, by file name, placed beside the configuration:
#   --set-file 'policyFiles.my_rules\.py=my_rules.py'
policyFiles: {}

# How long calls in flight may go on after a replica is told to stop. Set it above your longest call.
shutdownGraceSeconds: 120

service:
  port: 4141

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {cpu: "2", memory: 2Gi}

# Further variables, in Kubernetes' form: HTTPS_PROXY, say.
env: []
# An account of your own, for a provider that knows pods by their identity.
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
