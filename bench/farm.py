"""What the farm adds to a build, how it scales with workers, and what each job costs its server.

Usage: farm.py BUILD_DIR. It needs nats-server on PATH, and runs everything on loopback.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from figure import Figure, note

STAND_IN = Path(__file__).parent.parent / "tests/support/stand_in.c"
ROUNDS = 21
SLEEP_MS = 2000
JOBS_EACH = 5
unique = count()


def run(*words: str | Path, **variables: str) -> str:
    return subprocess.check_output(words, env=os.environ | variables, text=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the farm did not come up")
        time.sleep(0.2)


@contextmanager
def running(*words: str, directory: str = ".") -> Iterator[int]:
    with subprocess.Popen(words, cwd=directory, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def workers(number: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(number):
            stack.enter_context(
                running("kilnd", "--worker", "--jobs=1", "--farm=farm/workers/worker")
            )
        status = ("kiln", "farm", "status", "--json", "--farm=farm/admin")
        wait_until(lambda: len(json.loads(run(*status))["workers"]) == number)
        yield


@contextmanager
def host(name: str, farm: str = "farm/hosts/host") -> Iterator[dict[str, str]]:
    variables = {
        "KILN_DIR": str(Path(name).absolute()),
        "KILN_FARM": farm and str(Path(farm).absolute()),
    }
    run("kiln", "stats", "--farm-jobs=64", "--farm-queue-timeout=10min", **variables)
    try:
        yield variables
    finally:
        run("kiln", "stop", **variables)


def expect(variables: dict[str, str], name: str, value: int) -> None:
    counters = json.loads(run("kiln", "stats", "--json", **variables))
    if counters[name] != value:
        raise RuntimeError(f"{name} should be {value}: {counters}")


def write_source(prelude: str, functions: int) -> None:
    body = "for (int i = 0; i < n; ++i) x[i] = x[i] * {0} + x[n - i] / (x[i + {0}] + SEED);"
    lines = (f"void f{k}(float* x, int n) {{ {body.format(k)} }}" for k in range(functions))
    Path("k.cpp").write_text(prelude + "\n".join(lines))


def build(*prefix: str, **variables: str) -> float:
    words = ("g++", "-O3", "-shared", "-fPIC", f"-DSEED={next(unique)}", "k.cpp", "-o", "k.so")
    return seconds(lambda: run(*prefix, *words, **variables))


def measure_overhead(label: str, prelude: str) -> None:
    functions = 50
    for _ in range(4):  # Towards 500 ms.
        write_source(prelude, functions)
        functions = max(1, round(functions * 0.5 / min(build(), build())))
    with host(f"alone{next(unique)}", farm="") as alone, host(f"joined{next(unique)}") as joined:
        rounds = [
            (build(), build("kiln", **alone), build("kiln", **joined)) for _ in range(ROUNDS + 1)
        ][1:]
        expect(joined, "farmed", ROUNDS + 1)
    bare, local, farmed = map(statistics.median, zip(*rounds, strict=True))
    ours = (f"farm build, {label}", farmed)
    Figure(ours, ("with no farm", local), ("the bare compiler", bare), at_most=1.1).print()


def sleep_through(numbers: range, milliseconds: int, variables: dict[str, str]) -> float:
    def one(number: int) -> None:
        words = (
            "-shared",
            f"-DSLEEP={milliseconds}",
            f"-DN={number}",
            "small.c",
            "-o",
            "/dev/null",
        )
        run("kiln", Path("tools/bin/gcc").absolute(), *words, **variables)

    with ThreadPoolExecutor(64) as pool:
        return seconds(lambda: list(pool.map(one, numbers)))


def measure_scaling() -> None:
    rates = []
    for number in (1, 32):
        with workers(number), host(f"scale{number}") as variables:
            first = number * 1000
            sleep_through(range(first - 1, first), 1, variables)
            jobs = JOBS_EACH * number
            rates.append(jobs / sleep_through(range(first, first + jobs), SLEEP_MS, variables))
            expect(variables, "farmed", jobs + 1)
    Figure(
        ("each job of a stand-in that sleeps, 32 workers", 1 / rates[1]),
        ("1 worker", 1 / rates[0]),
        ("the sleep, shared", SLEEP_MS / 1000 / 32),
        at_least=28,
    ).print()


def measure_server(pid: int, monitor: int) -> None:
    def usage() -> tuple[float, float, float]:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        seen = json.load(opener.open(f"http://127.0.0.1:{monitor}/varz"))
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), seen["in_msgs"], seen["out_bytes"]

    def cost(label: str, number: int, work: Callable[[], object]) -> None:
        before = usage()
        work()
        cpu, messages, sent = (
            (after - then) / number for after, then in zip(usage(), before, strict=True)
        )
        note(
            f"The server, for {label}: {cpu * 1000:.2f} ms of a core, "
            f"{messages:.1f} messages in, {sent / 1000:.0f} kB out"
        )

    def modules(variables: dict[str, str]) -> None:
        with ThreadPoolExecutor(4) as pool:
            words = ("kiln", "g++", "-shared", "-fPIC", "small.c", "-o", "/dev/null")
            list(pool.map(lambda n: run(*words, f"-DN={n}", **variables), range(200)))

    with workers(2), host("first") as first, host("second") as second:
        cost("each module built", 200, lambda: modules(first))
        cost("each module fetched", 200, lambda: modules(second))
        expect(second, "fetched", 200)


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.argv[1]).absolute()}/bin:{os.environ['PATH']}"
    stand_in = STAND_IN.absolute()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.chmod(work, 0o755)
        for folder in ("tools/bin", "tools/lib/gcc"):
            Path(folder).mkdir(parents=True)
        run("cc", stand_in, "-o", "tools/bin/gcc")
        Path("small.c").write_text("int f() { return N; }\n")
        os.environ |= {
            "KILN_CONFIG": os.devnull,
            "KILN_TOOLCHAIN_ROOTS": f"{work}/tools",
            "KILN_FARM_COMPILERS": f"g++,{work}/tools/bin/gcc",
        }
        port = random.randrange(20000, 30000)
        run("kiln", "farm", "init", "farm", f"--server=127.0.0.1:{port}")
        server = ("nats-server", "-c", "nats.conf", "-a", "127.0.0.1", "-m", str(port + 1))
        with running(*server, directory=f"farm/servers/127.0.0.1_{port}") as pid:
            wait_until(lambda: "streams are ready" in run("kiln", "farm", "init", "farm"))
            standard = "#include <cmath>\n#include <vector>\n"
            with workers(1):
                measure_overhead("no headers", "")
                measure_overhead("standard headers", standard)
                Path("own.h").write_text(standard)
                measure_overhead("a header of its own", '#include "own.h"\n')
            measure_scaling()
            measure_server(pid, port + 1)


if __name__ == "__main__":
    main()
