# A long-running agent with checkrein beside it. Needs Kubernetes 1.29 or later, and the provider's key:
#   kubectl create secret generic checkrein-provider --from-literal=openai-key="$OPENAI_API_KEY"
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-checkrein
data:
  checkrein.yaml: |
    listen: 127.0.0.1:4141      # only this pod can spend the key
    admin:
      listen: 0.0.0.0:9464      # the kubelet and Prometheus come from outside the pod
    log: {format: json}
    upstreams:
      - name: openai
        url: https://api.openai.com/v1
        apis: [chat, responses]
        api_key: ${file:/etc/checkrein/secrets/openai-key}
    policies:
      - {use: defaults}
      - {use: budget, name: run, tokens: 500000}
      # The agent can start a new session at will; this limit holds over all of them.
      - {use: budget, name: day, scope: global, window: 1d, usd: 50}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
        checkrein/scrape: "true"
    spec:
      # With a token, an agent whose account may read Secrets could fetch the provider's key.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The agent ends first; then calls still in flight get checkrein's shutdown_grace (25s) to settle.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: checkrein
          image: checkrein:0.1.0
          restartPolicy: Always # a native sidecar: up before the agent, and stopped after it
          args: [serve]
          env:
            - {name: CHECKREIN_CONFIG, value: /etc/checkrein/config/checkrein.yaml}
            - {name: CHECKREIN_STATE_DIR, value: /var/lib/checkrein}
          ports:
            - {name: checkrein-admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: checkrein-admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: checkrein-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: checkrein-admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkrein-config, mountPath: /etc/checkrein/config, readOnly: true}
            - {name: checkrein-secrets, mountPath: /etc/checkrein/secrets, readOnly: true}
            - {name: checkrein-state, mountPath: /var/lib/checkrein}
            - {name: checkrein-tmp, mountPath: /tmp}
      containers:
        - name: agent
          image: my-agent:1.0.0 # yours
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:4141/v1"}
            - {name: OPENAI_API_BASE, value: "http://127.0.0.1:4141/v1"}
            - {name: OPENAI_API_KEY, value: held-by-checkrein} # clients refuse to start without one
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: agent-tmp, mountPath: /tmp}
      volumes:
        - name: checkrein-config
          configMap: {name: agent-checkrein}
        - name: checkrein-secrets
          secret: {secretName: checkrein-provider, defaultMode: 0440}
        # Recorded spend ends with the pod. Set CHECKREIN_STORE to a Redis to keep it, and to share it among replicas.
        - name: checkrein-state
          emptyDir: {}
        - name: checkrein-tmp
          emptyDir: {}
        - name: agent-tmp
          emptyDir: {}
