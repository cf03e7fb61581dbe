"""Runs the cases in cases/, or those whose names contain one of the given words.

A case is a bash script, which runs three times in one directory that is emptied in between: bare,
through a cold cache, and through the warm one. The bare run must succeed. The other two must equal
it in status, streams and files, and the warm one must move the counters as the case declares.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import outcome
from cases import load_cases

HERE = Path(__file__).resolve().parent
OPTIONAL_TOOLS = re.compile(r"\b(clang|gdb|gfortran|lld|make|nvcc|ptxas|tcc)\b")
NEEDS_ROOT = re.compile(r"\b(chgrp|unshare)\b")


def run_case(case, top, environment, kiln, run):
    work = top / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    script = f'source "$1/helpers.bash" "$@"\n{case.script}'
    parts = outcome.run(("bash", "-c", script, "case", HERE, kiln, run), work, environment)
    for name, part in outcome.files_under(work).items():
        varies = any(fnmatch(name, f"file {pattern}") for pattern in case.varies)
        parts[name] = (
            outcome.Part(part.summary, b"not empty" if part.data else b"") if varies else part
        )
    return parts


def faults_of(case, kiln):
    """What is wrong, as a list of texts. With no `kiln`, all three runs are bare."""
    with tempfile.TemporaryDirectory(prefix="kiln-case-") as folder:
        top = Path(folder).resolve()
        environment = outcome.plain_environment(top) | {"LC_ALL": "C"}
        bare = run_case(case, top, environment, "", "bare")
        if bare["status"].summary != "0":
            streams = (bare["stdout"].data + bare["stderr"].data).decode(errors="replace")
            return [f"the case fails with no launcher ({bare['status'].summary}):\n{streams}"]
        try:
            for run in ("cold", "warm"):
                before = outcome.counters(kiln, environment) if kiln and run == "warm" else None
                got = run_case(case, top, environment, kiln, run)
                if names := outcome.differing(bare, got):
                    return [
                        f"{run} run, {outcome.describe(name, bare.get(name), got.get(name), 40)}"
                        for name in names
                    ]
            if kiln and (counted := outcome.counters(kiln, environment) - before) != case.counters:
                return [f"the warm run counted {dict(counted)}, and not {dict(case.counters)}"]
            return []
        finally:
            if kiln:
                outcome.stop(kiln, environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--kiln", type=os.path.abspath, help="the launcher to test")
    mode.add_argument(
        "--bare", action="store_true", help="check that the cases repeat by themselves"
    )
    mode.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("words", nargs="*", help="a case's name, or a part of some")
    options = parser.parse_args()

    cases = load_cases()
    if options.words:
        named = [case for case in cases if case.name in options.words]
        cases = named or [case for case in cases if any(w in case.name for w in options.words)]
    if not cases:
        sys.exit("No case has such a name.")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    passed = failed = 0
    for case in cases:
        if missing := {t for t in OPTIONAL_TOOLS.findall(case.script) if not shutil.which(t)}:
            print("SKIPPED: it needs", " and ".join(sorted(missing)))
            continue
        if os.geteuid() != 0 and NEEDS_ROOT.search(case.script):
            print("SKIPPED: it needs root")
            continue
        faults = faults_of(case, options.kiln or "")
        print(f"{'FAILED' if faults else 'ok'}: {case.name}", *faults, sep="\n  ", flush=True)
        failed += bool(faults)
        passed += not faults
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0 if passed else outcome.SKIPPED


if __name__ == "__main__":
    sys.exit(main())
