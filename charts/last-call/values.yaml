# false renders nothing, for use as a subchart.
enabled: true
nameOverride: ""
fullnameOverride: ""
# On every object, and on the pods.
commonLabels: {}

image:
  # No image is published. docs/install.md shows how to build and push one.
  repository: localhost/last-call
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It beats the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

serviceAccount:
  create: true
  name: ""
  # Such as {eks.amazonaws.com/role-arn: ARN}, for lifecycleHook.
  annotations: {}
rbac:
  create: true

# The flags of `last-call run`, in camel case. docs/reference.md describes them. Empty is the flag's default.
provider: auto
metadataUrl: ""
# Such as {rebalance: cordon, maintenance: "drain:10m"}.
"on": null
# Such as {preemption: 150s}.
window: null
# Such as ["preemption=label:example.com/reclaimed"].
noticeOn: []
regularVmTimeout: ""
pollInterval: ""
release: false
lifecycleHook: ""
systemPodGracePeriod: auto
systemNamespaces: [kube-system]
# Such as ["node=app=storage", "system=app in (cache, proxy)"].
tier: []
daemonsets: ""
excludePods: []
excludeSelector: ""
minGrace: auto
removal: auto
# It needs replace.enabled.
replaceSelector: ""
deregistrationDelay: 0s
# Hooks, such as ["http://127.0.0.1:8080/leave"]. The image holds no program: mount one with extraVolumes.
# A URL that is a secret goes in extraEnv, as LAST_CALL_BEFORE_DRAIN or LAST_CALL_AFTER_DRAIN from a Secret.
beforeDrain: []
afterDrain: []
hookTimeout: 10s
taint: last-call/terminating:NoSchedule
annotation: ""
excludeFromLoadBalancers: true
dryRun: ""
logFormat: text
logLevel: info
clusterName: ""
webhookTemplate: ""
# How long each drain's Interruption is kept. "off" writes none, and leaves the CRD out.
history: 30d
# On the host's network, so the port must be free on every node. "off" also turns the readiness probe off.
listen: ":9797"

# A Secret in the release's namespace. The URL and the headers never appear in the pod's spec.
webhookSecret:
  name: ""
  urlKey: url
  # Optional in the Secret: one "Name: value" on each line.
  headersKey: headers

# Mounts the host's D-Bus, so that the agent can hold a shutdown back. The pod then runs as root,
# as logind gives no one else a lock on a host without polkit. When this is false the pod runs as non-root, and shutdowns are not seen.
shutdownLock: true
# The host's folder that holds system_bus_socket.
dbusFolder: /run/dbus
# Where SELinux keeps pods off that bus: {type: super_t} on Bottlerocket, {type: spc_t} on RHEL and OpenShift.
seLinuxOptions: {}

# For nodes on which the kubernetes Service's address does not work at boot, or during a drain.
apiServer:
  host: ""
  port: 443

# A Deployment's pod serves on until its replacement is Ready, if its Service would otherwise run short.
# false turns that off, also for the pods that ask for it.
replace:
  enabled: true

# ValidatingAdmissionPolicies, on Kubernetes 1.30 and later. See docs/security.md.
confine:
  # An agent's token can write on its own node alone, and there only what the agent writes.
  enabled: true
  # The same for evictions. It slows everyone's evictions down.
  evictions: false
  # More keys of Node taints and annotations that the agent may write, such as those of an earlier value of taint.
  nodeKeys: []

# A share of the API server for the agents alone, for clusters that lose hundreds of nodes at once. See docs/performance.md.
flowSchema:
  enabled: false
  shares: 40

# Both need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}

# From docs/performance.md. There is no CPU limit: throttling would cost seconds when they count.
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 64Mi}

# Without the host's network, GKE hides the metadata service, and EC2 needs a hop limit of 2.
hostNetwork: true
# The node's own resolver, as the cluster's may be among the pods that are being drained.
dnsPolicy: Default
# Merged over the container's own, which drops every capability.
securityContext: {}
podSecurityContext: {}

# Added to kubernetes.io/os: linux.
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# An agent that is replaced in mid-drain finishes first. If this runs out, its successor resumes.
terminationGracePeriodSeconds: 150
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}
podAnnotations: {}
podLabels: {}
# `kubectl exec ... check` sees variables, but not arguments.
extraArgs: []
extraEnv: []
# For a template file or a private CA.
extraVolumes: []
extraVolumeMounts: []
