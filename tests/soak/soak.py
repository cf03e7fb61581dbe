"""Clients of four users ask for results of every kind, and check each, while things break.

scripts/soak runs this as root, in a mount namespace of its own. The seed drives what is asked and
what is broken, but so does timing, and no run replays another exactly.
"""

import argparse
import contextlib
import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from faults import DEADLY, ON_NVRTC, SURVIVABLE
from machine import DAEMON_UID, USERS, Failure, Site, residents, start
from tiers import Bucket, Folder, S3Server
from witness import Witness

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def furnish(build):
    """Other users may be unable to reach the build directory, so Kiln is copied."""
    os.chmod(".", 0o755)
    for folder in ("bin", "libexec"):
        shutil.copytree(build / folder, Path("prefix", folder))
    for folder in ("prefix/lib", "prefix/packages", "homes", "disk", "run", "tmp"):
        Path(folder).mkdir()
    shutil.copy(build / "lib/libkiln.so.0", "prefix/lib")
    shutil.copy(build / "tests/soak-client", "prefix/bin")
    shutil.copy(Path(__file__).with_name("numba_client.py"), "prefix/bin")
    subprocess.run(("chmod", "-R", "a+rX", "prefix"), check=True)
    subprocess.run(("mount", "-t", "tmpfs", "-o", "size=24m", "none", "disk"), check=True)
    (packages,) = build.glob("python-tools/lib/*/site-packages")
    subprocess.run(("mount", "--bind", "-o", "ro", packages, "prefix/packages"), check=True)
    for folder in ("disk", "run"):
        os.chown(folder, DAEMON_UID, DAEMON_UID)
    os.chmod("tmp", 0o1777)
    here = Path.cwd()
    nvcc = shutil.which("nvcc")
    os.environ.clear()
    os.environ |= {
        "PATH": f"{here}/prefix/bin:/usr/bin:/bin" + (f":{Path(nvcc).parent}" if nvcc else ""),
        "LD_LIBRARY_PATH": f"{here}/prefix/lib",
        "TMPDIR": f"{here}/tmp",
        "KILN_SOCKET": f"{here}/run/socket",
        "PYTHONPATH": f"{here}/prefix/packages",
    }


def shared_folder():
    folder = Folder(Path.cwd())
    folder.path.mkdir(0o700)
    os.chown(folder.path, USERS[0], USERS[0])
    return folder


