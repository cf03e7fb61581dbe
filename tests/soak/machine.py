"""A system daemon on a small disk, and its users' clients. It restarts whichever of them dies."""

import json
import os
import selectors
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

DAEMON_UID = 62000
USERS = (62001, 62002, 62003, 62004)
PATIENCE = 90
SETTINGS = """
max_size = "2M"
user_max_size = "1M"
memory_cache = "256K"
stall_timeout = "2s"
log_level = "warning"
"""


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


class Client:
    def __init__(self, uid, kind, seed):
        home = Path(f"homes/{uid}-{kind}-{seed}")
        home.mkdir(0o700)
        os.chown(home, uid, uid)
        self.uid, self.kind, self.is_retrying = uid, kind, False
        self.process = start(
            uid,
            Path("prefix/bin/soak-client").absolute(),
            kind,
            str(seed),
            cwd=home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.heard = time.monotonic()


class Site:
    def __init__(self, random, deadline):
        self.random = random
        self.deadline = deadline
        self.served = Counter()
        self.clients = []
        self.selector = selectors.DefaultSelector()
        self.endings = Counter()
        Path("kilnd.toml").write_text(SETTINGS)
        self.start_daemon()
        self.wait_until("the daemon listens", self.statistics)

    def start_daemon(self, *flags):
        words = ("--system", "--config=kilnd.toml", "--store=disk/store", *flags)
        with open("kilnd.log", "a") as log:
            self.daemon = start(DAEMON_UID, "kilnd", *words, stderr=log)

    def statistics(self):
        ran = subprocess.run(("kiln", "stats", "--json"), capture_output=True, check=False)
        return json.loads(ran.stdout) if ran.returncode == 0 else {}

    def wait_until(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise Failure(f"waited in vain until {what}")
            self.attend(0.1)

    def start_client(self, uid, kind):
        client = Client(uid, kind, self.random.getrandbits(31))
        self.selector.register(client.process.stdout, selectors.EVENT_READ, client)
        self.clients.append(client)

    def start_clients(self):
        for uid in USERS:
            self.start_client(uid, "library")
        for uid in USERS[:2]:
            self.start_client(uid, "launcher")

    def end_client(self, client):
        client.process.kill()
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
            if not lines:
                self.end_client(key.data)
                self.start_client(key.data.uid, key.data.kind)
        for client in self.clients:
            if now - client.heard > PATIENCE:
                raise Failure(
                    f"a {client.kind} client hangs: {list(descendants(client.process.pid))}"
                )
        if self.daemon.poll() is not None:
            self.endings[self.daemon.returncode] += 1
            self.start_daemon()

    def footprint(self):
        """The daemon's private memory in KiB, and its descriptors but for cached results."""
        self.end_clients()
        self.wait_until("it is idle", lambda: self.statistics().get("running") == 0)
        self.attend(4)  # It gives memory back after a rest.
        folder = Path(f"/proc/{self.daemon.pid}")
        memory = int((folder / "status").read_text().split("RssAnon:")[1].split()[0])
        files = [os.readlink(each) for each in (folder / "fd").iterdir()]
        results = sum(name.startswith("/memfd:kiln ") for name in files)
        if results > 64:
            raise Failure(f"{results} results are open, which is more than memory_cache holds")
        return memory, len(files) - results

    def close(self):
        for process in (*(client.process for client in self.clients), self.daemon):
            process.kill()
            process.wait()
