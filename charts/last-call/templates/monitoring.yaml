{{- if include "last-call.on" .Values.enabled }}
{{- if (.Values.podMonitor).enabled }}
{{- if not (include "last-call.port" .) }}{{ fail "podMonitor.enabled needs listen, such as :9797" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "last-call.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (include "last-call.labels" . | fromYaml) (default dict .Values.podMonitor.labels) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "last-call.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "last-call.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (include "last-call.labels" . | fromYaml) (default dict .Values.prometheusRule.labels) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
