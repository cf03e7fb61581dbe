"""The engine beside PyTensor's C and Numba back ends, and JAX. scripts/bench runs this.

Each library runs each workload in a worker process, on the same arrays and the same processors. A
worker builds the function, takes one step, and prints the seconds for that. Then it answers lines:
for a number, the median seconds of that many steps; for a path, it saves one more step's result
there. Workers take turns, and their results must agree.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from figure import Figure, Measure, note
from launcher import HERE, empty_kiln

np = import_module("numpy")

KILN, C, NUMBA, JAX = LIBRARIES = ("Kiln", "PyTensor C", "PyTensor Numba", "JAX")
MODELS = ("mlp", "convnet", "gru")
TITLES = {
    "combine": "a-b+sqrt(c)",
    "classify": "round(sigmoid(a+b))",
    "sum": "sum(a)",
    "sum0": "sum(a, axis=0)",
    "sum1": "sum(a, axis=1)",
}
ROUNDS = 15
SECONDS_PER_TURN = 0.05


def arrays_for(name: str) -> tuple[list[Any], list[Any]]:
    """A workload's inputs and weights."""
    random = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1) -> Any:
        return random.normal(scale=scale, size=shape).astype("f8" if name == "mlp" else "f4")

    if name == "mlp":
        x = normal(256, 20)
        y = (x @ normal(20, 4)).argmax(1).astype("int32")
        w1, w2 = normal(20, 32, scale=0.1), normal(32, 4, scale=0.1)
        return [x, y, np.array(0.5)], [w1, np.zeros(32), w2, np.zeros(4)]
    shapes: list[tuple[int, ...]]
    if name == "convnet":
        shapes = [(8, 1, 3, 3), (8,), (16, 8, 3, 3), (16,), (256,)]
        inputs = [normal(64, 1, 16, 16), (normal(64) > 0).astype("f4")]
    elif name == "gru":
        shapes = [*[(2, 32)] * 3, *[(32, 32)] * 3, (32, 2)]
        inputs = [normal(50, 32, 2), normal(50, 32, 2)]
    else:
        a, b, c = normal(2048, 2048), normal(2048, 2048), abs(normal(2048, 2048))
        return {"combine": [a, b, c], "classify": [a, b]}.get(name, [a]), []
    return inputs, [normal(*shape, scale=0.1) for shape in shapes]


class Worker:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        start = time.perf_counter()
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.first_step = self.answer()
        self.whole_start = time.perf_counter() - start

    def answer(self) -> float:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            sys.exit(f"a worker failed: {self.process.args!r}")
        return float(line)

    def ask(self, question: object) -> float:
        print(question, file=self.process.stdin, flush=True)
        return self.answer()

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


