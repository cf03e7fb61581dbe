"""PyTensor with and without Kiln, for scripts/bench.

Every figure is the wall time of whole processes. Alternatives take turns.
"""

import argparse
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from figure import Figure, note
from launcher import HERE, KILN, empty_kiln

WORKLOAD = HERE / "workloads/pytensor_mlp.py"

STAND_IN = """#!/bin/sh
for word; do [ "$previous" = -o ] && output=$word; previous=$word; done
[ -f "{modules}/${{output##*/}}" ] && exec cp "{modules}/${{output##*/}}" "$output"
exec {compiler} "$@"
"""


class PyTensor:
    """PyTensor keys modules by its compiler's path, so each compiler takes its turn at one path."""

    def __init__(self, python: str, compiler: str) -> None:
        self.python = python
        self.compiler = compiler
        self.root = Path(tempfile.mkdtemp(dir=".")).resolve()
        subprocess.run([KILN, "shims", self.root / "shims", compiler], check=True)
        self.shim = self.root / "shims" / Path(compiler).name
        self.modules: list[Path] = []

    def run(self, compiler: Path | str, jobs: int = 1) -> float:
        """Gives each job an empty compiledir, and checks what it prints."""
        cxx = self.root / "g++"
        cxx.unlink(missing_ok=True)
        cxx.symlink_to(compiler)
        directories = [Path(tempfile.mkdtemp(dir=self.root)) for _ in range(jobs)]
        start = time.perf_counter()
        processes = [
            subprocess.Popen(
                [self.python, WORKLOAD],
                env=os.environ | {"PYTENSOR_FLAGS": f"linker=cvm,cxx={cxx},base_compiledir={path}"},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            for path in directories
        ]
        for process in processes:
            printed, complaints = process.communicate()
            if printed != WORKLOAD.with_suffix(".expected").read_text():
                sys.exit(f"PyTensor printed something else with {compiler}:\n{printed}{complaints}")
        self.modules = [module for path in directories for module in path.rglob("*.so")]
        return time.perf_counter() - start

    def make_stand_in(self) -> Path:
        """A compiler that copies the last run's modules, and passes other calls on."""
        prebuilt = self.root / "prebuilt"
        prebuilt.mkdir()
        for module in self.modules:
            shutil.copy(module, prebuilt)
        script = self.root / "stand-in"
        script.write_text(STAND_IN.format(modules=prebuilt, compiler=self.compiler))
        script.chmod(0o755)
        return script


def modules_built(kiln_dir: Path) -> int:
    subprocess.run([KILN, "stop"], check=True)
    with closing(sqlite3.connect(kiln_dir / "store/ledger.sqlite")) as ledger:
        query = "SELECT count(*) FROM builds WHERE signature = 'mod.cpp'"
        return int(ledger.execute(query).fetchone()[0])


def race_pytensor(pytensor: PyTensor, rounds: int) -> None:
    times: dict[str, list[float]] = {"bare": [], "cold": [], "warm": [], "stand-in": []}
    stand_in = None
    for _ in range(rounds):
        times["bare"].append(pytensor.run(pytensor.compiler))
        stand_in = stand_in or pytensor.make_stand_in()
        with empty_kiln():
            times["cold"].append(pytensor.run(pytensor.shim))
            for _ in range(3):
                times["warm"].append(pytensor.run(pytensor.shim))
                times["stand-in"].append(pytensor.run(stand_in))
    bare, cold, warm, copied = (statistics.median(taken) for taken in times.values())
    floor = ("a stand-in that copies modules", copied)
    Figure(("PyTensor, warm", warm), ("no Kiln", bare), floor, at_least=12).print()
    Figure(("PyTensor, warm, beside its floor", warm), floor, floor, at_most=1.1).print()
    Figure(("PyTensor, cold", cold), ("no Kiln", bare), at_most=0.7).print()


def share_among_jobs(pytensor: PyTensor, jobs: int) -> None:
    with empty_kiln() as kiln_dir:
        pytensor.run(pytensor.shim, jobs)
        built = modules_built(kiln_dir)
    name = "the system's" if pytensor.compiler.startswith("/usr") else "conda's"
    Figure(
        (f"{jobs} PyTensor jobs at once, {name} g++", built),
        ("no Kiln", len(pytensor.modules)),
        ("distinct modules", len({module.read_bytes() for module in pytensor.modules})),
        unit="builds",
    ).print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conda", type=Path, help="with g++ and PyTensor")
    parser.add_argument("--rounds", type=int, default=3, help="of cold runs")
    options = parser.parse_args()
    conda = options.conda and options.conda.resolve()
    os.environ.pop("KILN_SOCKET", None)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        system = PyTensor(sys.executable, "/usr/bin/g++")
        race_pytensor(system, options.rounds)
        share_among_jobs(system, 4)
        if conda:
            share_among_jobs(PyTensor(str(conda / "bin/python"), str(conda / "bin/g++")), 4)
        else:
            note("Skipped, for want of micromamba: PyTensor with conda's g++.")


if __name__ == "__main__":
    main()
