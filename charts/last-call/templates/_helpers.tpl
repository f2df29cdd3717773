{{- define "last-call.name" -}}
{{- $name := default "last-call" .Values.nameOverride -}}
{{- $usual := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- default $usual .Values.fullnameOverride | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* Not empty unless a switch is false. Helm drops a key that is left empty, and --reuse-values lacks the new ones. */}}
{{- define "last-call.on" -}}
{{- if ne (toString .) "false" }}true{{ end -}}
{{- end -}}

{{- define "last-call.serviceAccount" -}}
{{- if include "last-call.on" (.Values.serviceAccount).create -}}
{{- default (include "last-call.name" .) (.Values.serviceAccount).name -}}
{{- else -}}
{{- required "serviceAccount.create=false needs serviceAccount.name" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{/* The agent knows its own kind by the first of these, and never drains it. So nameOverride leaves it alone. */}}
{{- define "last-call.selector" -}}
app.kubernetes.io/name: last-call
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "last-call.labels" -}}
{{- $own := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service -}}
{{- range $key, $value := .Values.commonLabels }}{{ $_ := set $own $key (toString $value) }}{{ end -}}
{{- merge (include "last-call.selector" . | fromYaml) $own | toYaml -}}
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
  "replaceSelector" "hookTimeout" "taint" "annotation" "excludeFromLoadBalancers" "dryRun" "logFormat" "logLevel" "clusterName" "webhookTemplate" "history" -}}
{{- $_ := set $settings "on" (default (index .Values "true") (index .Values "on")) -}}
{{- $_ = set $settings "listen" (default "" .Values.listen) -}}
{{- $_ = set $settings "tier" (join ";" .Values.tier) -}}
{{- $_ = set $settings "beforeDrain" (join "\n" .Values.beforeDrain) -}}
{{- $_ = set $settings "afterDrain" (join "\n" .Values.afterDrain) -}}
{{- $_ = set $settings "replace" (not (empty (include "last-call.on" (.Values.replace).enabled))) -}}
{{- if and .Values.replaceSelector (not $settings.replace) }}{{ fail "replaceSelector needs replace.enabled=true" }}{{ end -}}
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

{{- define "last-call.securityContext" -}}
{{- if include "last-call.on" .Values.shutdownLock }}
runAsUser: 0
runAsGroup: 0
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
# Where D-Bus heeds AppArmor, the runtime's default profile keeps a pod off the bus.
appArmorProfile: {type: Unconfined}
{{- end }}
{{- else }}
runAsNonRoot: true
{{- /* The container's would beat the pod's. */}}
runAsUser: {{ default 65532 (.Values.podSecurityContext).runAsUser | int }}
runAsGroup: {{ default 65532 (.Values.podSecurityContext).runAsGroup | int }}
{{- end }}
{{- with .Values.seLinuxOptions }}
seLinuxOptions: {{ toJson . }}
{{- end }}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* The keys of the taint and the annotation that the agent writes, wherever the values name them, as JSON. */}}
{{- define "last-call.nodeKeys" -}}
{{- $given := concat (list "last-call/terminating" .Values.taint .Values.annotation) (default list (.Values.confine).nodeKeys) -}}
{{- range .Values.extraEnv -}}
  {{- if has .name (list "LAST_CALL_TAINT" "LAST_CALL_ANNOTATION") }}{{ $given = append $given .value }}{{ end -}}
{{- end -}}
{{- range regexFindAll "--(taint|annotation)[= ][^ ]+" (join " " .Values.extraArgs) -1 -}}
  {{- $given = append $given (regexReplaceAll "^--[a-z]+[= ]" . "") -}}
{{- end -}}
{{- $keys := list -}}
{{- range compact $given }}{{ $keys = append $keys (regexFind "^[^=:]+" (trim .)) }}{{ end -}}
{{- without (uniq $keys) "none" | toJson -}}
{{- end -}}
