# The admin port is left out on purpose: Prometheus scrapes the pods, and people use a port-forward.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "checkrein.name" . }}
  labels:
    {{- include "checkrein.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "checkrein.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
