"""Draws random commands, and compares each one's bare run with its runs through Kiln.

A command runs bare, cold and warm in the same directory, and some then run in a copy of the tree
elsewhere. One that fails runs once more before the warm run, as a failure is stored only when it
has repeated. Status, streams and files must equal the bare compiler's. In the copy, ELF files may
differ in their debugging information and build id.

Where something differs, the bare compiler runs again to show whether it repeats itself. If it does
not, the command is counted as not repeatable, and is still compared in all that did repeat.
"""

import argparse
import itertools
import os
import re
import resource
import shlex
import shutil
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import outcome
from drawing import COMPILERS, PLANTED_AT, draw_command
from elf import without_debugging
from options import ROOT

# A timing can come out the same several times by chance, and so can a crash that is not certain.
MOST_BARE_RUNS = 40
# The random part of the names that gcc, clang and nvcc give their temporary files.
TEMPORARY_NAME = re.compile(
    rb"(?<=\bcc)[A-Za-z0-9]{6}(?=[.\s'\"])|(?<=-)[0-9a-f]{6}(?=\.\w)|(?<=tmpxft_)[0-9a-f]{8}"
)
job_numbers = itertools.count(1)


@dataclass
class Verdict:
    differences: list = field(default_factory=list)
    unrepeatable: set = field(default_factory=set)  # The parts in which bare runs differ.
    succeeds: bool = False
    warm: Counter = field(default_factory=Counter)
    elsewhere: Counter | None = None


def mask(data):
    return TEMPORARY_NAME.sub(b"?", data)


def with_masked_names(parts):
    """Names that become equal are told apart by a count, so that none is lost."""
    seen, renamed = Counter(), {}
    for name, part in sorted(parts.items()):
        name = os.fsdecode(mask(os.fsencode(name)))
        seen[name] += 1
        renamed[name if seen[name] == 1 else f"{name} ({seen[name]})"] = part
    return renamed


def unexplained(bare_runs, got, is_elsewhere):
    """The parts of `got` that differ from the bare runs in a way that those agree on."""
    if any(run.keys() != bare_runs[0].keys() for run in bare_runs):
        bare_runs, got = [with_masked_names(run) for run in bare_runs], with_masked_names(got)

    def whole(part):
        return part.summary, without_debugging(part.data) if is_elsewhere else part.data

    # From the strictest comparison to the loosest. The first that the bare runs agree on decides.
    views = (whole, lambda part: (part.summary, mask(part.data)), lambda part: part.summary)
    faults = []
    for name in outcome.differing(bare_runs[0], got):
        for view in views:
            *bare, mine = (name in run and view(run[name]) for run in (*bare_runs, got))
            if all(value == bare[0] for value in bare):
                if mine != bare[0]:
                    faults.append((name, bare_runs[0].get(name), got.get(name)))
                break
    return faults


class Bench:
    """One daemon, which gets one command at a time so that its counters tell how each fared."""

    def __init__(self, top, kiln, most_lines):
        self.top, self.kiln, self.most_lines = top, kiln, most_lines
        self.environment = outcome.plain_environment(top)

    def counters(self):
        return outcome.counters(self.kiln, self.environment) if self.kiln else Counter()

    def run(self, command, root, *, is_bare=False):
        def placed(text):
            return text.replace(ROOT, str(root))

        command.plant(root)
        variables = {name: placed(value) for name, value in command.variables.items()}
        variables["XDG_CACHE_HOME"] = str(root / "cache")  # Where clang keeps implicit modules.
        if command.has_job_variables:
            variables |= dict.fromkeys(("SLURM_JOB_ID", "RANK"), str(next(job_numbers)))
        parts = outcome.run(
            ([] if is_bare or not self.kiln else [self.kiln]) + list(map(placed, command.words)),
            root,
            self.environment | variables,
            stdin=command.stdin and placed(command.stdin).encode(),
            umask=command.umask,
        )
        return parts | outcome.files_under(root, PLANTED_AT)

    def counted_run(self, command, root):
        before = self.counters()
        return self.run(command, root), self.counters() - before

    def compare(self, command, root, bare, runs, verdict):
        bare_runs = [bare]
        for label, got in runs.items():
            while faults := unexplained(bare_runs, got, label == "elsewhere"):
                if len(bare_runs) == MOST_BARE_RUNS or bare["status"].summary == "timed out":
                    break
                bare_runs.append(self.run(command, root, is_bare=True))
                verdict.unrepeatable.update(outcome.differing(bare, bare_runs[-1]))
            verdict.differences += [
                f"{label} run, {outcome.describe(*fault, self.most_lines)}" for fault in faults
            ]

    def judge(self, command, index):
        verdict, folder = Verdict(), self.top / str(index)
        root = folder / "tree"
        bare = self.run(command, root, is_bare=True)
        verdict.succeeds = bare["status"].summary == "0"
        runs = {"cold": self.run(command, root)}
        if not verdict.succeeds:
            runs["second cold"] = self.run(command, root)
        runs["warm"], verdict.warm = self.counted_run(command, root)
        self.compare(command, root, bare, runs, verdict)
        if command.also_runs_elsewhere:
            root = folder / "another" / "copy-of-the-tree"
            bare = self.run(command, root, is_bare=True)
            got, verdict.elsewhere = self.counted_run(command, root)
            self.compare(command, root, bare, {"elsewhere": got}, verdict)
        shutil.rmtree(folder)
        return verdict


