apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "checkrein.name" . }}
  labels:
    {{- include "checkrein.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # While Redis is down no replica is ready, which would otherwise block every node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "checkrein.selector" . | nindent 6 }}
