{{- /* A template, as Helm never upgrades what is in crds/. One that another release or kubectl has made is left to them. */ -}}
{{- if and (include "last-call.on" .Values.enabled) (not (has (toString .Values.history) (list "off" "false"))) }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := list (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) }}
{{- if or (not $found) (deepEqual $owner (list .Release.Namespace .Release.Name)) }}
{{- $_ := set $crd.metadata "labels" (include "last-call.labels" . | fromYaml) }}
{{ toYaml $crd }}
{{- end }}
{{- end }}
