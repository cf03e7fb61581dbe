"""What the soak does to a machine. Each fault says whether it found something to strike."""

import contextlib
import os
import resource
import signal
import subprocess
from pathlib import Path

from machine import DAEMON_UID, descendants, residents, start


@contextlib.contextmanager
def handle_on(pid):
    """Signals go by a descriptor, so that none can reach a later process with the same id."""
    handle = os.pidfd_open(pid)
    try:
        yield lambda number: signal.pidfd_send_signal(handle, number)
    finally:
        os.close(handle)


def a_while(site):
    """Waits for a random time, which now and then is longer than stall_timeout."""
    site.attend(site.random.choices((0.05, 0.3, 3), (10, 10, 1))[0])


def strike(site, pids, number):
    if not pids:
        return False
    with contextlib.suppress(ProcessLookupError), handle_on(site.random.choice(pids)) as send:
        send(number)
        if number == signal.SIGSTOP:
            a_while(site)
            send(signal.SIGCONT)
        return True
    return False


def clients(site):
    found = [client.process.pid for client in site.clients]
    return found + [pid for pid, name in descendants(os.getpid()) if name == "kiln"]


def daemons(site):
    """All but the private one."""
    return [daemon.process.pid for daemon in (*site.hosts, *[site.system] * len(site.hosts))]


COMPILERS = ("cc", "c++", "cc1", "cc1plus", "as", "ld")


def compilers_below(pid):
    """The compilers that Kiln runs. One that the launcher has become counts as a client."""
    runners = [child for child, name in descendants(pid) if name == "kiln-run"]
    return [each for runner in runners for each, name in descendants(runner) if name in COMPILERS]


def strike_compiler(site, number):
    """A build that is killed twice fails, so its client is left alone until it has an answer."""
    for _ in range(100):
        victims = [client for client in site.clients if not client.is_retrying]
        for client in site.random.sample([None, *victims], len(victims) + 1):
            if strike(site, compilers_below((client or site.system).process.pid), number):
                site.attend(0)
                if client and number == signal.SIGKILL:
                    client.is_retrying = True
                return True
        site.attend(0.003)
    return False


def fill_disk(site):
    filler = Path("disk/filler")
    with contextlib.suppress(OSError):
        filler.write_bytes(bytes(32 << 20))
    a_while(site)
    filler.unlink(missing_ok=True)
    return True


def starve_of_descriptors(site):
    pid = site.system.process.pid
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if start(
        DAEMON_UID, "prlimit", f"--pid={pid}", f"--nofile={site.random.randrange(20, 60)}:"
    ).wait():
        return False
    a_while(site)
    if site.system.process.pid == pid:
        start(DAEMON_UID, "prlimit", f"--pid={pid}", f"--nofile={hard}:").wait()
    return True


def damage(site, pattern):
    files = sorted(site.system.store.glob(pattern))
    random = site.random
    with contextlib.suppress(FileNotFoundError, IndexError):
        path = random.choice(files)
        if site.witness and not site.witness.allows_damage(path):
            return False
        size = path.stat().st_size
        if random.random() < 0.2:
            os.truncate(path, size // 2)
        else:
            with path.open("r+b") as file:
                file.seek(random.randrange(size + 1))
                file.write(random.randbytes(random.choice((1, 16, 4096))))
        return True
    return False


def remove_precompiled_file(site):
    files = sorted(site.private.store.glob("precompiled/*"))
    if files:
        site.random.choice(files).unlink(missing_ok=True)
    return bool(files)


def upset_tier(site):
    tier = site.random.choice(site.tiers)
    tier.set_fault(site.random.choice(("hang", "hang-link", "delay 200", "stale 3", "full")))
    a_while(site)
    tier.set_fault("")
    return True


def damage_tier(site):
    tier = site.random.choice(site.tiers)
    # An object may be collected at any time.
    with contextlib.suppress(FileNotFoundError, IndexError, subprocess.CalledProcessError):
        name, other = site.random.choices(tier.names(), k=2)
        whole = tier.read(name)
        at = site.random.randrange(len(whole) + 1)
        forms = (whole[:at], whole[:at] + b"damage" + whole[at + 6 :], tier.read(other))
        tier.write(name, site.random.choice(forms))
        return True
    return False


# Name: weight, and the fault.
SURVIVABLE = {
    "client killed": (3, lambda site: strike(site, clients(site), signal.SIGKILL)),
    "client stopped": (3, lambda site: strike(site, clients(site), signal.SIGSTOP)),
    "compiler killed": (3, lambda site: strike_compiler(site, signal.SIGKILL)),
    "compiler stopped": (3, lambda site: strike_compiler(site, signal.SIGSTOP)),
    "daemon stopped": (
        1,
        lambda site: strike(site, [*daemons(site), site.private.process.pid], signal.SIGSTOP),
    ),
    "precompiled file removed": (1, remove_precompiled_file),
    "disk full": (2, fill_disk),
    "descriptors out": (2, starve_of_descriptors),
    "tier upset": (3, upset_tier),
    "tier damaged": (3, damage_tier),
    "blob damaged": (4, lambda site: damage(site, "blobs/*/*")),
    "index damaged": (2, lambda site: damage(site, "index")),
    "index's log damaged": (1, lambda site: damage(site, "index-wal")),
    "journal damaged": (2, lambda site: damage(site, "entries")),
    "ledger damaged": (2, lambda site: damage(site, "ledger.sqlite")),
    "format or lock damaged": (
        1,
        lambda site: damage(site, site.random.choice(("format", "lock"))),
    ),
}
ON_NVRTC = {
    "resident killed": (0.5, lambda site: strike(site, list(residents()), signal.SIGKILL)),
    "resident stopped": (0.5, lambda site: strike(site, list(residents()), signal.SIGSTOP)),
}
# This ends the daemon, and with it any sign of a leak.
DEADLY = {"daemon killed": (3, lambda site: strike(site, daemons(site), signal.SIGKILL))}
