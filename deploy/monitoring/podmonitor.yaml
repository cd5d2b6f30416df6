# For the Prometheus Operator: scrapes the sidecars and the gateway's replicas, in every namespace.
# If your Prometheus has a podMonitorSelector, add the label that it asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: checkrein
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      checkrein/scrape: "true"
  podMetricsEndpoints:
    - port: checkrein-admin
      path: /metrics
      interval: 15s
      relabelings:
        # The alert CheckreinDown looks for this name.
        - {action: replace, targetLabel: job, replacement: checkrein}
