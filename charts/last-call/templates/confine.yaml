{{- if include "last-call.on" .Values.enabled }}
{{- /* 1.30 brought both the policy API and the node's name in a pod's token. */ -}}
{{- if and (include "last-call.on" (.Values.confine).enabled) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $agent := include "last-call.name" . }}
{{- range $scope := compact (list "own-node" "history" "pod-fields" "node-fields" (and (.Values.confine).evictions "evictions")) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $agent }}-{{ $scope }}
  labels: {{- include "last-call.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ include "last-call.serviceAccount" $ }}'
  {{- include (printf "last-call.policy.%s" $scope) $ | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $agent }}-{{ $scope }}
  labels: {{- include "last-call.labels" $ | nindent 4 }}
spec:
  policyName: {{ $agent }}-{{ $scope }}
  validationActions: [Deny]
  {{- if eq $scope "evictions" }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
