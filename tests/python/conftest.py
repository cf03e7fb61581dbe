import os
import subprocess
import sys
from pathlib import Path

import pytest

import kiln

KILN = Path(kiln.__file__).parent / "bin/kiln"


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    yield store
    subprocess.run([KILN, "stop", "--dir", store], capture_output=True)


@pytest.fixture(autouse=True)
def lab(shared_store, tmp_path, monkeypatch):
    """A working directory of the test's own, and none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith(("KILN_", "PYTENSOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KILN_DIR", str(shared_store))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tally(lab, tmp_path_factory, monkeypatch):
    """An empty store with a daemon of its own. Calling it gives the counters that are not zero."""
    store = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("KILN_DIR", str(store))

    def counters():
        stats = kiln.stats()
        return {n: stats[n] for n in ("compiles", "hits", "joined", "uncached") if stats[n]}

    yield counters
    subprocess.run([KILN, "stop", "--dir", store], capture_output=True)


@pytest.fixture
def python():
    """Runs a script in another interpreter, which must succeed, and gives what it printed."""

    def run(script, *arguments):
        Path("script.py").write_text(script)
        command = [sys.executable, "script.py", *map(str, arguments)]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run
