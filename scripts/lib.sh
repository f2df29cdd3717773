# shellcheck shell=bash
# What the scripts share: where things are, and how what is missing gets installed.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export TESTBED_TOOLS=${TESTBED_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/last-call/tools}
export KUBERNETES_VERSION=${KUBERNETES_VERSION:-1.34.3}
KUBERNETES_VERSION=${KUBERNETES_VERSION#v}
KUBERNETES_TOOLS=$TESTBED_TOOLS-kubernetes-$KUBERNETES_VERSION
export PATH=$KUBERNETES_TOOLS/bin:$TESTBED_TOOLS/bin:$PATH:/usr/sbin:/sbin

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  exit 2
}

has() { command -v "$1" >/dev/null || [[ -e $1 ]]; }

# Sets SUDO to the words that run a command as root, with this environment.
need_root() { # REASON
  SUDO=()
  ((EUID != 0)) || return 0
  { has sudo && sudo true; } || die "root is needed $1; run this as root, or as a user who may use sudo"
  SUDO=(sudo --preserve-env env "PATH=$PATH")
}

need_packages() { # COMMAND_OR_FILE=DEBIAN_PACKAGE...
  local pair missing=()
  for pair; do has "${pair%=*}" || missing+=("${pair#*=}"); done
  ((${#missing[@]})) || return 0
  has apt-get || die "missing, by their Debian names: ${missing[*]}; install them with your package manager"
  need_root "to install ${missing[*]}"
  echo "Installing ${missing[*]}" >&2
  { "${SUDO[@]}" apt-get update -qq &&
    "${SUDO[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"; } >/dev/null ||
    die "apt-get could not install ${missing[*]}; install them by hand"
}

# Into a folder of the project's own, so that the versions are known and the user's are left alone.
# TOOLS_FOLDER names another, for a set of tools that comes in several versions.
need_tools() { # COMMAND=CONDA_PACKAGE...
  local pair missing=() verb=create prefix=${TOOLS_FOLDER:-$TESTBED_TOOLS}
  for pair; do [[ -x $prefix/bin/${pair%%=*} ]] || missing+=("${pair#*=}"); done
  ((${#missing[@]})) || return 0
  has micromamba ||
    die "micromamba is needed to fetch ${missing[*]}; get it at https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  [[ ! -d $prefix/conda-meta ]] || verb=install
  echo "Installing ${missing[*]}" >&2
  micromamba "$verb" -y -q -p "$prefix" -c conda-forge "${missing[@]}" >&2
}

# For a program whose Debian package would also start a server. The first of the packages that exists is unpacked.
need_unpacked() { # COMMAND DEBIAN_PACKAGE...
  has "$1" && return
  has apt-get || die "$1 is needed; install it with your package manager"
  need_root "to update the package lists"
  local work package
  work=$(mktemp -d)
  "${SUDO[@]}" apt-get update -qq
  for package in "${@:2}"; do (cd "$work" && apt-get download -qq "$package" 2>/dev/null && dpkg-deb -x ./*.deb .) && break; done
  install -D -t "$TESTBED_TOOLS/bin" "$work/usr/bin/$1" || die "$1 could not be fetched; install it by hand"
  rm -rf "$work"
}

need_publishing_tools() {
  need_packages skopeo=skopeo
  need_tools helm=kubernetes-helm cosign=cosign=2.6.0
}

# moto, an independent implementation of AWS's API, and the linters for the Python.
need_moto() {
  local venv=$TESTBED_TOOLS-moto
  [[ ! -x $venv/bin/moto_server ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-with-venv=python3-venv
  echo "Installing moto" >&2
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check 'moto[autoscaling]==5.2.7' flask flask-cors ruff mypy >&2
}

need_rust() {
  has cargo || die "Rust 1.95 or later is needed; get it at https://rustup.rs"
  need_packages cc=gcc /usr/include/stdio.h=libc6-dev
  TARGET=${TARGET:-$(rustc --print host-tuple)}
  # shellcheck disable=SC2034 # for the scripts that source this
  BUILT=${CARGO_TARGET_DIR:-$ROOT/target}/$TARGET
}

# Without rustup's target it sets RUSTC to an older compiler, so pass cargo --ignore-rust-version.
need_rust_for() { # TARGET
  # The newest for which conda-forge has the standard library of other targets.
  local version=1.94.0
  [[ ! -d $(rustc --print target-libdir --target "$1") ]] || return 0
  TOOLS_FOLDER=$TESTBED_TOOLS-cross need_tools "rustc=rust=$version" "../lib/rustlib/$1=rust-std-$1=$version"
  export RUSTC=$TESTBED_TOOLS-cross/bin/rustc
}

# Tests, the demo and packages all use the static binary, so what is tested is what ships.
# Naming the target keeps the flags away from build scripts and macros. They replace those of .cargo/config.toml.
cargo_static() { # SUBCOMMAND [ARG...]
  (cd "$ROOT" && RUSTFLAGS="-C target-feature=+crt-static --cfg tokio_unstable" cargo "$1" --locked --target "$TARGET" "${@:2}")
}

# The same, but each program that cargo starts runs beside a cluster of its own.
cargo_in_testbed() { # SUBCOMMAND [ARG...]
  cargo_static "$1" --config "target.$TARGET.runner=['$ROOT/scripts/testbed/cluster']" "${@:2}"
}

# For pods to run. The packages, and those that they need and this machine lacks, are unpacked and not installed.
need_software() { # DEBIAN_PACKAGE...
  local folder=$TESTBED_TOOLS-software package missing=() work file
  for package; do [[ -e $folder/has-$package ]] || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  has apt-get || die "the pods of this test run Debian's ${missing[*]}, which needs a machine with apt"
  need_root "to fetch ${missing[*]}"
  echo "Unpacking ${missing[*]}" >&2
  work=$(mktemp -d)
  chmod a+rx "$work"
  mkdir -p "$folder/usr"
  { "${SUDO[@]}" apt-get update -qq &&
    "${SUDO[@]}" apt-get install -y -qq --download-only --no-install-recommends -o "Dir::Cache::archives=$work" "${missing[@]}"; } >/dev/null ||
    die "apt-get could not fetch ${missing[*]}"
  for file in "$work"/*.deb; do [[ ! -e $file ]] || dpkg-deb -x "$file" "$folder"; done
  "${SUDO[@]}" rm -rf "$work"
  for package in "${missing[@]}"; do touch "$folder/has-$package"; done
}
