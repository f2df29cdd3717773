{{- /* 1.30 brought both the policy API and the node's name in a pod's token. */ -}}
{{- if and .Values.confine.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $agent := include "last-call.name" . }}
{{- range $scope := compact (list "own-node" (ternary "evictions" "" .Values.confine.evictions)) }}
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
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $agent }}'
  variables:
    # A token that is not bound to a pod names no node, and may do nothing.
    - name: nodes
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'] : []
  {{- if eq $scope "own-node" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status, nodes, nodes/status]}
  validations:
    - expression: >-
        request.resource.resource == 'nodes' ? request.name in variables.nodes
        : has(dyn(oldObject).spec.nodeName) && dyn(oldObject).spec.nodeName in variables.nodes
  {{- else }}
  # An eviction does not show its pod, so the policy is run once for each pod of the namespace.
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  validations:
    - expression: >-
        params.metadata.name != request.name || has(params.spec.nodeName) && params.spec.nodeName in variables.nodes
  {{- end }}
      reason: Forbidden
      message: last-call may act on its own node only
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
