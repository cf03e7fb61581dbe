#!/usr/bin/env bash
# Runs each of the manual's `kiln` commands as a new user would, with the `kiln` on PATH, in a new
# home. It needs only g++, coreutils, grep and sed.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR

HOME=$(mktemp -d)
cd "$HOME"
unset "${!KILN_@}" "${!XDG_@}"
export KILN_DIR=$HOME/cache
trap 'command kiln stop >/dev/null 2>&1; rm -rf "$HOME"' EXIT

kiln() { echo "$1" >>"$HOME/commands" && command kiln "$@"; }
# says PATTERN COMMAND...: it succeeds, and prints that.
says() {
  local printed
  printed=$("${@:2}" 2>&1) && grep -qE -- "$1" <<<"$printed" && return
  printf '%s\nFAILED: "%s" should say "%s"\n' "$printed" "${*:2}" "$1" >&2 && exit 1
}
counts() { kiln stats --json | sed -nE 's/^  "(compiles|fetched|hits)": ([0-9]+).*/\2/p' | paste -sd' '; }

echo "For researchers"
says 'g\+\+' kiln doctor
echo '#define V 1' >v.h
printf '#include "v.h"\nint f() { return V; }\n' >x.cpp
kiln g++ -O2 -c x.cpp
g++ -O2 -c x.cpp -o bare.o
[[ $(cksum <x.o) == $(cksum <bare.o) ]]
says '1 hit, 0 compiles' kiln run -- g++ -O2 -c x.cpp
kiln shims ~/.kiln-shims >/dev/null
~/.kiln-shims/g++ -O2 -c x.cpp
echo '#define V 2' >v.h
kiln g++ -O2 -c x.cpp
says 'v\.h changed' kiln why
kiln shims own "$(command -v g++)" >/dev/null
own/g++ -O1 -c x.cpp
[[ $(counts) == '3 0 2' ]]

echo "For buildbot keepers"
echo 'extern "C" int g() { return 3; }' >k.cpp
(
  export KILN_TAG=nightly KILN_PRIORITY=background
  says '1 compile' kiln run -- g++ -c k.cpp
  says '<testcase' kiln report --junit
  says 'exported 1 entry' kiln export -o kernels.bundle
)
says '0 built, 1 already warm' kiln warm --tag nightly
says '0 skipped, 0 failed' kiln warm --tag nightly --compiler "$(command -v g++)" --as other
says 'other' kiln report --tag nightly --against other
kiln pin --tag nightly >/dev/null
says nightly kiln pins
kiln unpin >/dev/null
(
  KILN_DIR=$HOME/importer
  kiln import kernels.bundle >/dev/null
  kiln g++ -c k.cpp
  [[ $(counts) == '0 0 1' ]]
  kiln stop
)

echo "The tier and the farm"
for host in first second; do (
  export KILN_DIR=$HOME/$host KILN_TIER=$HOME/tier
  kiln g++ -c k.cpp
  kiln tier flush
  says '1 result' kiln tier status
  says '^[0-9a-f]{64}$' kiln tier key
  kiln tier gc >/dev/null
  [[ $host == first || $(counts) == '0 1 '* ]]
  kiln stop
); done
kiln farm init farm --server localhost:1 --size 50G >/dev/null
[[ -s farm/servers/localhost_1/nats.conf && -d farm/workers/worker && -d farm/hosts/host ]]

echo "Inspecting and maintaining"
kiln compile k.cpp -o k.so --signature the-kernel -- -O1
id=$(kiln ls the-kernel | sed -n '2s/ .*//p')
says 'return 3' kiln show "$id" --source
says -O1 kiln show "$id" --command
says cc1plus kiln show "$id" --files
says 'Nothing is being built' kiln top --once
says 'max_size' kiln config
kiln cancel --all >/dev/null
kiln resize --max-size 5G >/dev/null
says '5 GiB' kiln stats
kiln verify --repair >/dev/null
kiln rm "$id" >/dev/null
kiln gc --unused-for 0 >/dev/null
says '"entries": 0' kiln stats --json
kiln stop

subcommands=$(command kiln --help | sed -nE 's/^  ([a-z]+)  .*/\1/p')
[[ $subcommands == *doctor* ]]
for name in $subcommands; do says "^$name\$" cat commands; done
echo "The manual's commands work."
