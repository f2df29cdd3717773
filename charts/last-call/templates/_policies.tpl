{{/* A token that is not bound to a pod names no node, and may do nothing. */}}
{{- define "last-call.policy.nodes" -}}
variables:
  - name: nodes
    expression: >-
      has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
      ? request.userInfo.extra['authentication.kubernetes.io/node-name'] : []
{{- end -}}

{{- define "last-call.policy.own-node" -}}
{{ include "last-call.policy.nodes" . }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status, nodes, nodes/status]}
validations:
  - expression: >-
      request.resource.resource == 'nodes' ? request.name in variables.nodes
      : has(dyn(oldObject).spec.nodeName) && dyn(oldObject).spec.nodeName in variables.nodes
    reason: Forbidden
    message: last-call may act on its own node only
{{- end -}}

{{/* Any agent may delete any, as a node that has gone has none to prune its own. */}}
{{- define "last-call.policy.history" -}}
{{ include "last-call.policy.nodes" . }}
matchConstraints:
  resourceRules:
    - {apiGroups: [history.last-call], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [interruptions]}
validations:
  - expression: object.spec.node in variables.nodes && (oldObject == null || oldObject.spec.node in variables.nodes)
    reason: Forbidden
    message: last-call may write the history of its own node only
  - expression: >-
      size(object.spec.node) > 63
      ? object.spec.node.startsWith(object.metadata.labels['last-call/node']) && size(object.metadata.labels['last-call/node']) > 60
      : object.metadata.labels['last-call/node'] == object.spec.node && object.metadata.name.startsWith(object.spec.node + '-')
    reason: Forbidden
    message: last-call may name and label an Interruption only after its own node
  - expression: "!has(object.metadata.finalizers) && !has(dyn(object.metadata).ownerReferences)"
    reason: Forbidden
    message: last-call may give an Interruption no finalizer and no owner
{{- end -}}

{{/* An eviction does not show its pod, so the policy is run once for each pod of the namespace. */}}
{{- define "last-call.policy.evictions" -}}
{{ include "last-call.policy.nodes" . }}
paramKind: {apiVersion: v1, kind: Pod}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
validations:
  - expression: >-
      params.metadata.name != request.name || has(params.spec.nodeName) && params.spec.nodeName in variables.nodes
    reason: Forbidden
    message: last-call may act on its own node only
{{- end -}}

{{/* True if the labels or the annotations differ in no key but those of a list. Takes the field and that list. */}}
{{- define "last-call.policy.unchanged" -}}
[[object.metadata.?{{ first . }}.orValue({}), oldObject.metadata.?{{ first . }}.orValue({})]].all(pair, pair.all(map, map.all(key, key in {{ last . }} || pair[0][?key] == pair[1][?key])))
{{- end -}}

{{/* The same for two lists, but for the items that a test lets through. Takes the list's path, and that test of "item". */}}
{{- define "last-call.policy.sameItems" -}}
[[object.{{ first . }}.orValue([]), oldObject.{{ first . }}.orValue([])]].all(pair, pair.all(items, items.all(item, {{ last . }} || item in pair[0] && item in pair[1])))
{{- end -}}

{{/* The same for all fields of the spec or the status. */}}
{{- define "last-call.policy.sameFields" -}}
[[dyn(object.{{ first . }}), dyn(oldObject.{{ first . }})]].all(pair, pair.all(fields, fields.all(key, key in {{ last . }} || key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key])))
{{- end -}}

{{- define "last-call.policy.sameOwners" -}}
object.metadata.?finalizers == oldObject.metadata.?finalizers && object.metadata.?generateName == oldObject.metadata.?generateName && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
{{- end -}}

