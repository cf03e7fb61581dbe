"""The launcher beside ccache and sccache, and on a large object, for scripts/bench.

Every figure is the wall time of whole processes. Alternatives take turns.
"""

import argparse
import json
import os
import random
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from figure import Figure, note

HERE = Path(__file__).resolve().parent
KILN = str(HERE.parent / "build/bin/kiln")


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
            subprocess.run([sccache, "--stop-server"], capture_output=True)


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def median_times(racers: dict[str, list[str]], samples: int) -> dict[str, float]:
    """The first turn is not counted. The order varies, since on a busy machine a fixed one would
    have the same racer start at the same point between the scheduler's ticks each time.
    """
    times: dict[str, list[float]] = {name: [] for name in racers}
    order = random.Random(1)
    for turn in range(samples + 1):
        for name in order.sample(list(racers), len(racers)) if turn else racers:
            times[name].append(seconds(racers[name]))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def require_hits(count: int) -> None:
    if json.loads(output(KILN, "stats", "--json"))["hits"] != count:
        sys.exit("not every sample was a hit")


@contextmanager
def running(commands: list[list[str]]) -> Iterator[None]:
    processes = [subprocess.Popen(command) for command in commands]
    try:
        yield
    finally:
        for process in processes:
            process.terminate()
            process.wait()


def race_hits(
    folder: Path, what: str, command: list[str], samples: int, targets: dict[str, float]
) -> None:
    """The floor is a static program that looks at each header, and writes the object."""
    headers = output(*command, "-M").replace("\\", "").split(":")[1].split()[1:]
    with empty_kiln(), empty_peers(folder) as all_peers:
        peers = {name: peer for name, peer in all_peers.items() if Path(peer).name in targets}
        racers = {
            name: [program, *command, "-o", f"{Path(program).name}.o"]
            for name, program in ({"Kiln": KILN} | peers).items()
        }
        racers["floor"] = ["./floor", "kiln.o", "floor.o", *headers]
        medians = median_times(racers, samples)
        require_hits(samples)
        ccache, sccache = all_peers.values()
        theirs = json.loads(output(sccache, "--show-stats", "--stats-format=json"))["stats"]
        if f"direct_cache_hit\t{samples}\n" not in output(ccache, "--print-stats") or (
            "sccache" in targets and sum(theirs["cache_hits"]["counts"].values()) < samples
        ):
            sys.exit("not every sample was a peer's hit")
    for name, peer in peers.items():
        Figure(
            (f"{what}, beside {Path(peer).name}", medians["Kiln"]),
            (name, medians[name]),
            (f"a program that only checks {len(headers)} headers", medians["floor"]),
            at_least=targets[Path(peer).name],
        ).print()


def race_peers(conda: Path) -> None:
    Path("module.cpp").write_text(
        "#include <Python.h>\n#include <iostream>\nint f() { return 1; }\n"
    )
    Path("plain.cpp").write_text("int f() { return 1; }\n")
    Path("kernel.cu").write_text("__global__ void fill(float* x) { x[threadIdx.x] = 1; }\n")
    output("cc", "-O2", "-static", str(HERE / "workloads/hit_floor.c"), "-o", "floor")
    time.sleep(2.1)  # All distrust a file that has only just been written.
    folder = conda / "bin"
    command = ["g++", "-O2", f"-I{sysconfig.get_path('include')}", "-c", "module.cpp"]
    race_hits(folder, "`g++ -c` hit", command, 300, {"ccache": 6})
    # sccache opens each header in each turn, which ends the daemon's watch on it.
    race_hits(folder, "hit on unwatched headers", command, 300, {"ccache": 6, "sccache": 4})
    race_hits(folder, "hit with no headers", ["g++", "-c", "plain.cpp"], 300, {"ccache": 1})
    with running([["sh", "-c", "while :; do :; done"]] * len(os.sched_getaffinity(0))):
        race_hits(folder, "`g++ -c` hit on a busy machine", command, 300, {"ccache": 4})
    if shutil.which("nvcc"):
        command = ["nvcc", "-c", "kernel.cu"]
        race_hits(folder, "`nvcc -c` hit", command, 21, {"ccache": 1, "sccache": 1})
    if not os.access("/dev/fuse", os.W_OK):
        note("Skipped, for want of FUSE: a toolchain behind it.")
        return
    for mode, kind in (("ro", "read-only"), ("rw", "writable")):
        mount = Path(tempfile.mkdtemp(dir=".")).resolve()
        with running([["bindfs", "-f", "--no-allow-other", "-o", mode, str(conda), str(mount)]]):
            while not mount.is_mount():
                time.sleep(0.05)
            command = [f"{mount}/bin/g++", "-O2", f"-I{mount}/include/python3.12", "-c"]
            what = f"hit with conda's g++ on {kind} FUSE"
            race_hits(folder, what, [*command, "module.cpp"], 51, {"ccache": 1})


def race_large_object(rounds: int = 12) -> None:
    """Each round starts with no outputs and an empty store, so nothing pays for freeing an old
    output. A virtual machine is slow to give memory that has lately been free, which falls on
    whatever comes last, so `cp` and the hit take that place in turn.
    """
    Path("small.c").write_text("int f(void) { return 1; }\n")
    small = [KILN, "gcc", "-c", "small.c"]
    turns = []
    with empty_kiln() as kiln_dir:
        for number in range(rounds):
            output(KILN, "rm", "--all")
            Path("large.c").write_text(f"char large[200 << 20] = {{{number + 1}}};\n")
            compiler = [shutil.which("gcc") or "gcc", "-c", "large.c", "-o"]
            copy = [shutil.which("cp") or "cp", "0.o"]
            commands = (compiler, [KILN, *compiler], copy, [KILN, *compiler])
            order = (0, 1, 2, 3) if number % 2 else (0, 1, 3, 2)
            times = {i: seconds([*commands[i], f"{i}.o"]) for i in order}
            turns.append([times[i] for i in sorted(times)])
            for path in Path().glob("[0-9].o"):
                path.unlink()
        require_hits(rounds)
        alone = median_times({"small": small}, 50)["small"]
        output(KILN, "stop")  # So that the large hits must verify the object again.
        seconds(small)
        large = [subprocess.Popen([KILN, *compiler, f"{i}.o"]) for i in range(8)]
        beside = []
        while any(process.poll() is None for process in large):
            beside.append(seconds(small))
        seconds([KILN, *compiler, "0.o", "-DANOTHER"])
        peak = daemon_peak(kiln_dir)
    bare, miss, copied, hit = map(statistics.median, zip(*turns, strict=True))
    Figure(("miss on a 200 MB object", miss), ("the bare compiler", bare), at_most=1.2).print()
    Figure(("hit on it", hit), ("`cp`", copied), at_most=1.3).print()
    Figure(("slowest small hit beside eight of those", max(beside)), ("alone", alone)).print()
    Figure(("the daemon meanwhile", peak), ("the budget", 100), at_most=1, unit="MB").print()


def daemon_peak(kiln_dir: Path) -> float:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(kiln_dir / "socket"))
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    status = Path(f"/proc/{struct.unpack('3i', peer)[0]}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conda", type=Path, help="with ccache, sccache, g++ and Python 3.12")
    conda = parser.parse_args().conda
    conda = conda and conda.resolve()
    os.environ.pop("KILN_SOCKET", None)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if conda:
            race_peers(conda)
        else:
            note("Skipped, for want of micromamba: ccache and sccache.")
        race_large_object()


if __name__ == "__main__":
    main()