def crowd(site, count):
    """They all wait at once for a compiler that is held back, which runs once for each user."""
    Path("k.c").write_text("int f(void) { return 1; }\n")
    Path("gated").write_text('#!/bin/sh\nflock -s 0 < gate\nexec cc "$@"\n')
    os.chmod("gated", 0o755)
    statistics = site.system.statistics
    site.system.restart("--stall-timeout=5min")
    site.wait_for_daemons()
    with open("gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        # A wrapper has exact paths by default, and then each output would be another key.
        words = ("env", "KILN_PATHS=portable", "kiln", "./gated", "-shared", "k.c", "-o")
        builds = [start(USERS[i % len(USERS)], *words, f"tmp/{i}.so") for i in range(count)]
        site.wait_until("all wait", lambda: statistics().get("waiting") == count - len(USERS))
    statuses = Counter(build.wait(120) for build in builds)
    outputs = {Path(f"tmp/{i}.so").read_bytes() for i in range(count)}
    counters = statistics()
    tally = (counters["compiles"], counters["joined"], counters["uncached"])
    if statuses != {0: count} or len(outputs) != 1 or tally != (len(USERS), count - len(USERS), 0):
        raise Failure(f"of {count} clients at once: {statuses}, {len(outputs)} outputs, {tally}")
    print(f"{count} clients at once were served by {len(USERS)} compiles")
    site.system.restart()


def run_phase(site, injected, choices, requests, faults):
    """Spreads the faults among the requests. Every kind comes once before any comes twice."""
    if site.private.has_nvrtc:
        choices = choices | ON_NVRTC
    site.start_clients()
    first, done = site.served.total(), 0
    while done < faults or site.served.total() - first < requests:
        site.attend(0.05)
        if done < faults and site.served.total() - first >= requests * done / faults:
            names = [name for name in choices if not injected[name]] or list(choices)
            name = site.random.choices(names, [choices[each][0] for each in names])[0]
            if choices[name][1](site):
                injected[name] += 1
                done += 1
        if time.monotonic() > site.deadline:
            raise Failure(f"out of time after {site.served.total()} requests")


def check_recovery(site, served, before):
    """Only the library reports its hits: the others' are the daemons' less those."""
    after = [daemon.statistics() for daemon in site.daemons]
    system, *hosts, private = (
        {name: now[name] - then[name] for name in ("hits", "sandboxed", "fetched", "uploaded")}
        for then, now in zip(before, after, strict=True)
    )
    print(f"In the last part, the system daemon counted {system}, and the hosts {hosts}")
    hits = sum(daemon["hits"] for daemon in (system, *hosts, private))
    if hits < served.total() * 2 / 3 or hits - served["hit"] < served["launched"] / 2:
        raise Failure(f"caching did not recover: {hits} hits in {dict(served)}")
    if after[0]["sandbox"] == "on" and not system["sandboxed"]:
        raise Failure("the sandbox is no longer used")
    for pair in zip(hosts[::2], hosts[1::2], strict=True):
        if not any(host["fetched"] + host["uploaded"] for host in pair):
            raise Failure("a tier is no longer used")


def check_coverage(site):
    """A part that fell back to doing without Kiln would give right results too."""
    adapted = site.served["adapted"]
    site.start_client(site.system, USERS[3], "numba")
    site.wait_until("the adapter answers", lambda: site.served["adapted"] > adapted + 3)
    if "numba" not in site.system.command("kiln", "ls", "--json", uid=USERS[3])[0]:
        raise Failure("the adapter has stored nothing")
    if not any(path.read_bytes().startswith(ZSTD_MAGIC) for path in site.witness.blobs):
        raise Failure("no blob is compressed")
    kernel = [int(number) for number in os.uname().release.split(".")[:2]]
    disks = subprocess.getoutput("stat -f -c %T / .").split()
    if kernel >= [6, 8] and set(disks) <= {"ext2/ext3", "xfs", "btrfs", "f2fs"}:
        host = site.hosts[0]
        site.start_client(host, host.uid, "launcher")
        header = site.clients[-1].home / "include/v.h"
        site.wait_until("a header is watched", lambda: header.exists() and host.watches(header))


def check_slow_coverage(site):
    """The same for the private daemon. A fault may have had some headers refused."""
    daemon = site.private
    site.end_clients()
    shutil.rmtree(daemon.store / "precompiled", ignore_errors=True)
    for uid, kind in daemon.clients:
        site.start_client(daemon, uid, kind)

    def has_large_blob():
        return any(path.stat().st_size > 64 << 20 for path in daemon.store.glob("blobs/*/*"))

    def has_resident_with_header():
        with contextlib.suppress(OSError):
            files = (file for pid in residents() for file in Path(f"/proc/{pid}/fd").iterdir())
            return any(".pch" in os.readlink(file) for file in files)
        return False

    site.wait_until("GCC precompiles", lambda: any(daemon.store.glob("precompiled/*.passed")))
    if daemon.has_nvrtc:
        site.wait_until("NVRTC precompiles", has_resident_with_header)
    else:
        print("SKIPPED: NVRTC, since nvcc is not on PATH")
    site.rest()
    if not has_large_blob():
        raise Failure("no large output is stored")


def footprints(site):
    site.witness.check()
    site.rest()
    return [daemon.footprint() for daemon in site.daemons]


def soak(site, given):
    crowd(site, given.clients)
    injected = Counter()
    requests, faults = given.requests / 10, given.faults / 10
    # With no witness yet, the journal and the index may be damaged together.
    run_phase(site, injected, SURVIVABLE | DEADLY, requests, faults)
    site.rest()
    site.witness = Witness(site)
    run_phase(site, injected, SURVIVABLE | DEADLY, 5 * requests, 5 * faults)
    site.end_clients()
    for daemon in site.daemons:
        daemon.restart()
    watched = [daemon.process for daemon in site.daemons]

    run_phase(site, injected, SURVIVABLE, requests, faults)
    # What a daemon sets up for the first miss and the first hit of each kind is not growth.
    site.wait_until(
        "each client is served",
        lambda: all(it.answers >= (2 if it.daemon is site.private else 20) for it in site.clients),
    )
    before = footprints(site)
    served, counted = site.served.copy(), [daemon.statistics() for daemon in site.daemons]
    run_phase(site, injected, SURVIVABLE, 3 * requests, 3 * faults)
    after = footprints(site)
    print(f"{site.served.total()} requests: {dict(site.served)}")
    print(f"{injected.total()} faults: {dict(injected)}")
    print(f"The witness found all its entries, {site.witness.checks} times")
    print(f"The daemons' endings, by status: {dict(site.endings)}")
    print(f"Their memory in KiB and their descriptors went from {before} to {after}")
    if watched != [daemon.process for daemon in site.daemons]:
        raise Failure("a daemon died of a fault that it should survive")
    for daemon, then, now in zip(site.daemons, before, after, strict=True):
        # The idle connections to S3 take up to 2 MiB.
        if now[0] > then[0] + (3072 if daemon.has_bucket else 1024) or now[1] > then[1]:
            raise Failure("a daemon grows")
    if site.served["killed"] > injected["client killed"]:
        raise Failure("more launchers were killed than the faults account for")
    if any(status < 0 and status != -signal.SIGKILL for status in site.endings):
        raise Failure("a daemon crashed")
    check_recovery(site, site.served - served, counted)
    check_coverage(site)
    check_slow_coverage(site)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=2500)
    parser.add_argument("--clients", type=int, default=1000, help="at once, before the faults")
    parser.add_argument("--minutes", type=float, default=120, help="then it fails")
    given = parser.parse_args()
    build = given.build.absolute()
    os.umask(0o022)
    with contextlib.ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiln-soak-", dir="/tmp")))
        Path("s3").mkdir()
        server = stack.enter_context(contextlib.closing(S3Server(Path("s3").absolute())))
        stack.callback(subprocess.run, ("umount", "--lazy", "disk", "prefix/packages"))
        furnish(build)
        tiers = (shared_folder(), stack.enter_context(contextlib.closing(Bucket(server, "soak"))))
        site = Site(random.Random(given.seed), time.monotonic() + 60 * given.minutes, tiers)
        stack.callback(site.close)
        try:
            soak(site, given)
        except Failure as failure:
            log = Path("kilnd.log").read_text(errors="replace")[-3000:]
            sys.exit(f"{log}\nThe soak failed, with seed {given.seed}: {failure}")


if __name__ == "__main__":
    main()
