"""A system daemon on a small disk, hosts that share tiers, a private daemon, and their clients.

Whichever of them dies is started again.
"""

import contextlib
import json
import os
import selectors
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

DAEMON_UID = 62000
USERS = (62001, 62002, 62003, 62004)
WITNESS_UID = 62005
PATIENCE = 90
SETTINGS = """
memory_cache = "256K"
stall_timeout = "2s"
log_level = "warning"
"""
SYSTEM_CLIENTS = (
    *zip(USERS, ("library", "library", "lookup", "combined"), strict=True),
    *zip(USERS, ("launcher", "side-files", "library", "numba"), strict=True),
)


class Failure(Exception):
    pass


def start(uid, *words, **options):
    return subprocess.Popen(words, user=uid, group=uid, extra_groups=[], **options)


def descendants(pid):
    """Each process below this one, with its name."""
    try:
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                yield int(child), Path(f"/proc/{child}/comm").read_text().strip()
                yield from descendants(child)
    except OSError:
        return


def make_home(uid, name):
    home = Path("homes", name).absolute()
    home.mkdir(0o700)
    os.chown(home, uid, uid)
    return home


class Daemon:
    """`clients` has the user and the kind of each, and `variables` lead them to this daemon."""

    def __init__(self, uid, store, flags, clients, tier=None):
        self.uid, self.store, self.clients = uid, store, clients
        folder = Path("run").absolute() if uid == DAEMON_UID else store.parent
        self.variables = os.environ | {"KILN_SOCKET": str(folder / "socket")}
        self.own_variables = self.variables | (tier.daemon_variables if tier else {})
        if tier:
            home = str(folder.parent)
            self.variables |= tier.variables | {"HOME": home, "KILN_TIER_MAX_SIZE": "2M"}
        self.client_variables = self.variables
        self.has_bucket = self.variables.get("KILN_TIER", "").startswith("s3:")
        self.words = ("kilnd", "--config=kilnd.toml", f"--store={self.store}", *flags)
        self.start()

    def start(self, *flags):
        with open("kilnd.log", "a") as log:
            self.process = start(self.uid, *self.words, *flags, env=self.own_variables, stderr=log)

    def end(self):
        self.process.kill()
        self.process.wait()

    def restart(self, *flags):
        self.end()
        self.start(*flags)

    def command(self, *words, uid=None):
        process = start(
            self.uid if uid is None else uid,
            *words,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return process.communicate(timeout=PATIENCE)[0], process.returncode

    def statistics(self):
        text, status = self.command("kiln", "stats", "--json")
        return json.loads(text) if status == 0 else {}

    def footprint(self):
        """Its private memory in KiB, and its descriptors but for cached results, S3's idle
        connections and the watcher of paths, which have limits of their own."""
        folder = Path(f"/proc/{self.process.pid}")
        memory = int((folder / "status").read_text().split("RssAnon:")[1].split()[0])
        files = [os.readlink(each) for each in (folder / "fd").iterdir()]
        results = sum(name.startswith("/memfd:kiln ") for name in files)
        if results > 64:
            raise Failure(f"{results} results are open, which is more than memory_cache holds")
        sockets = sum(name.startswith("socket:") for name in files) if self.has_bucket else 0
        if sockets > 3 * 16 + 4:
            raise Failure(f"{sockets} sockets are open, which is more than 16 connections need")
        watching = sum(name.endswith((":inotify", "/mountinfo")) for name in files)
        if watching > 2:
            raise Failure(f"{watching} descriptors watch paths, which is more than one watcher's")
        return memory, len(files) - results - sockets - watching

    def watches(self, path):
        inode = f" ino:{path.stat().st_ino:x} "
        notes = Path(f"/proc/{self.process.pid}/fdinfo")
        with contextlib.suppress(OSError):  # A descriptor may close meanwhile.
            return any(inode in each.read_text() for each in notes.iterdir())
        return False


class PrivateDaemon(Daemon):
    """Only with such a daemon, and a large store, does GCC precompile and are large outputs lent.

    It is never killed while it has clients, since they would start another.
    """

    def __init__(self, uid):
        home = make_home(uid, "private")
        self.has_nvrtc = shutil.which("nvcc") is not None
        kinds = ["slow-headers", "large"] + ["nvrtc"] * self.has_nvrtc
        super().__init__(uid, home / "store", ["--max-size=1G"], [(uid, kind) for kind in kinds])
        self.client_variables = os.environ | {"KILN_DIR": str(home)}
        del self.client_variables["KILN_SOCKET"]


def residents():
    """The processes that keep NVRTC loaded for this soak's clients."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            serves = b"\0--serve-nvrtc\0" in (folder / "cmdline").read_bytes()
            if serves and (folder / "exe").readlink().is_relative_to(Path.cwd()):
                yield int(folder.name)


def hosts_sharing(tier, uid):
    """Two daemons of one user. Their stores are so small that they often turn to the tier."""
    home = make_home(uid, f"hosts-{uid}")
    for kinds in (("library", "lookup", "launcher"), ("lookup", "side-files")):
        folder = make_home(uid, home / kinds[1])
        yield Daemon(
            uid, folder / "store", ["--max-size=1M"], [(uid, kind) for kind in kinds], tier
        )


class Client:
    def __init__(self, daemon, uid, kind, seed):
        self.daemon, self.uid, self.kind, self.is_retrying = daemon, uid, kind, False
        programs = Path("prefix/bin").absolute()
        words = (programs / "soak-client", kind)
        if kind == "numba":
            words = ("kiln", "run", "--", "python3", programs / "numba_client.py")
        self.home = home = make_home(uid, f"{uid}-{kind}-{seed}")
        self.process = start(
            uid,
            *words,
            str(seed),
            cwd=home,
            env={"HOME": str(home)} | daemon.client_variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.heard, self.answers = time.monotonic(), 0

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)


class Site:
    def __init__(self, random, deadline, tiers):
        self.random, self.deadline, self.tiers = random, deadline, tiers
        self.served = Counter()
        self.clients = []
        self.selector = selectors.DefaultSelector()
        self.endings = Counter()
        self.witness = None
        Path("kilnd.toml").write_text(SETTINGS)
        flags = ("--system", "--max-size=4M", "--user-max-size=2M")
        self.system = Daemon(DAEMON_UID, Path("disk/store"), flags, SYSTEM_CLIENTS)
        self.hosts = [
            host for pair in zip(tiers, USERS, strict=False) for host in hosts_sharing(*pair)
        ]
        self.private = PrivateDaemon(USERS[3])
        self.daemons = [self.system, *self.hosts, self.private]
        self.wait_for_daemons()

    def wait_for_daemons(self):
        self.wait_until("the daemons listen", lambda: all(map(Daemon.statistics, self.daemons)))

    def wait_until(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise Failure(f"waited in vain until {what}")
            self.attend(0.1)

    def start_client(self, daemon, uid, kind):
        client = Client(daemon, uid, kind, self.random.getrandbits(31))
        self.selector.register(client.process.stdout, selectors.EVENT_READ, client)
        self.clients.append(client)

    def start_clients(self):
        for daemon in self.daemons:
            for uid, kind in daemon.clients:
                self.start_client(daemon, uid, kind)

    def end_client(self, client):
        client.kill()
        self.selector.unregister(client.process.stdout)
        self.clients.remove(client)
        complaint = client.process.communicate()[1].decode()
        if client.process.returncode != -signal.SIGKILL:
            raise Failure(
                f"a {client.kind} client ended with {client.process.returncode}: {complaint}"
            )

    def end_clients(self):
        while self.clients:
            self.end_client(self.clients[0])

    def attend(self, seconds):
        """Counts answers for that long."""
        time.sleep(seconds)
        now = time.monotonic()
        for key, _ in self.selector.select(0):
            lines = os.read(key.fd, 1 << 20)
            self.served.update(lines.decode().split())
            key.data.heard, key.data.is_retrying = now, False
            key.data.answers += lines.count(b"\n")
            if not lines:
                self.end_client(key.data)
                self.start_client(key.data.daemon, key.data.uid, key.data.kind)
        for client in self.clients:
            if now - client.heard > PATIENCE:
                raise Failure(
                    f"a {client.kind} client hangs: {list(descendants(client.process.pid))}"
                )
        for daemon in self.daemons:
            if daemon.process.poll() is not None:
                self.endings[daemon.process.returncode] += 1
                daemon.start()

    def rest(self):
        self.end_clients()
        for daemon in self.daemons:
            self.wait_until("all is idle", lambda it=daemon: it.statistics().get("running") == 0)
        self.attend(4)  # A daemon gives memory back after a rest.

    def close(self):
        for client in self.clients:
            client.kill()
            client.process.wait()
        for daemon in self.daemons:
            daemon.end()
