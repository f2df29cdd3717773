{{- define "last-call.name" -}}
{{- ternary .Release.Name (printf "%s-last-call" .Release.Name) (contains "last-call" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* The agent knows its own kind by the first of these, and never drains it. */}}
{{- define "last-call.selector" -}}
app.kubernetes.io/name: last-call
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "last-call.labels" -}}
{{ include "last-call.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Empty if the agent does not listen. */}}
{{- define "last-call.port" -}}
{{- regexFind ":[0-9]+$" (toString .Values.listen) | trimPrefix ":" -}}
{{- end -}}

{{/* A value as its flag takes it: a list with commas, and a map as KEY=VALUE with commas. */}}
{{- define "last-call.flag" -}}
{{- if kindIs "map" . -}}
  {{- $pairs := list -}}
  {{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end -}}
  {{- join "," $pairs -}}
{{- else if kindIs "slice" . -}}
  {{- join "," . -}}
{{- else if not (kindIs "invalid" .) -}}
  {{- . -}}
{{- end -}}
{{- end -}}

{{/* Variables and not arguments, so that `kubectl exec ... check` sees the agent's settings. */}}
{{- define "last-call.settings" -}}
{{- $settings := pick .Values "provider" "metadataUrl" "window" "noticeOn" "regularVmTimeout" "pollInterval" "release" "lifecycleHook"
  "systemPodGracePeriod" "systemNamespaces" "daemonsets" "excludePods" "excludeSelector" "minGrace" "removal" "deregistrationDelay"
  "replaceSelector" "hookTimeout" "taint" "annotation" "excludeFromLoadBalancers" "dryRun" "logFormat" "logLevel" "clusterName" "webhookTemplate" -}}
{{- $_ := set $settings "on" (default (index .Values "true") (index .Values "on")) -}}
{{- $_ = set $settings "listen" (default "" .Values.listen) -}}
{{- $_ = set $settings "tier" (join ";" .Values.tier) -}}
{{- $_ = set $settings "beforeDrain" (join "\n" .Values.beforeDrain) -}}
{{- $_ = set $settings "afterDrain" (join "\n" .Values.afterDrain) -}}
{{- if and .Values.replaceSelector (not .Values.replace.enabled) }}{{ fail "replaceSelector needs replace.enabled=true" }}{{ end -}}
{{- $overridden := list -}}
{{- range .Values.extraEnv }}{{ $overridden = append $overridden .name }}{{ end -}}
{{- range $key, $setting := $settings }}
{{- $name := printf "LAST_CALL_%s" (snakecase $key | upper) }}
{{- $value := include "last-call.flag" $setting }}
{{- if and $value (not (has $name $overridden)) }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- end -}}
