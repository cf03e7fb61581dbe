#!/usr/bin/env bash
# from_git.sh URL [CTEST ARGUMENT...]: the part of scripts/debian-check that a new user runs, in a
# system that has only git and sudo.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
url=$1
((EUID != 0))
export HOME=/home/user
cd
[[ -d kiln ]] || git clone --quiet "$url" kiln
cd kiln
git pull --quiet

echo "== scripts/demo"
time scripts/demo

echo "== cmake --install"
rm -rf ~/prefix
cmake --install build --prefix ~/prefix >/dev/null
PATH=~/prefix/bin:$PATH tests/packaging/manual_commands.sh

echo "== pip install git+URL"
python3 -m venv --clear ~/environment
time ~/environment/bin/pip install --quiet "git+$url"
PATH=~/environment/bin:$PATH tests/packaging/manual_commands.sh
~/environment/bin/python examples/mlp.py | diff - bench/workloads/pytensor_mlp.expected
~/environment/bin/kiln stop

echo "== scripts/test"
time scripts/test "${@:2}"
