"""PyTensor on Kiln."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

import kiln

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("pytensor"), reason="PyTensor is not installed"
)

MODEL = """
import kiln
kiln.enable_pytensor()
import pytensor, pytensor.tensor as pt
x = pt.dvector("x")
print(pytensor.function([x], 2 * x + 1)([1, 2]))
"""

SETTINGS = """
import json, subprocess, sys
import pytensor, kiln
kiln.enable_pytensor()
kiln.enable_pytensor()
print(json.dumps([pytensor.config.cxx, pytensor.config.linker]), flush=True)
child = "import json; from pytensor import config; print(json.dumps([config.cxx, config.linker]))"
subprocess.run([sys.executable, "-c", child], check=True)
"""


@pytest.fixture(autouse=True)
def no_settings_file(lab, monkeypatch):
    monkeypatch.setenv("PYTENSORRC", "absent")


def test_an_empty_compiledir_is_filled_from_the_cache(tally, python, monkeypatch):
    def run(compiledir):
        monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={Path.cwd() / compiledir}")
        assert python(MODEL) == "[3. 5.]\n"
        return len(list(Path(compiledir).rglob("*.so")))

    modules = run("first")
    cold = kiln.stats()
    assert run("second") == modules > 0
    warm = kiln.stats()
    succeeded = cold["compiles"] - cold["failures"]
    assert succeeded >= modules
    assert warm["compiles"] - warm["failures"] == succeeded
    assert warm["hits"] - cold["hits"] == succeeded + cold["hits"]


def test_the_user_s_choices_are_kept_and_children_inherit_kiln(python, monkeypatch):
    compiler = Path("my tools, new/my-g++").absolute()
    compiler.parent.mkdir()
    compiler.symlink_to(shutil.which("g++"))
    flags = f"base_compiledir='{compiler.parent}',cxx='{compiler}',linker=c|py"
    monkeypatch.setenv("PYTENSOR_FLAGS", flags)
    here, child = map(json.loads, python(SETTINGS).splitlines())
    assert here == child
    shim = Path(here[0])
    assert (shim.name, shim.resolve().name, here[1]) == ("my-g++", "kiln", "c|py")
    assert (shim.parent / ".kiln-shims/my-g++").readlink() == compiler


def test_it_says_when_it_can_do_nothing(python, monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={Path.cwd()},linker=numba")
    script = """
import warnings, pytensor, kiln
warnings.simplefilter("error")
for pytensor.config.cxx in (pytensor.config.cxx, "", "absent++"):
    try:
        kiln.enable_pytensor()
    except (kiln.Error, UserWarning) as error:
        print(error)
"""
    assert python(script).splitlines() == [
        "PyTensor's linker is 'numba', which compiles nothing through Kiln",
        "PyTensor has no C++ compiler. Install g++, or set cxx in PYTENSOR_FLAGS",
        "PyTensor's compiler, absent++, cannot be found",
    ]
