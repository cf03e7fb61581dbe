#!/usr/bin/env bash
# as_a_user.sh tarball|wheel PYTHON_PREFIX PATH: the part of scripts/release-check that runs in its
# old system. PATH is the unpacked tarball, or the wheel.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
sources=/srv release=$3

HOME=$(mktemp -d -p /home)
cd "$HOME"
((EUID != 0))
[[ $(/lib64/libc.so.6) == *'version 2.28'* && $(realpath /lib64/libstdc++.so.6) == *.6.0.25 ]]
"$2/bin/python" -m venv 'an environment'
PATH="$HOME/an environment/bin:$PATH"
install() { pip install --quiet --disable-pip-version-check --cache-dir /home/pip --only-binary :all: "$@"; }

counters() {
  kiln stats --json | python -c 'import json, sys
totals = json.load(sys.stdin)
print(*(totals[name] for name in ("compiles", "hits", "uncached")))'
}

# cold_then_warm COMPILES COMMAND...: from an empty store, and then as another job with only hits.
cold_then_warm() {
  local -x KILN_DIR
  KILN_DIR=$(mktemp -d -p "$HOME")
  SLURM_JOB_ID=1 "${@:2}" >cold
  local after_cold after_warm
  after_cold=$(counters)
  SLURM_JOB_ID=2 "${@:2}" >warm
  after_warm=$(counters)
  kiln stop
  echo "${*:2}: compiles, hits and uncached were $after_cold, and then $after_warm"
  [[ $after_cold == "$1 0 0" && $after_warm == "$1 $1 0" ]]
  [[ -s cold ]]
  diff cold warm
}

compile_and_link() {
  rm -f answer answer.o
  kiln run -- sh -ec 'g++ -c answer.cpp; g++ answer.o -o answer'
  [[ $(./answer) == 42 ]] && echo right
}

numba_program() {
  NUMBA_CACHE_DIR=$(mktemp -d) kiln run -- python "$sources/bench/workloads/numba_solvers.py"
}

check_kiln_run() {
  bash "$sources/tests/packaging/manual_commands.sh"
  printf '#include <cstdio>\nint main() { std::puts("42"); }\n' >answer.cpp
  cold_then_warm 2 compile_and_link
  install 'numba==0.68.*'
  local -x KILN_TIER=$HOME/tier
  cold_then_warm 4 numba_program
  local -x KILN_DIR=$HOME/fresh-host
  numba_program | diff cold -
  [[ $(counters) == '0 4 0' ]]
  kiln stop
}

# As RHEL's gcc-toolset does, this takes from its own libstdc++ only what the system's lacks.
link_with_kiln() {
  g++ -std=c++20 "$sources/$1" -o "$2" -I"$release/include" -L"$release/lib" \
    -Wl,-rpath,"$release/lib" -lkiln -lkiln-engine -pthread \
    /lib64/libstdc++.so.6 -static-libstdc++
}

check_tarball() {
  PATH="$release/bin:$PATH"
  [[ ! -w $release/libexec/kiln/python ]]
  check_kiln_run
  kiln run -- python -v -c 'import numba' 2>imports
  grep -q 'code object from .*_kiln_adapters/numba/.*\.pyc' imports
  [[ $(grep -c "code object from .*/libexec/kiln/.*\.py'\?$" imports || true) == 0 ]]

  link_with_kiln examples/consumer/main.cpp consumer
  cold_then_warm 2 ./consumer
  [[ $(<warm) == 42 ]]
  link_with_kiln tests/packaging/across_the_api.cpp across_the_api
  ./across_the_api
  link_with_kiln examples/mlp.cpp mlp
  [[ $(./mlp) == *'correct 256/256' ]]
  [[ -s $release/share/doc/kiln/licenses/spdlog/LICENSE ]]
}

check_wheel() {
  install "$release"
  python "$sources/examples/mlp.py" | diff - "$sources/bench/workloads/pytensor_mlp.expected"
  cold_then_warm 1 python -c 'import kiln
print(kiln.compile("extern \"C\" int f() { return 42; }").load().function("int f()")())'
  [[ $(<warm) == 42 ]]
  cold_then_warm 1 python -c 'import numpy, kiln.engine as engine
x = engine.input("x", "float32", 1)
print(engine.compile([x], x + x)(numpy.float32([21])))'
  [[ $(<warm) == '[42.]' ]]
  check_kiln_run
  compgen -G 'an environment/lib/*/site-packages/kiln-*.dist-info/licenses/spdlog/LICENSE'
  install 'pytest==9.*'
  pytest --quiet -p no:cacheprovider "$sources/tests/python"
}

"check_$1"
kiln stop
