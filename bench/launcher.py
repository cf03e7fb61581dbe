"""The launcher beside ccache, and PyTensor with and without Kiln. scripts/bench runs this.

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

HERE = Path(__file__).resolve().parent
KILN = str(HERE.parent / "build/bin/kiln")
WORKLOAD = HERE / "workloads/pytensor_mlp.py"

STAND_IN = """#!/bin/sh
for word; do [ "$previous" = -o ] && output=$word; previous=$word; done
[ -f "{modules}/${{output##*/}}" ] && exec cp "{modules}/${{output##*/}}" "$output"
exec {compiler} "$@"
"""


def row(what: str, ratio: float, target: str, met: bool) -> None:
    print(f"  {what:<44}{ratio:6.2f}   {target:<13}{'met' if met else 'MISSED'}", flush=True)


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


def race_ccache(ccache: str) -> None:
    Path("module.cpp").write_text(
        "#include <Python.h>\n#include <iostream>\nint f() { return 1; }\n"
    )
    command = ["g++", "-O2", f"-I{sysconfig.get_path('include')}", "-c", "module.cpp"]
    headers = len(subprocess.check_output([*command, "-M"]).replace(b"\\", b"").split()) - 2
    os.environ["CCACHE_DIR"] = str(Path("ccache").resolve())
    version = subprocess.check_output([ccache, "--version"], text=True).splitlines()[0]
    print(f"A hit on -c with {headers} headers, beside {version}:")
    time.sleep(2.1)  # Both distrust a file that has only just been written.

    def hit(launcher: str) -> float:
        return seconds([launcher, *command, "-o", f"{Path(launcher).name}.o"])

    samples = 300
    with empty_kiln():
        hit(KILN)
        hit(ccache)
        for burst, manner in ((1, "taking turns"), (30, "in bursts of 30")):
            times: dict[str, list[float]] = {KILN: [], ccache: []}
            for _ in range(samples // burst):
                for launcher, taken in times.items():
                    taken.extend(hit(launcher) for _ in range(burst))
            ours, theirs = (statistics.median(taken) * 1e3 for taken in times.values())
            what = f"{manner}: {theirs:.2f} / {ours:.2f} ms"
            row(what, theirs / ours, "at least 4", theirs / ours >= 4)
        hits = json.loads(subprocess.check_output([KILN, "stats", "--json"]))["hits"]
    their_counts = subprocess.check_output([ccache, "--print-stats"], text=True)
    if hits != 2 * samples or f"direct_cache_hit\t{hits}\n" not in their_counts:
        sys.exit("not every sample was a hit")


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
    print(f"PyTensor with {pytensor.compiler}, from an empty compiledir:")
    print(f"  no Kiln {bare:.1f} s, cold {cold:.1f} s, warm {warm:.2f} s, stand-in {copied:.2f} s")
    row("no Kiln / warm Kiln", bare / warm, "at least 12", bare / warm >= 12)
    row("warm Kiln / a stand-in that copies", warm / copied, "at most 1.1", warm / copied <= 1.1)
    row("cold Kiln / no Kiln", cold / bare, "at most 1.15", cold / bare <= 1.15)


def share_among_jobs(pytensor: PyTensor, jobs: int) -> None:
    with empty_kiln() as kiln_dir:
        taken = pytensor.run(pytensor.shim, jobs)
        built = modules_built(kiln_dir)
    print(f"{jobs} jobs at once with {pytensor.compiler}, each with its own compiledir:")
    print(f"  {built} builds for {len(pytensor.modules)} modules, in {taken:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conda", type=Path, help="an environment with ccache, g++ and PyTensor")
    parser.add_argument("--rounds", type=int, default=3, help="of cold PyTensor runs; 0 for none")
    options = parser.parse_args()
    conda = options.conda and options.conda.resolve()
    os.environ.pop("KILN_SOCKET", None)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if conda:
            race_ccache(str(conda / "bin/ccache"))
        else:
            print("Skipped, for want of --conda: ccache, and PyTensor with conda-forge's g++.")
        if options.rounds == 0:
            return
        system = PyTensor(sys.executable, "/usr/bin/g++")
        race_pytensor(system, options.rounds)
        share_among_jobs(system, 4)
        if conda:
            share_among_jobs(PyTensor(str(conda / "bin/python"), str(conda / "bin/g++")), 4)


if __name__ == "__main__":
    main()
