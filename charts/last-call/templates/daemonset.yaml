{{- if include "last-call.on" .Values.enabled }}
{{- $port := include "last-call.port" . -}}
{{- $repository := required "image.repository is empty; name the image, or leave the key out" (.Values.image).repository -}}
{{- $takesLock := include "last-call.on" .Values.shutdownLock -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- if kindIs "float64" $tag }}{{ $tag = int64 $tag }}{{ end -}}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version -}}
{{- $annotations := deepCopy (default dict .Values.podAnnotations) -}}
{{- $volumes := default list .Values.extraVolumes -}}
{{- $mounts := default list .Values.extraVolumeMounts -}}
{{- if $takesLock -}}
  {{- /* The folder and not the socket, so that the pod starts on a host without D-Bus, and outlives its restart. */ -}}
  {{- $volumes = append $volumes (dict "name" "dbus" "hostPath" (dict "path" (default "/run/dbus" .Values.dbusFolder) "type" "DirectoryOrCreate")) -}}
  {{- $mounts = append $mounts (dict "name" "dbus" "mountPath" "/run/dbus" "readOnly" true) -}}
  {{- if not $hasAppArmorField }}{{ $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/last-call" "unconfined" }}{{ end -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "last-call.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "last-call.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "last-call.selector" . | nindent 6 }}
  updateStrategy:
    {{- if eq (.Values.updateStrategy).type "OnDelete" }} {type: OnDelete}
    {{- else }}{{ default dict .Values.updateStrategy | toYaml | nindent 4 }}{{ end }}
  template:
    metadata:
      labels: {{- merge (include "last-call.labels" . | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "last-call.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      # The metadata service is hidden from the pod network on GKE, and beyond the hop limit on EC2.
      hostNetwork: {{ include "last-call.on" .Values.hostNetwork | default "false" }}
      # The node's own resolver: the cluster's may be among the pods that are being drained.
      dnsPolicy: {{ default "Default" .Values.dnsPolicy }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      enableServiceLinks: false
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") (default dict .Values.nodeSelector) | toYaml | nindent 8 }}
      {{- range $key, $value := pick .Values "affinity" "tolerations" "imagePullSecrets" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: last-call
          image: "{{ $repository }}:{{ $tag }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend (default list .Values.extraArgs) "run" | toJson }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- if (.Values.apiServer).host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ default 443 .Values.apiServer.port | quote }}}
            {{- end }}
            {{- if $takesLock }}
            - {name: DBUS_SYSTEM_BUS_ADDRESS, value: "unix:path=/run/dbus/system_bus_socket"}
            {{- end }}
            {{- include "last-call.settings" . | indent 12 }}
            {{- with .Values.webhookSecret }}
            {{- if .name }}
            - name: LAST_CALL_WEBHOOK_URL
              valueFrom: {secretKeyRef: {name: {{ quote .name }}, key: {{ default "url" .urlKey | quote }}}}
            - name: LAST_CALL_WEBHOOK_HEADER
              valueFrom: {secretKeyRef: {name: {{ quote .name }}, key: {{ default "headers" .headersKey | quote }}, optional: true}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- if $port }}
          {{- $host := regexReplaceAll "^(0\\.0\\.0\\.0|\\[::\\])?:[0-9]+$|:[0-9]+$" .Values.listen "" | trimAll "[]" }}
          ports:
            - {name: http, containerPort: {{ $port }}}
          # There is no liveness probe, which would kill the agent where its port is taken. A stuck agent ends itself.
          # A source that is down for good must not block every later rollout. It shows in the metrics.
          readinessProbe:
            httpGet: {host: {{ quote $host }}, port: http, path: "/readyz?exclude=sources"}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- mergeOverwrite (include "last-call.securityContext" . | fromYaml) (default dict .Values.securityContext) | toYaml | nindent 12 }}
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
