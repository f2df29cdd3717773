# shellcheck shell=bash
# What the scripts share: where things are, and how what is missing gets installed.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export TESTBED_TOOLS=${TESTBED_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/last-call/tools}
export PATH=$TESTBED_TOOLS/bin:$PATH:/usr/sbin:/sbin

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
need_tools() { # COMMAND=CONDA_PACKAGE...
  local pair missing=() verb=create
  for pair; do [[ -x $TESTBED_TOOLS/bin/${pair%%=*} ]] || missing+=("${pair#*=}"); done
  ((${#missing[@]})) || return 0
  has micromamba ||
    die "micromamba is needed to fetch ${missing[*]}; get it at https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  [[ ! -d $TESTBED_TOOLS/conda-meta ]] || verb=install
  echo "Installing ${missing[*]}" >&2
  micromamba "$verb" -y -q -p "$TESTBED_TOOLS" -c conda-forge "${missing[@]}" >&2
}

# Unpacked and not installed, as Debian's package would also start a Prometheus server.
need_promtool() {
  has promtool && return
  has apt-get || die "promtool is needed; get it at https://prometheus.io/download/"
  need_root "to update the package lists"
  local work
  work=$(mktemp -d)
  "${SUDO[@]}" apt-get update -qq
  (cd "$work" && { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null && dpkg-deb -x ./*.deb .) ||
    die "promtool could not be fetched; get it at https://prometheus.io/download/"
  install -D -t "$TESTBED_TOOLS/bin" "$work/usr/bin/promtool"
  rm -rf "$work"
}

# moto, an independent implementation of AWS's API, and the linters for the one script that sets it up.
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

# Tests, the demo and packages all use the static binary, so what is tested is what ships.
# Naming the target keeps the flags away from build scripts and macros. They replace those of .cargo/config.toml.
cargo_static() { # SUBCOMMAND [ARG...]
  (cd "$ROOT" && RUSTFLAGS="-C target-feature=+crt-static --cfg tokio_unstable" cargo "$1" --locked --target "$TARGET" "${@:2}")
}

# The same, but each program that cargo starts runs beside a cluster of its own.
cargo_in_testbed() { # SUBCOMMAND [ARG...]
  cargo_static "$1" --config "target.$TARGET.runner=['$ROOT/scripts/testbed/cluster']" "${@:2}"
}