{{- define "last-call.policy.pod-fields" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
variables:
  - {name: mayDetach, expression: {{ not (empty (include "last-call.on" (.Values.replace).enabled)) | quote }}}
  {{- range $name, $object := dict "new" "object" "old" "oldObject" }}
  - {name: {{ $name }}Hash, expression: "{{ $object }}.metadata.?labels[?'pod-template-hash'].orValue('')"}
  - {name: {{ $name }}Saved, expression: "{{ $object }}.metadata.?annotations[?'last-call/released'].orValue('')"}
  - {name: {{ $name }}Options, expression: "{{ $object }}.metadata.?annotations[?'argocd.argoproj.io/sync-options'].orValue('')"}
  {{- end }}
validations:
  - expression: >-
      {{ include "last-call.policy.unchanged" (list "labels" "['pod-template-hash']") }}
    reason: Forbidden
    message: last-call may change no label of a pod but pod-template-hash
  - expression: >-
      (variables.newHash == variables.oldHash
        || variables.newHash == '' && variables.newSaved == variables.oldHash && variables.mayDetach
        || variables.oldHash == '' && variables.newHash == variables.oldSaved)
      && variables.newSaved in ['', variables.oldSaved, variables.oldHash]
    reason: Forbidden
    message: last-call may only move pod-template-hash to last-call/released and back; see the chart's replace.enabled
  - expression: >-
      {{ include "last-call.policy.unchanged" (list "annotations" "['last-call/deadline', 'last-call/released', 'argocd.argoproj.io/sync-options']") }}
    reason: Forbidden
    message: last-call may change no annotation of a pod but its own
  - expression: >-
      variables.newOptions == variables.oldOptions
      || variables.newSaved != '' && variables.newOptions == 'Prune=false' + (variables.oldOptions == '' ? '' : ',') + variables.oldOptions
      || variables.oldSaved != '' && variables.oldOptions == 'Prune=false' + (variables.newOptions == '' ? '' : ',') + variables.newOptions
    reason: Forbidden
    message: last-call may only put Prune=false ahead of a released pod's sync options, and take it off again
  - expression: >-
      (request.?subResource.orValue('') == 'status' || object.spec == oldObject.spec) && {{ include "last-call.policy.sameOwners" . }}
    reason: Forbidden
    message: last-call may not change a pod's spec, finalizers or owners
  - expression: >-
      {{ include "last-call.policy.sameFields" (list "status" "['conditions']") }}
      && {{ include "last-call.policy.sameItems" (list "status.?conditions" "item.type == 'DisruptionTarget'") }}
    reason: Forbidden
    message: last-call may change nothing in a pod's status but the condition DisruptionTarget
{{- end -}}

{{- define "last-call.policy.node-fields" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
variables:
  - {name: keys, expression: {{ include "last-call.nodeKeys" . | quote }}}
  - {name: conditions, expression: "['DrainInProgress', 'Drained', 'MaintenancePlanned', 'TerminationHandlerReady']"}
validations:
  - expression: >-
      {{ include "last-call.policy.unchanged" (list "labels" "['node.kubernetes.io/exclude-from-external-load-balancers']") }}
      && {{ include "last-call.policy.unchanged" (list "annotations" "variables.keys + ['last-call/state']") }}
      && {{ include "last-call.policy.sameOwners" . }}
    reason: Forbidden
    message: last-call may change no label or annotation of a Node but its own; see the chart's confine.nodeKeys
  - expression: >-
      {{ include "last-call.policy.sameFields" (list "spec" "['unschedulable', 'taints']") }}
      && {{ include "last-call.policy.sameItems" (list "spec.?taints" "item.key in variables.keys && item.effect != 'NoExecute'") }}
    reason: Forbidden
    message: last-call may change nothing in a Node's spec but the cordon and its own taint; see the chart's confine.nodeKeys
  - expression: >-
      {{ include "last-call.policy.sameFields" (list "status" "['conditions']") }}
      && {{ include "last-call.policy.sameItems" (list "status.?conditions" "item.type in variables.conditions") }}
    reason: Forbidden
    message: last-call may change nothing in a Node's status but its own conditions
{{- end -}}
