{{- if and (include "last-call.on" .Values.enabled) (.Values.flowSchema).enabled }}
{{- $name := include "last-call.name" . }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "last-call.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ default 40 .Values.flowSchema.shares }}
    # Lent seats take 10 s to come back, which is a third of a short notice.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 8, queueLengthLimit: 250}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  labels: {{- include "last-call.labels" . | nindent 4 }}
spec:
  # Ahead of kube-system-service-accounts, which has 900.
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: {{ $name }}}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "last-call.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
