"""Running the `kiln` command that the package carries."""

import subprocess
from pathlib import Path

from kiln._errors import Error

KILN = Path(__file__).resolve().parent / "bin" / "kiln"


def run_kiln(*words: str | Path) -> str:
    """What the `kiln` command prints."""
    ran = subprocess.run([KILN, *words], capture_output=True, errors="backslashreplace")
    if ran.returncode != 0:
        raise Error(ran.stderr.strip().removeprefix("kiln: "))
    return ran.stdout
