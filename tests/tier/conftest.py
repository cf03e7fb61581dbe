"""Simulated hosts: each has a store and a daemon of its own, and they share a home and a tier."""

import contextlib
import ctypes
import itertools
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
sys.path.insert(0, str(ROOT / "bench"))

from tiers import Bucket, Folder, S3Server  # noqa: E402

numbers = itertools.count()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def results_in(tier):
    return [name for name in tier.names() if name.split(".", 1)[-1][0] == "r" and name[-17] == "r"]


class Host:
    def __init__(self, lab, variables):
        self.work = lab.work
        self.folder = lab.root / f"host{next(numbers)}"
        self.folder.mkdir()
        self.variables = lab.variables | {"KILN_DIR": str(self.folder / "kiln")} | variables
        self._daemon_variables = lab.tier.daemon_variables
        self.start_daemon()

    def start_daemon(self):
        self.shell("kilnd --on-demand >/dev/null", **self._daemon_variables)

    def start(self, command, **variables):
        given = {n: v for n, v in (self.variables | variables).items() if v is not None}
        return subprocess.Popen(
            ["bash", "-ec", command],
            cwd=self.work,
            env=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def shell(self, command, status=0, **variables):
        """Gives standard output, and then standard error."""
        return finish(self.start(command, **variables), status)

    def command_for(self, name):
        return f"kiln gcc -shared -fPIC {name}.c -o {self.folder}/{name}.so"

    def value_of(self, name):
        copy = shutil.copy(self.folder / f"{name}.so", self.folder / f"copy{next(numbers)}.so")
        return ctypes.CDLL(str(copy)).f()

    def build(self, name, **variables):
        """Builds NAME.c through the launcher, waits for the upload, and gives what `f` returns."""
        assert self.shell(self.command_for(name), **variables) == ""
        self.shell("kiln tier flush || true", **variables)
        return self.value_of(name)

    def stats(self):
        return json.loads(self.shell("kiln stats --json"))

    def counts(self):
        """Those that are not zero."""
        stats = self.stats()
        names = "compiles hits joined fetched uploaded refused uncached tier_errors tier_evictions"
        return {name: stats[name] for name in names.split() if stats[name]}

    def daemon(self):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.folder / "kiln/socket"))
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("iii", peer)[0]


def finish(process, status=0):
    out, err = process.communicate(timeout=500)
    assert process.returncode == status, out + err
    return out + err


class Lab:
    def __init__(self, root, tier):
        self.root = root
        self.tier = tier
        self.work = root / "work"
        self.work.mkdir()
        self.home = root / "home"
        self.key_file = self.home / ".local/share/kiln/tier.key"
        self.home.mkdir()
        own = ("KILN_", "AWS_", "XDG_", "PYTEST_")
        self.variables = {n: v for n, v in os.environ.items() if not n.startswith(own)}
        self.variables |= tier.variables | {
            "HOME": str(self.home),
            "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
            "LC_ALL": "C",
            # Only the tests of time limits should depend on how busy this machine is.
            "KILN_TIER_TIMEOUT": "40s",
        }
        self._hosts = []

    def host(self, **variables):
        self._hosts.append(Host(self, variables))
        return self._hosts[-1]

    def write(self, name, text):
        (self.work / name).write_text(text)
        if text.startswith("#!"):
            (self.work / name).chmod(0o755)

    def kernel(self, name, expression, head=""):
        self.write(f"{name}.c", f"{head}\nint f(void) {{ return {expression}; }}\n")

    def close(self):
        self.tier.set_fault("")
        for host in self._hosts:
            # A daemon that got a signal may have closed its socket, and still write to its store.
            host.shell('kiln stop; flock --wait 60 "$KILN_DIR/store" true')
        self.tier.close()
        shutil.rmtree(self.root)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("the S3 server is SeaweedFS, which is installed only where micromamba is")
    root = tmp_path_factory.mktemp("s3")
    with contextlib.closing(S3Server(root)) as started:
        yield started
    shutil.rmtree(root)


def open_lab(request, root, kind):
    # The prefix has characters that URLs, signatures and XML each treat in their own way.
    prefix = f"a b+c&d=é/{next(numbers)}"
    tier = Folder(root) if kind == "folder" else Bucket(request.getfixturevalue("server"), prefix)
    with contextlib.closing(Lab(root, tier)) as made:
        yield made


@pytest.fixture(params=["folder", "s3"])
def lab(request, tmp_path):
    yield from open_lab(request, tmp_path, request.param)


@pytest.fixture
def folder_lab(request, tmp_path):
    yield from open_lab(request, tmp_path, "folder")


@pytest.fixture
def s3_lab(request, tmp_path):
    yield from open_lab(request, tmp_path, "s3")
