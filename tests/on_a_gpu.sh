#!/usr/bin/env bash
# The ./run of the folder that scripts/gpu-check packs. It runs the tests on the first GPU, then again
# under compute-sanitizer, and then the benchmark. Any part that fails or cannot run fails the check.
# With --emulated it runs on the emulator, which does the sanitizer's work itself.
set -uo pipefail

case "$*" in
  '') export TEST_DEVICE=cuda ;;
  --emulated) export TEST_DEVICE=emulated ;;
  *) echo "usage: $0 [--emulated]" >&2 && exit 2 ;;
esac

logs=$(mktemp -d) || exit
export KILN_DIR=$logs/kiln/private
export PATH=$logs/kiln/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
unset KILN_SOCKET
trap 'kiln stop 2>/dev/null; rm -rf "$logs/kiln"; rmdir "$logs" 2>/dev/null' EXIT
tar --extract --no-same-owner --file "$(dirname "$(realpath "$0")")/kiln.tar.gz" --directory "$logs" || exit
cd "$logs/kiln" || exit

if [[ $TEST_DEVICE == cuda ]] && ! command -v compute-sanitizer >/dev/null; then
  echo "compute-sanitizer is not on PATH, so the parts that need it will fail." >&2
fi
# This says what else is missing, if anything is.
examples/mlp --steps 1 --device "$TEST_DEVICE" >/dev/null || exit

# check NAME COMMAND...: starts it in the background, with at most eight at a time.
at_once=$(($(nproc) < 8 ? $(nproc) : 8))
check() {
  local log
  log=$(mktemp -p "$logs" XXXXXX.log)
  while (($(jobs -pr | wc -l) >= at_once)); do wait -n; done
  if "${@:2}" </dev/null &>"$log"; then echo "passed  $1"; else echo "FAILED  $1: see $log"; fi |
    tee -a "$logs/results" &
}

# check_tests TAGS [COMMAND...]: each test with one of the tags, in a process of its own.
check_tests() {
  local program name names
  for program in tests/gpu_test tests/engine_test; do
    mapfile -t names < <("$program" --list-test-names-only "$1")
    ((${#names[@]})) || check "$program lists its tests" false
    for name in "${names[@]}"; do check "$name" "${@:2}" "$program" --warn NoTests "${name//,/\\,}"; done
  done
  wait
}

echo "== Tests on $TEST_DEVICE"
check_tests '[devices],[gpu],[fault]'
for tool in memcheck racecheck; do
  [[ $TEST_DEVICE == cuda ]] || break
  echo "== Tests under compute-sanitizer's $tool"
  # The tests make calls that are meant to fail, and their other processes are mostly compilers.
  sanitizer=(compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no
    --target-processes application-only)
  for example in examples/*; do check "$example" "${sanitizer[@]}" "$example" --steps 3 --device cuda; done
  check_tests '[devices],[gpu]' "${sanitizer[@]}"
done

echo "== Benchmark"
bench/bench-gpu "$TEST_DEVICE" bench/gpu_peers.py || echo "FAILED  the benchmark" | tee -a "$logs/results"

passed=$(grep -c ^passed "$logs/results")
failed=$(grep -c ^FAILED "$logs/results")
echo "== On $TEST_DEVICE, $passed passed and $failed failed. The logs are in $logs."
((passed > 0 && failed == 0))
