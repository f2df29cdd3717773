# shellcheck shell=bash
# What the testbed's scripts share: waiting, cgroups, and a node's kubelet and containerd.

# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

wait_for() {
  local what=$1 limit=$((SECONDS + 90))
  shift
  until "$@" &>/dev/null; do
    if ((SECONDS > limit)); then
      tail -n 15 "$TESTBED"/log/* >&2
      echo "testbed: no $what after 90 s" >&2
      exit 70
    fi
    sleep 0.1
  done
}

start() { "$@" </dev/null &>"$TESTBED/log/${LOG_PREFIX:-}$1.log" & }

# Those that the kubelet sets, for the whole machine.
# shellcheck disable=SC2034 # for the scripts that source this
KUBELET_SYSCTLS=(vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes)

cgroup_roots() { findmnt -rn -t cgroup,cgroup2 -o TARGET; }

make_cgroup() { # PATH
  local root file
  for root in $(cgroup_roots); do
    mkdir -p "$root/$1"
    [[ ! -e $root/cpuset.mems ]] || for file in cpuset.cpus cpuset.mems; do cat "$root/$file" >"$root/$1/$file"; done
  done
}

# Into the working directory. All nodes share one network, and differ in their ports and their pods' subnet.
write_node_files() { # NAME NUMBER CGROUP_ROOT
  local plugins
  for plugins in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do [[ ! -e $plugins/ptp ]] || break; done
  mkdir -p cni manifests
  cat >cni/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.18.$2.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "testbed.local/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$plugins", conf_dir = "$PWD/cni" }
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupRoot: $3
port: $((10250 + 20 * $2))
healthzPort: 0
failSwapOn: false
maxPods: 250
oomScoreAdj: 0
resolvConf: ""
staticPodPath: $PWD/manifests
volumePluginDir: $TESTBED/plugins
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
YAML
  [[ -e kubelet.kubeconfig ]] || write_kubelet_credential "$1"
}

write_kubelet_credential() { # NODE
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "/O=system:nodes/CN=system:node:$1" \
    -CA "$TESTBED/ca.crt" -CAkey "$TESTBED/ca.key" -addext basicConstraints=CA:FALSE -keyout node.key -out node.crt 2>/dev/null
  sed "s|token: [0-9a-f]*|client-certificate: $PWD/node.crt, client-key: $PWD/node.key|" "$TESTBED/kubelet.kubeconfig" >kubelet.kubeconfig
}

BUSYBOX_COMMAND='["/bin/sh", "-c", "trap exit TERM; sleep 1000000 & wait"]'

start_node() { # NAME
  start containerd --config containerd.toml
  wait_for containerd ctr version
  "$ROOT/scripts/testbed/load-image" testbed.local/busybox:1 "$TESTBED/busybox" "$BUSYBOX_COMMAND"
  start kubelet --config kubelet.yaml --kubeconfig kubelet.kubeconfig --hostname-override "$1" --node-ip 192.0.2.1
  wait_for_node "$1"
}

# The controller that would take the taint off is not running.
wait_for_node() { # NAME
  wait_for "ready node $1" kubectl wait --for=condition=Ready "node/$1"
  kubectl taint node "$1" node.kubernetes.io/not-ready- &>/dev/null || true
}
