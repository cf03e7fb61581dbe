"""run_tests.py BUILD [CTEST ARGUMENT...]: runs CTest, and then lists each skip with its reason.

With CI set, a skip fails the run unless it is one of EXPECTED_SKIPS. A test reports a skip, of all
of it or a part, by printing "SKIPPED: REASON", or as `pytest -rs` does.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

# How their reasons begin. CI has all that any test needs, but a GPU, and perhaps its kernel
# or root file system.
EXPECTED_SKIPS = (
    "CUDA needs NVIDIA's driver, which is missing",
    "CUDA needs a GPU",
    "this machine has a driver",  # The test of a machine without one.
    "watching needs Linux 6.8",
)
SKIP = re.compile(r"SKIPPED(?: \[\d+\] .*?)?: (.*)")


def read_skips(report):
    """The names of the tests that did not fail, by their reasons for skipping."""
    skips = defaultdict(list)
    for test in ElementTree.parse(report).iter("testcase"):
        if test.get("status") == "fail":
            continue
        reasons = set(SKIP.findall(test.findtext("system-out", "")))
        if not reasons and test.get("status") != "run":
            reasons = {"no reason was given"}
        for reason in reasons:
            skips[reason].append(test.get("name"))
    return skips


def main(build, *arguments):
    whole = str(2**30)  # CTest would cut an output short, and lose the skips in the rest.
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        status = subprocess.call(
            (
                *("ctest", "--test-dir", build, "--parallel", str(len(os.sched_getaffinity(0)))),
                *("--output-on-failure", "--no-tests=error", "--output-junit", report),
                *("--test-output-size-passed", whole, "--test-output-size-failed", whole),
                *arguments,
            )
        )
        skips = read_skips(report) if report.exists() else {}

    for reason, names in sorted(skips.items()):
        is_allowed = reason.startswith(EXPECTED_SKIPS) or not os.environ.get("CI")
        print("Skipped:" if is_allowed else "FAILED, since CI expects no such skip:", reason)
        print(*(f"\t{name}" for name in names), sep="\n")
        if not is_allowed:
            status = status or 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
