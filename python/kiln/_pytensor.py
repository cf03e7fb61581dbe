"""PyTensor on Kiln."""

import hashlib
import importlib
import os
import shlex
import shutil
import warnings
from pathlib import Path

from kiln._command import KILN, run_kiln
from kiln._errors import Error


def enable_pytensor() -> None:
    """Has PyTensor, and so PyMC, compile through Kiln, here and in processes started from here.

    Call it before the first `pytensor.function`. It keeps the compiler that PyTensor is set to use.
    If PyTensor's `linker` is "auto", it chooses the C back end. `kiln.enable` caches the Numba one.
    """
    config = importlib.import_module("pytensor").config
    if not config.cxx:
        raise Error("PyTensor has no C++ compiler. Install g++, or set cxx in PYTENSOR_FLAGS")
    config.cxx = str(_shim(config.cxx, Path(config.compiledir)))
    if config.linker == "auto":
        config.linker = "cvm"
    elif not config.linker.startswith(("c", "vm")):
        message = f"PyTensor's linker is {config.linker!r}, which compiles nothing through Kiln"
        warnings.warn(message, stacklevel=2)

    ours = f"cxx={shlex.quote(config.cxx)},linker={shlex.quote(config.linker)}"
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if not flags.endswith(ours):
        os.environ["PYTENSOR_FLAGS"] = f"{flags},{ours}".lstrip(",")


def _shim(compiler: str, compiledir: Path) -> Path:
    """PyTensor keys its modules by their compiler's path, so the shim stays in one place."""
    found = shutil.which(compiler)
    if found is None:
        raise Error(f"PyTensor's compiler, {compiler}, cannot be found")
    path = Path(found).absolute()
    if path.resolve().name == KILN.name:
        return path
    # Environments may share a compiledir.
    pairing = hashlib.sha256(bytes(KILN) + b"\0" + bytes(path)).hexdigest()[:8]
    directory = compiledir / "kiln-shims" / pairing
    run_kiln("shims", directory, path)
    return directory / path.name
