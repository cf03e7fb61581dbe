#!/usr/bin/env bash
# on_debian.sh URL [CTEST ARGUMENT...]: the part of scripts/debian-check that a new user runs, in a
# system that has only git and sudo. /srv has the release, and /opt/tools nvcc and torchrun.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
url=$1
((EUID != 0))
export HOME=/home/user
cd
[[ -d checkout ]] || git clone --quiet "$url" checkout
cd checkout
git pull --quiet

# new_python NAME: makes ~/NAME a virtual environment, with what the manual's commands need.
new_python() {
  python3 -m venv --clear ~/"$1"
  ~/"$1"/bin/pip install --quiet setuptools 'pytensor==2.38.*'
}

# try_manual [FOLDER]: with the `kiln` there, or with the system's.
try_manual() {
  local -x PATH=${1:+$1:}$HOME/plain/bin:$PATH:/opt/tools/bin CUDA_HOME=/opt/tools
  tests/packaging/manual_commands.sh
  tests/packaging/manual_with_tools.sh
}

# try_pip REQUIREMENT
try_pip() {
  new_python environment
  time ~/environment/bin/pip install --quiet "$1"
  try_manual ~/environment/bin
  ~/environment/bin/python examples/mlp.py | diff - bench/workloads/pytensor_mlp.expected
  ~/environment/bin/kiln stop
}

echo "== scripts/demo"
time scripts/demo
sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
  clang linux-perf make man-db >/dev/null
new_python plain

echo "== The tarball"
rm -rf ~/kiln
mkdir -p ~/kiln && tar -xf /srv/kiln-*-linux-x86_64.tar.gz --strip-components=1 -C ~/kiln
try_manual ~/kiln/bin

echo "== The wheel"
try_pip /srv/kiln-*.whl

echo "== pip install git+URL"
try_pip "git+$url"

echo "== The Debian package, and a system daemon without systemd"
scripts/package
sudo apt install -y -qq ./build/kiln_*.deb >/dev/null
try_manual
sudo install --directory --owner kiln /run/kiln /var/lib/kiln
sudo --user kiln kilnd --system &
until [[ -S /run/kiln/socket ]]; do sleep 0.1; done
kiln stats | grep -x 'sandbox *on'
sudo kill $! && wait $!
sudo apt purge -y -qq kiln >/dev/null

echo "== scripts/test"
time scripts/test "${@:2}"

echo "== cmake --install"
rm -rf ~/prefix
cmake --install build --prefix ~/prefix >/dev/null
try_manual ~/prefix/bin
