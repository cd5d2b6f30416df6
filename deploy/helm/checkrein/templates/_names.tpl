{{- define "checkrein.name" -}}
{{- contains "checkrein" .Release.Name | ternary .Release.Name (printf "%s-checkrein" .Release.Name) -}}
{{- end -}}

{{- define "checkrein.selector" -}}
app.kubernetes.io/name: checkrein
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "checkrein.labels" -}}
{{ include "checkrein.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
