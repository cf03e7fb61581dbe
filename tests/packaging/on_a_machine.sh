#!/bin/bash
# What scripts/package-check runs in its virtual machine, as root.
exec >/dev/console 2>&1
set -euo pipefail
trap 'echo "Line $LINENO failed."; journalctl --no-pager -n 40 -u "kilnd*"' ERR
export PATH=/usr/sbin:/usr/bin

as() { runuser -l "$1" -c "$2"; }
counters() { kiln stats --json | sed -nE 's/^  "(compiles|hits|joined|sandboxed)": ([0-9]+).*/\2/p' | xargs; }
expect() { [[ $2 == "$3" ]] || { echo "$1: expected \"$2\", and got \"$3\"" && false; }; echo "$1: $3"; }

systemctl start multi-user.target
apt install -y /kiln.deb
systemd-analyze verify --recursive-errors=no kilnd.service kilnd.socket kilnd-worker.service
systemd-analyze security kilnd.service | tail -n 1
kiln stats | grep -x 'sandbox *on'
expect "The daemon's account" kiln "$(stat -c %U "/proc/$(systemctl show -P MainPID kilnd)/.")"
for user in one two; do useradd -m -K HOME_MODE=0700 $user; done

echo "The main job"
c++ -std=c++20 -O1 /srv/elementwise.cpp -lkiln-engine -lkiln -o /usr/local/bin/elementwise
as one /usr/local/bin/elementwise
as two /usr/local/bin/elementwise
expect "Compiles, hits, joined, sandboxed" "2 2 0 2" "$(counters)"

expect "Builds in the journal" 2 "$(journalctl -u kilnd | grep -c " uid $(id -u one) ")"
as two 'KILN_TAG=kept /usr/local/bin/elementwise && kiln pin --tag kept'
kiln pins | grep kept
kiln unpin --user two
expect "Pinned tags" 0 "$(kiln pins | grep -c kept)"

as one /srv/manual_commands.sh

echo "A project that finds Kiln"
as one 'cmake -S /srv/consumer -B consumer && cmake --build consumer' | tail -n 1
expect "It prints" 42 "$(as one consumer/consumer)"

echo "The launcher, through a reload, a restart and a crash"
build='mkdir -p inc; echo "#define V 1" > inc/v.h; echo "int f() { return V; }" > k.c
  kiln gcc -shared -fPIC -include v.h -Iinc k.c -o k.so'
as one "$build"
echo 'max_size = "1G"' >>/etc/kiln/kilnd.toml
systemctl reload kilnd
as two "$build"
kiln stats | grep 'of 1 GiB'
systemctl restart kilnd
expect "Compiles, hits, joined, sandboxed" "5 5 0 5" "$(counters)"
systemctl kill --signal=KILL kilnd
as two "$build"
expect "Compiles, hits, joined, sandboxed" "5 6 0 5" "$(counters)"

echo "A farm"
kiln farm init /srv/farm --server localhost:4300 --size 100M
systemd-run --working-directory=/srv/farm/servers/localhost_4300 nats-server -c nats.conf
until kiln farm init /srv/farm | grep 'streams are ready'; do sleep 1; done
cp -r /srv/farm/workers/worker /srv/farm/hosts/host /etc/kiln
chown -R kiln-worker /etc/kiln/worker && chown -R kiln /etc/kiln/host
echo 'farm_compilers = ["gcc"]' >/etc/kiln/worker.toml
printf 'farm = "/etc/kiln/host"\nfarm_timeout = "60s"\n' >>/etc/kiln/kilnd.toml
install -D -m 644 -t /etc/systemd/system/kilnd.service.d /usr/share/kiln/network.conf
systemctl daemon-reload && systemctl restart kilnd && systemctl enable --now kilnd-worker
until kiln farm status --farm /etc/kiln/host | grep gcc; do sleep 1; done
as one "export KILN_TAG=night; ${build/V 1/V 2}"
kiln stats | grep -x 'farmed *1'

echo "The user units"
systemctl start "user@$(id -u one)"
as one "export XDG_RUNTIME_DIR=/run/user/$(id -u one) && systemctl --user start kiln-warm@night &&
  systemctl --user enable --now kiln-warm@night.timer && systemctl --user is-active kiln-warm@night.timer"
systemctl stop kilnd.socket kilnd.service
as one "export XDG_RUNTIME_DIR=/run/user/$(id -u one) && systemctl --user enable --now kilnd.socket && $build &&
  systemctl --user is-active kilnd && kiln stats | grep -x 'compiles *1'"

dpkg --purge kiln
[[ ! -e /var/lib/kiln && ! -e /usr/bin/kiln ]]

echo "The tarball, for every user"
tar -xf /srv/kiln-*-linux-x86_64.tar.gz --strip-components=1 --no-overwrite-dir -C /usr/local
ldconfig && systemd-sysusers && systemd-tmpfiles --create
systemctl enable --now kilnd.socket
PATH=/usr/local/bin:$PATH
hash -r
for user in one two; do as $user /usr/local/bin/elementwise; done
expect "Compiles, hits, joined, sandboxed" "2 2 0 2" "$(counters)"
echo "All checks passed."