class Workload:
    def __init__(self, name: str, threads: int, caches: Path) -> None:
        self.name, self.threads, self.caches = name, threads, caches
        inputs, weights = arrays_for(name)
        self.arguments = [name, str(len(inputs))]
        for index, array in enumerate(inputs + weights):
            np.save(f"{index}.npy", array)
            self.arguments.append(f"{index}.npy")

    @contextmanager
    def worker(self, library: str) -> Iterator[Worker]:
        counts = ("KILN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
        environment = os.environ | dict.fromkeys(counts, str(self.threads))
        linker = f"cvm,openmp={self.threads > 1}" if library == C else "numba"
        environment["PYTENSOR_FLAGS"] = (
            f"linker={linker},base_compiledir={self.caches / linker[:3]}"
        )
        command = [sys.executable, f"{HERE}/engine_peers.py", "jax" if library == JAX else linker]
        if library == KILN:
            command = [f"{HERE.parent}/build/bench/bench-engine-worker"]
        worker = Worker(command + self.arguments, environment)
        try:
            yield worker
        finally:
            worker.process.communicate()

    def start_kiln(self) -> Worker:
        with self.worker(KILN) as worker:
            return worker

    def check(self, workers: dict[str, Worker]) -> None:
        """The second step's loss also depends on the first one's gradient."""
        for library, worker in workers.items():
            worker.ask(f"{library}.npy")
            ours, theirs = np.load(f"{KILN}.npy"), np.load(f"{library}.npy")
            tolerance = {"mlp": 1e-9, "convnet": 1e-5, "gru": 1e-5}.get(self.name, 1e-3)
            # Where a sigmoid is within rounding of a half, libraries may differ.
            if np.mean(abs(ours - theirs) > tolerance * (1 + abs(theirs))) > 1e-5:
                sys.exit(f"{self.name}: Kiln and {library} disagree")


def race(workers: dict[str, Worker]) -> dict[str, float]:
    counts = {name: max(3, int(SECONDS_PER_TURN / each.ask(3))) for name, each in workers.items()}
    times: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(ROUNDS):
        for name, worker in workers.items():
            time.sleep(0.03)  # The last worker's threads may still be spinning.
            times[name].append(worker.ask(counts[name]))
    return {name: statistics.median(taken) for name, taken in times.items()}


def line(what: str, figures: dict[str, float], digits: int) -> None:
    note(f"  {what:<26}" + "".join(f"{each:>16.{digits}f}" for each in figures.values()))


def best_peer(figures: dict[str, float]) -> Measure:
    return min(((peer, figures[peer]) for peer in (C, NUMBA, JAX)), key=lambda each: each[1])


def measure(workload: Workload, is_cold: bool) -> None:
    name = workload.name
    note(f"{TITLES.get(name, name):<28}" + "".join(f"{each:>16}" for each in LIBRARIES))
    colds = []
    beside_jax = []
    for _ in range(10 if name == "mlp" else 1):
        with empty_kiln():
            colds.append(workload.start_kiln().first_step)
        if name == "mlp" and is_cold:
            with workload.worker(JAX) as peer:
                beside_jax.append((colds[-1], peer.first_step))
    with empty_kiln(), ExitStack() as stack:
        workload.start_kiln()
        warm = [workload.start_kiln() for _ in range(9)]
        workers = {each: stack.enter_context(workload.worker(each)) for each in LIBRARIES}
        workload.check(workers)
        steps = race(workers)
        peaks = {library: worker.peak_megabytes() for library, worker in workers.items()}

    first = {library: worker.first_step for library, worker in workers.items()}
    first[KILN] = statistics.median(colds)
    line("steady, ms", {library: taken * 1e3 for library, taken in steps.items()}, 3)
    if name in TITLES:
        threads = f"{workload.threads} thread{'s' if workload.threads > 1 else ''}"
        ours = (f"`{TITLES[name]}`, {threads}, beside peers", steps[KILN])
        floor = (f"`{'sum(a)' if name.startswith('sum') else TITLES[name]}`, {threads}", 0)
        Figure(ours, best_peer(steps), floor, at_least=1).print()
        if target := {"combine": 2, "classify": 5}.get(name):
            ours = (f"`{TITLES[name]}`, {threads}, beside {C}", steps[KILN])
            Figure(ours, (C, steps[C]), floor, at_least=target).print()
        return

    if is_cold:
        line("first step, cold, s", first, 2)
        line("peak memory, MiB", peaks, 0)
        Figure((f"{name}, first step", first[KILN]), best_peer(first), at_least=1).print()
        Figure((f"{name}, memory", peaks[KILN]), best_peer(peaks), at_least=1, unit="MiB").print()
    Figure((f"{name}, steady step", steps[KILN]), best_peer(steps), at_least=1).print()
    if name == "mlp":
        if is_cold:
            kiln, jax = max(beside_jax, key=lambda pair: pair[0] / pair[1])
            Figure(("mlp, first step, worst of ten", kiln), (JAX, jax), at_least=1).print()
            Figure(
                (f"mlp, first step, beside {C}", first[KILN]), (C, first[C]), at_least=30
            ).print()
        ready = statistics.median(worker.whole_start for worker in warm)
        Figure(("mlp, from `exec`, warm", ready), ("the budget", 0.05), at_most=1).print()


def main() -> None:
    names = [*MODELS, *TITLES]
    processors = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=len(processors))
    parser.add_argument("--caches", type=Path, help="keep PyTensor's here, and time only steps")
    options = parser.parse_args()
    os.sched_setaffinity(0, processors[: options.threads])
    os.environ.pop("KILN_SOCKET", None)
    kept = options.caches and options.caches.resolve()
    note(f"{options.threads} threads; load average {os.getloadavg()[0]:.2f}\n")
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            measure(Workload(name, options.threads, kept or Path(directory)), kept is None)


if __name__ == "__main__":
    main()
