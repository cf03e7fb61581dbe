"""frameworks.py KILN [WORKLOAD...]: times frameworks with and without Kiln, in this Python.

With no workload named it runs them all, and draws docs/startup.svg again.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from chart import startup_chart
from figure import Figure, note
from framework_workloads import WORKLOADS, own_caches

CHART = Path(__file__).resolve().parent.parent / "docs/startup.svg"
SECONDS_FOR_EACH = 60  # Rounds go on until a workload has had this long, and are at least 3.


class Bench:
    def __init__(self, kiln: Path, root: Path) -> None:
        self._kiln = kiln
        self._root = root
        self._numbers = itertools.count()

    def folder(self) -> Path:
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder

    def kiln(self, store: Path, *words: str) -> list[str]:
        return [str(self._kiln), words[0], "--dir", str(store), *words[1:]]

    def time(self, words: list[str], folder: Path, store: Path | None = None) -> float:
        command = [*(self.kiln(store, "run", "--") if store else ()), sys.executable, *words]
        variables = os.environ | own_caches(folder)
        start = time.perf_counter()
        ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        elapsed = time.perf_counter() - start
        if ran.returncode != 0:
            sys.exit(ran.stderr)
        return elapsed

    def with_program(self, program: Path) -> Path:
        folder = self.folder()
        shutil.copy(program, folder)
        return folder

    def one_round(self, program: Path) -> list[float]:
        """Cold and warm with no Kiln, and then cold and warm with a new store and daemon."""
        own, store = self.with_program(program), self.folder()
        words = [program.name]
        times = [self.time(words, own), self.time(words, self.with_program(program), store)]
        warm = [
            (self.time(words, own), self.time(words, self.with_program(program), store))
            for _ in range(3)
        ]
        subprocess.run(self.kiln(store, "stop"), capture_output=True)
        for folder in self._root.iterdir():
            shutil.rmtree(folder)
        return [*times, *map(statistics.median, zip(*warm, strict=True))]

    def workload(self, name: str) -> tuple[float, float]:
        """Gives its time with no cache, and with a warm Kiln."""
        rounds: list[list[float]] = []
        start = time.monotonic()
        while len(rounds) < 3 or time.monotonic() - start < SECONDS_FOR_EACH:
            rounds.append(self.one_round(WORKLOADS[name]))
            note(f"{name}: " + " ".join(f"{seconds:.2f}" for seconds in rounds[-1]))
        bare, cold, own, warm = map(statistics.median, zip(*rounds, strict=True))
        Figure((f"{name}, warm", warm), ("its own warm cache", own), at_most=1.15).print()
        Figure(
            (f"{name}, cold", cold), ("no Kiln", bare), at_most=0.6 if name == "NVRTC" else 1.05
        ).print()
        return bare, warm

    def start_up(self) -> None:
        folder, store = self.folder(), self.folder()
        words = ["-c", "pass"]
        added = [self.time(words, folder, store) - self.time(words, folder) for _ in range(101)]
        subprocess.run(self.kiln(store, "stop"), capture_output=True)
        ours = "added by `kiln run` to a Python with no framework", statistics.median(added)
        Figure(ours, ("the budget", 0.030), at_most=1).print()


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(Path(sys.argv[1]).resolve(), Path(root))
        seconds = {name: bench.workload(name) for name in sys.argv[2:] or WORKLOADS}
        bench.start_up()
    if not sys.argv[2:]:
        CHART.write_text(startup_chart(seconds))


if __name__ == "__main__":
    main()
