# A credential for the systemd unit, for nodes on which the kubelet's will not do.
# docs/security.md gives the reason for each rule.
apiVersion: v1
kind: ServiceAccount
metadata: {name: last-call-host, namespace: kube-system}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: last-call-host
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: last-call-host}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: last-call-host}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [get, list]}
  - {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], verbs: [list]}
  - {apiGroups: [lifecycle.k8s.io], resources: [evictionrequests], verbs: [create, list, watch, patch, delete]}
  - {apiGroups: [history.last-call], resources: [interruptions], verbs: [create, get, list, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: last-call-host}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: last-call-host}
subjects:
  - {kind: ServiceAccount, name: last-call-host, namespace: kube-system}
