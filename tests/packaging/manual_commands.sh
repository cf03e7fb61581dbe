#!/usr/bin/env bash
# Runs each of the manual's `kiln` commands as a new user would, with the `kiln` on PATH, in a new
# home. It needs only g++, coreutils, grep and sed.
# shellcheck source=tests/packaging/new_home.sh
source "$(dirname "$0")/new_home.sh"

kiln() { echo "$1" >>"$HOME/commands" && command kiln "$@"; }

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
kiln -- g++ -O2 -c x.cpp
echo '#define V 2' >v.h
kiln g++ -O2 -c x.cpp
says 'v\.h changed' kiln why
says '"cause"' kiln why x.cpp -n 1 --json
kiln shims own "$(command -v g++)" >/dev/null
own/g++ -O1 -c x.cpp
[[ $(counts) == '3 0 3' ]]

echo "For buildbot keepers"
echo 'extern "C" int g() { return 3; }' >k.cpp
(
  export KILN_TAG=nightly KILN_PRIORITY=background
  says '1 compile' kiln run -- g++ -c k.cpp
  says '<testcase' kiln report --junit
  says '"compiles": 1' kiln report --json
  says 'exported 1 entry' kiln export -o kernels.bundle
)
says 'exported 1 entry' kiln export --tag nightly -o kernels.bundle
says '0 built, 1 already warm' kiln warm --tag nightly
says '0 skipped, 0 failed' kiln warm --tag nightly --compiler "$(command -v g++)" --as other
says 'other' kiln report --tag nightly --against other
kiln pin --tag nightly >/dev/null
says nightly kiln pins
kiln unpin >/dev/null
KILN_DIR=$HOME/importer kiln import kernels.bundle >/dev/null
KILN_DIR=$HOME/importer kiln g++ -c k.cpp
[[ $(KILN_DIR=$HOME/importer counts) == '0 0 1' ]]
KILN_DIR=$HOME/importer kiln stop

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
kiln farm init farm --host north --worker south >/dev/null
[[ -d farm/hosts/north && -d farm/workers/south ]]

echo "Inspecting and maintaining"
kiln compile k.cpp -o k.so --compiler g++ --arch native --signature the-kernel -- -O1 -Wmissing-declarations 2>/dev/null
id=$(kiln ls the-kernel | sed -n '2s/ .*//p')
says 'return 3' kiln show "$id" --source
says -O1 kiln show "$id" --command
says 'no previous declaration' kiln show "$id" --log
says cc1plus kiln show "$id" --files
says 'Nothing is being built' kiln top --once
says 'max_size' kiln config
for command in ls "show $id" top config doctor why; do
  # shellcheck disable=SC2086
  says '^[[{]' kiln $command --json
done
mkfifo never.h
kiln g++ -c k.cpp -include never.h 2>cancelled &
until build=$(kiln top --json | sed -nE 's/^ *"id": ([0-9]+).*/\1/p') && [[ $build ]]; do sleep 0.1; done
kiln cancel "$build" >/dev/null
if wait $!; then false; fi
says cancel cat cancelled
kiln cancel --all >/dev/null
kiln resize --max-size 5G --max-entries 1000 >/dev/null
says '5 GiB' kiln stats
kiln verify >/dev/null
kiln verify --repair >/dev/null
kiln rm "$id" >/dev/null
for removal in 'gc --unused-for 0' 'gc --keep 0' 'rm --all'; do
  kiln g++ -c k.cpp
  # shellcheck disable=SC2086
  kiln $removal >/dev/null
  says '"entries": 0' kiln stats --json
done
kiln stop

echo "A daemon in the foreground"
kilnd --store foreground --socket "$HOME/socket" 2>/dev/null &
(
  export KILN_SOCKET=$HOME/socket
  until [[ -S $KILN_SOCKET ]]; do sleep 0.1; done
  for _ in cold warm; do kiln g++ -c k.cpp; done
  [[ $(counts) == '1 0 1' ]]
)
kill $! && wait $!

subcommands=$(command kiln --help | sed -nE 's/^  ([a-z]+)  .*/\1/p')
[[ $subcommands == *doctor* ]]
for name in $subcommands; do
  says "^$name\$" cat commands
  says "kiln $name" kiln "$name" --help
done
echo "The manual's commands work."
