"""The launcher beside ccache and sccache, and PyTensor with and without Kiln, for scripts/bench.

Every figure is the wall time of whole processes. Alternatives take turns.
"""

import argparse
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from figure import Figure, note

HERE = Path(__file__).resolve().parent
KILN = str(HERE.parent / "build/bin/kiln")
WORKLOAD = HERE / "workloads/pytensor_mlp.py"

STAND_IN = """#!/bin/sh
for word; do [ "$previous" = -o ] && output=$word; previous=$word; done
[ -f "{modules}/${{output##*/}}" ] && exec cp "{modules}/${{output##*/}}" "$output"
exec {compiler} "$@"
"""


def seconds(command: list[str]) -> float:
    environment = dict(os.environb)
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], command, environment), 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start


@contextmanager
def empty_kiln() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["KILN_DIR"] = directory
        try:
            yield Path(directory)
        finally:
            subprocess.run([KILN, "stop"], check=True, stderr=subprocess.DEVNULL)


@contextmanager
def empty_peers(folder: Path) -> Iterator[dict[str, str]]:
    """Gives each peer's program, by its name and version."""
    ccache, sccache = str(folder / "ccache"), str(folder / "sccache")
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {
            "CCACHE_DIR": f"{directory}/c",
            "SCCACHE_DIR": f"{directory}/s",
            "SCCACHE_SERVER_UDS": f"{directory}/socket",
        }
        try:
            yield {
                f"{Path(peer).name} {output(peer, '--version').splitlines()[0].split()[-1]}": peer
                for peer in (ccache, sccache)
            }
        finally:
            output(sccache, "--stop-server")


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def race_hits(folder: Path, command: list[str], samples: int, at_least: float) -> None:
    """The floor is a static program that looks at each header, and writes the object."""
    headers = output(*command, "-M").replace("\\", "").split(":")[1].split()[1:]
    output("cc", "-O2", "-static", str(HERE / "workloads/hit_floor.c"), "-o", "floor")
    time.sleep(2.1)  # All distrust a file that has only just been written.
    with empty_kiln(), empty_peers(folder) as peers:
        racers = {
            name: [program, *command, "-o", f"{Path(program).name}.o"]
            for name, program in ({"Kiln": KILN} | peers).items()
        }
        racers["floor"] = ["./floor", "kiln.o", "floor.o", *headers]
        times: dict[str, list[float]] = {name: [] for name in racers}
        for _ in range(samples + 1):
            for name, words in racers.items():
                times[name].append(seconds(words))
        ccache, sccache = peers.values()
        theirs = json.loads(output(sccache, "--show-stats", "--stats-format=json"))["stats"]
        if (
            json.loads(output(KILN, "stats", "--json"))["hits"] != samples
            or f"direct_cache_hit\t{samples}\n" not in output(ccache, "--print-stats")
            or sum(theirs["cache_hits"]["counts"].values()) < samples
        ):
            sys.exit("not every sample was a hit")
    medians = {name: statistics.median(taken[1:]) for name, taken in times.items()}
    for peer in peers:
        Figure(
            (f"`{command[0]} -c` hit, beside {peer.split()[0]}", medians["Kiln"]),
            (peer, medians[peer]),
            (f"a program that only checks {len(headers)} headers", medians["floor"]),
            at_least=at_least,
        ).print()


def race_peers(folder: Path) -> None:
    Path("module.cpp").write_text(
        "#include <Python.h>\n#include <iostream>\nint f() { return 1; }\n"
    )
    include = f"-I{sysconfig.get_path('include')}"
    race_hits(folder, ["g++", "-O2", include, "-c", "module.cpp"], 300, at_least=4)
    if shutil.which("nvcc"):
        Path("kernel.cu").write_text("__global__ void fill(float* x) { x[threadIdx.x] = 1; }\n")
        race_hits(folder, ["nvcc", "-c", "kernel.cu"], 21, at_least=1)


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
    Figure(("PyTensor, cold", cold), ("no Kiln", bare), ("no Kiln", bare), at_most=1.15).print()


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
    parser.add_argument("--conda", type=Path, help="with ccache, sccache, g++ and PyTensor")
    parser.add_argument("--rounds", type=int, default=3, help="of cold PyTensor runs; 0 for none")
    options = parser.parse_args()
    conda = options.conda and options.conda.resolve()
    os.environ.pop("KILN_SOCKET", None)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if conda:
            race_peers(conda / "bin")
        else:
            note("Skipped, for want of micromamba: ccache, sccache, and PyTensor with conda's g++.")
        if options.rounds == 0:
            return
        system = PyTensor(sys.executable, "/usr/bin/g++")
        race_pytensor(system, options.rounds)
        share_among_jobs(system, 4)
        if conda:
            share_among_jobs(PyTensor(str(conda / "bin/python"), str(conda / "bin/g++")), 4)


if __name__ == "__main__":
    main()
