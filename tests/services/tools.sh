# shellcheck shell=bash
# Functions that install what the tests and benchmarks need. Each does nothing when its tool is there.
services=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/freshet
kafka_home=$cache/kafka-4.4.0
registry_version=2.3.1.Final
registry_home=$cache/apicurio-$registry_version
valkey_home=$cache/valkey

apt_get() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

# need PACKAGE TEST...: installs the Debian package unless the test command succeeds.
need() {
  "${@:2}" &>/dev/null && return
  echo "Installing $1" >&2
  [ -n "${apt_updated:-}" ] || apt_get update
  apt_updated=yes
  apt_get install -y --no-install-recommends "$1"
}

# cached FOLDER COMMAND...: runs the command in a new FOLDER, unless that has succeeded before.
cached() {
  mkdir -p "$cache"
  (
    flock 3
    [ -e "$1/ready" ] && exit
    echo "Fetching into $1" >&2
    rm -rf "$1" && mkdir "$1" && cd "$1" && "${@:2}" >&2 && touch ready
  ) 3>"$1.lock"
}

# librdkafka and OpenSSL are built from source.
need_build_tools() {
  need make make --version
  need perl perl -MFindBin -MIPC::Cmd -e 1
  need g++ c++ --version
}

need_servers() {
  need default-jdk-headless javac -version
  need maven mvn -version
  need redis-server redis-server --version
  need procps env kill -l
  need_kafka
  need_registry
}

need_kafka() {
  cached "$kafka_home" mvn -q -B -f "$services/pom.xml" dependency:copy-dependencies \
    -DoutputDirectory="$kafka_home" -DmarkersDirectory="$kafka_home"
}

unpack_registry() {
  mvn -q -B dependency:copy -Dartifact="io.apicurio:apicurio-registry-app:$registry_version:tar.gz:all" \
    -DoutputDirectory=. && tar xzf ./*.tar.gz && rm ./*.tar.gz
}

need_registry() {
  cached "$registry_home" unpack_registry
}

# Unpacks it here, with a package list of its own, so that the machine's sources stay as they are.
unpack_valkey_backport() {
  local mirror release
  read -r mirror release < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' | sort | head -1)
  echo "deb $mirror $release-backports main" >sources.list
  mkdir -p lists/partial env/bin
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- \
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  # Its libraries are those of Debian's Redis.
  "${apt[@]}" update && "${apt[@]}" download valkey-tools && dpkg -x valkey-tools_*.deb . &&
    cp usr/bin/valkey-check-rdb env/bin/valkey-server && env/bin/valkey-server --version
}

# Debian has Valkey from release 13 on, and in the backports of 12.
need_valkey() {
  if command -v valkey-server >/dev/null || [ -e "$valkey_home/ready" ]; then
    return
  fi
  [ -n "${apt_updated:-}" ] || apt_get update || true
  if apt-cache show valkey-server &>/dev/null; then
    apt_get install -y --no-install-recommends valkey-server
  elif command -v micromamba >/dev/null; then
    cached "$valkey_home" micromamba create -q -y -p "$valkey_home/env" -c conda-forge valkey-server
  elif ! cached "$valkey_home" unpack_valkey_backport; then
    echo "Found no Valkey to install, so the one test on it will fail. Put valkey-server or micromamba on PATH." >&2
  fi
}

# Puts SeaweedFS on PATH.
need_s3() {
  if [ ! -e "$cache/seaweedfs/ready" ] && ! command -v micromamba >/dev/null; then
    echo "Debian has no S3 server, so the tests on one will fail. Put micromamba on PATH." >&2
    return 1
  fi
  cached "$cache/seaweedfs" micromamba create -q -y -p "$cache/seaweedfs/env" -c conda-forge seaweedfs=4
  PATH=$cache/seaweedfs/env/bin:$PATH
}

fill_venv() {
  python3 -m venv . && bin/pip -q --disable-pip-version-check install -r "$1"
}

# need_venv REQUIREMENTS: sets $venv to a Python environment with those packages.
need_venv() {
  need python3-venv python3 -c 'import ensurepip'
  venv=$cache/python-$(cksum <"$1" | cut -d' ' -f1)
  cached "$venv" fill_venv "$(realpath "$1")"
}

need_browser() {
  need chromium chromium --version
  need chromium-driver chromedriver --version
}

# Installing the package would start a server. From Debian 13 on, the tool has a package of its own.
unpack_promtool() {
  [ -n "${apt_updated:-}" ] || apt_get update
  { apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; } && dpkg -x ./*.deb . && rm ./*.deb
}

need_promtool() {
  cached "$cache/promtool" unpack_promtool
  PATH=$cache/promtool/usr/bin:$PATH
}

# Puts Kubernetes' programs on PATH, and sets $keda and $prometheus_operator to the sources of those, which are Go modules.
need_kubernetes() {
  if [ ! -e "$cache/kubernetes/ready" ] && ! command -v micromamba >/dev/null; then
    echo "Debian has no kube-apiserver, so the one test of the Helm chart will fail. Put micromamba on PATH." >&2
    return 1
  fi
  cached "$cache/kubernetes" micromamba create -q -y -p "$cache/kubernetes/env" -c conda-forge \
    kubernetes-server=1.34 kubernetes-client etcd kubernetes-helm docker-compose
  PATH=$cache/kubernetes/env/bin:$PATH
  local modules=(github.com/kedacore/keda/v2@v2.20.2 github.com/prometheus-operator/prometheus-operator@v0.92.1)
  need openssl openssl version
  need golang-go go version
  cached "$cache/go" env GOMODCACHE="$cache/go/modules" go mod download -modcacherw "${modules[@]}"
  # shellcheck disable=SC2034
  keda=$cache/go/modules/${modules[0]} prometheus_operator=$cache/go/modules/${modules[1]}
}