def show(index, command, verdict, *, in_full):
    variables = (f"{name}={shlex.quote(value)}" for name, value in command.variables.items())
    lines = [f"Command {index}: {' '.join((*variables, shlex.join(command.words)))}"]
    if in_full:
        lines += [f"{name} ({mode:o}): {text!r}" for name, (text, mode) in command.files.items()]
        lines.append(f"links: {command.symbolic_links}, hard links: {command.hard_links}")
        lines.append(f"umask: {command.umask:03o}, standard input: {command.stdin!r}")
        lines.append(f"bare runs differ in: {sorted(verdict.unrepeatable)}")
    print("\n  ".join(lines + verdict.differences[: None if in_full else 3]), flush=True)


def share_of_hits(counts):
    hits = sum(count["hits"] > 0 for count in counts)
    return f"{hits} of {len(counts)} hit ({hits / max(len(counts), 1):.1%})"


def summarise(verdicts):
    different = sum(bool(verdict.differences) for verdict in verdicts)
    unrepeatable = sum(bool(verdict.unrepeatable) for verdict in verdicts)
    print(f"{len(verdicts)} commands, {different} with differences, {unrepeatable} not repeatable")
    print("Warm runs:", share_of_hits([verdict.warm for verdict in verdicts]))
    print("  of commands that succeed:", share_of_hits([v.warm for v in verdicts if v.succeeds]))
    rest = sum((verdict.warm for verdict in verdicts), Counter())
    rest["not counted"] = sum(not verdict.warm for verdict in verdicts)
    for name, count in rest.most_common():
        if count and name not in ("hits", "uncached"):
            print(f"  {count:5} {name}")
    elsewhere = [verdict.elsewhere for verdict in verdicts if verdict.elsewhere is not None]
    print("In another directory:", share_of_hits(elsewhere))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--kiln", type=os.path.abspath, help="the launcher to test")
    mode.add_argument("--bare", action="store_true", help="compare the compilers with themselves")
    parser.add_argument("--commands", type=int, default=150, metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="J")
    parser.add_argument("--only", type=int, metavar="INDEX", help="run one command, and show all")
    options = parser.parse_args()
    if missing := [compiler for compiler in COMPILERS if not shutil.which(compiler)]:
        outcome.skip(f"it needs {' and '.join(missing)}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some options crash a compiler.

    in_full = options.only is not None
    benches, local = [], threading.local()

    def try_one(index):
        if not hasattr(local, "bench"):
            folder = Path(tempfile.mkdtemp(dir=top)).resolve()
            local.bench = Bench(folder, options.kiln, None if in_full else 8)
            benches.append(local.bench)
        command = draw_command(options.seed, index)
        verdict = local.bench.judge(command, index)
        if verdict.differences or in_full:
            show(index, command, verdict, in_full=in_full)
        return verdict

    with tempfile.TemporaryDirectory(prefix="kiln-random-") as top:
        pool = ThreadPoolExecutor(options.jobs)
        try:
            verdicts = list(
                pool.map(try_one, [options.only] if in_full else range(options.commands))
            )
        finally:
            pool.shutdown(cancel_futures=True)
            for bench in benches if options.kiln else ():
                outcome.stop(bench.kiln, bench.environment)

    summarise(verdicts)
    if any(verdict.differences for verdict in verdicts):
        print(f"To see one in full, add: --seed {options.seed} --only INDEX")
        return 1
    # A launcher that cached nothing would never differ.
    if (
        options.kiln
        and len(verdicts) >= 50
        and 2 * sum(v.warm["hits"] for v in verdicts) < len(verdicts)
    ):
        print("Fewer than half of the warm runs hit, so the comparison shows little.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
