import re
import time

import pytest

PRELUDE = """
import hashlib, os
SOURCE = '''#include "scale.h"
template <class T> __global__ void scale(T* x) { int unused; *x *= SCALE; }'''
OPTIONS = ["-Inear", "-Ifar", "-arch=sm_90"]
def show(code, *rest): print(hashlib.sha256(code).hexdigest(), *rest)
"""
PROGRAMS = {
    "CuPy": """
import io
from cupy.cuda import compiler
log = io.StringIO()
program = compiler._NVRTCProgram(SOURCE, "k.cu", name_expressions=["scale<float>"], method="cubin")
show(*program.compile(tuple(OPTIONS), log), log.getvalue())
""",
    "cuda.bindings": """
from cuda.bindings import nvrtc
_, program = nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"k.cu", 0, [], [])
nvrtc.nvrtcAddNameExpression(program, b"scale<float>")
status = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), [each.encode() for each in OPTIONS])
def read(name):
    buffer = b" " * getattr(nvrtc, f"nvrtcGet{name}Size")(program)[1]
    getattr(nvrtc, f"nvrtcGet{name}")(program, buffer)
    return buffer
names = [nvrtc.nvrtcGetLoweredName(program, name) for name in (b"scale<float>", b"other")]
show(read("CUBIN") + read("PTX"), status, names, read("ProgramLog"))
nvrtc.nvrtcDestroyProgram(program)
""",
    "cuda.core": """
from cuda.core import Program, ProgramOptions
options = ProgramOptions(arch="sm_90", include_path=["near", "far"])
code = Program(SOURCE, "c++", options).compile("cubin", name_expressions=["scale<float>"])
show(bytes(code.code), code.symbol_mapping)
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_header_that_changes_or_appears_gives_the_fresh_result(lab, name):
    lab.write(main_py=PRELUDE + PROGRAMS[name])
    outputs = set()
    for folder, value in ("far", 2), ("far", 3), ("near", 5):
        (lab.folder / folder).mkdir(exist_ok=True)
        (lab.folder / folder / "scale.h").write_text(f"#define SCALE {value}\n")
        cold, warm = lab.run(), lab.run()
        assert cold.out == warm.out == lab.uncached()
        assert (cold.counts("nvrtc"), warm.counts("nvrtc")) == ((0, 1, 0), (1, 0, 0))
        outputs.add(warm.out)
    assert len(outputs) == 3
    assert "scale.h" in lab.kiln("why")


def test_a_relative_header_is_the_callers_own(lab):
    lab.write(main_py=PRELUDE.replace("-Ifar", "-I../far") + PROGRAMS["CuPy"])
    for value, counts in (2, (0, 1, 0)), (2, (1, 0, 0)), (3, (0, 1, 0)):
        lab.move()
        (lab.folder.parent / "far").mkdir()
        (lab.folder.parent / "far/scale.h").write_text(f"#define SCALE {value}\n")
        run = lab.run()
        assert run.out == lab.uncached() and run.counts("nvrtc") == counts


def test_a_failure_and_the_time_are_not_cached(lab):
    lab.write(main_py=PRELUDE + PROGRAMS["cuda.bindings"])
    failed = lab.run()
    assert "ERROR_COMPILATION" in failed.out and failed.out == lab.uncached()
    (lab.folder / "far").mkdir()
    (lab.folder / "far/scale.h").write_text("#define SCALE __TIME__[7]\n")
    assert lab.run().counts("nvrtc") == lab.run().counts("nvrtc") == (0, 0, 1)


def test_cupys_temporary_directory_costs_no_hit(lab):
    lab.write(
        main_py="""
from cupy.cuda import compiler
compiler._get_arch_for_options_for_nvrtc = lambda arch: ("-arch=sm_90", "cubin")  # It asks a GPU.
print(compiler.compile_using_nvrtc("__global__ void f() {}")[0][:4])
"""
    )
    assert [lab.run().counts("nvrtc") for _ in range(2)] == [(0, 1, 0), (1, 0, 0)]


def test_cupys_own_cache_does_not_hide_an_edited_header(lab):
    lab.write(
        main_py=f"""{PRELUDE}
from cupy.cuda import compiler
compiler._get_arch_for_options_for_nvrtc = lambda arch: ("-arch=sm_90", "cubin")  # It asks a GPU.
source = '#include "scale.h"\\nextern "C" __global__ void f(int* x) {{ *x = SCALE; }}'
options = ("-I" + os.getcwd(),)
show(compiler._compile_module_with_cache(source, options, arch="90", to_ltoir=True))
"""
    )
    outputs = []
    for value in 2, 3, 2:
        lab.write(scale_h=f"#define SCALE {value}\n")
        run = lab.run()
        outputs.append(run.out)
    assert outputs[0] == outputs[2] != outputs[1]
    assert run.counts("nvrtc")[1:] == (0, 0)


RESIDENT = """
import fcntl, hashlib, os, struct, sys, termios, time
OPTIONS = ["-Inear", "-Ifar", *sys.argv[2:]]

def wait_until_idle():
    "An idle resident has sent a frame with a digest, which is still in this process's socket."
    def pending(name):
        try: return struct.unpack("i", fcntl.ioctl(int(name), termios.FIONREAD, b"1234"))[0]
        except OSError: return 0
    while 8 + 64 not in map(pending, os.listdir("/proc/self/fd")): time.sleep(0.01)

def bytes_read(): return int(open("/proc/thread-self/io").read().split()[1])

for index, value in enumerate(sys.argv[1]):
    before = bytes_read()
    source = '#include "scale.h"\\n'
    source += f"template <class T> __global__ void k(T* x) {{ *x = SCALE + {value}; }}"
    try: print(hashlib.sha256(repr(compile(source)).encode()).hexdigest())
    except Exception as error: print(type(error).__name__)
    if "WAIT" in os.environ:
        print("read here:", bytes_read() - before > os.stat("far/scale.h").st_size, file=sys.stderr)
        if index: wait_until_idle()
"""
COMPILES = {
    "CuPy": """
import io, os
from cupy.cuda import compiler
def compile(source):
    log = io.StringIO()
    program = compiler._NVRTCProgram(source, "", (), (), ["k<float>"], os.environ["METHOD"])
    return program.compile(tuple(OPTIONS), log), log.getvalue()
""",
    "cuda.core": """
from cuda.core import Program, ProgramOptions
def compile(source):
    options = ProgramOptions(arch="sm_90", include_path=["near", "far"])
    code = Program(source, "c++", options).compile("cubin", name_expressions=["k<float>"])
    return bytes(code.code), code.symbol_mapping
""",
}


def write_slow_header(lab, ending):
    padding = "".join(f"struct Padding{index} {{ int a, b; }};\n" for index in range(15_000))
    (lab.folder / "far").mkdir()
    (lab.folder / "far/scale.h").write_text(padding + ending)
    time.sleep(2.1)  # Until then Kiln itself reads a new file at each look.


@pytest.mark.parametrize(
    "name, method, options",
    [
        ("CuPy", "cubin", ["-arch=sm_90"]),
        ("CuPy", "ptx", ["-arch=compute_90"]),
        ("CuPy", "lto", ["-arch=sm_90", "-dlto"]),
        ("cuda.core", "", []),
    ],
)
def test_a_resident_builds_the_kernels_that_share_slow_headers(lab, name, method, options):
    lab.variables["METHOD"] = method
    lab.write(main_py=COMPILES[name] + RESIDENT)
    write_slow_header(lab, "#define SCALE 2\n")

    # The fourth source has an error, which the program's own NVRTC reports.
    cold = lab.run("main.py", "123x4", *options, WAIT="1")
    assert cold.out == lab.uncached("main.py", "123x4", *options)
    assert re.findall(r"read here: (\w+)", cold.err) == ["True", "True", "False", "True", "False"]
    assert cold.counts("nvrtc") == (0, 4, 0)

    # The resident's results have the same trace as the program's own.
    lab.move()
    warm = lab.run("main.py", "123x4", *options)
    assert (warm.out, warm.counts("nvrtc")) == (cold.out, (4, 0, 0))
    for folder in "far", "near":
        (lab.folder / folder).mkdir(exist_ok=True)
        (lab.folder / folder / "scale.h").write_text(f"#define SCALE {len(folder)}\n")
        edited = lab.run("main.py", "4", *options)
        assert edited.out == lab.uncached("main.py", "4", *options)
        assert edited.counts("nvrtc") == (0, 1, 0)


WITH_A_DIFFERENCE = """
from cuda.bindings import nvrtc
def compile(source):
    differs = value == "4"
    name = b"other.cu" if differs and os.environ["WHAT"] == "name" else b"k.cu"
    headers = [b"#define SCALE 9\\n"] if differs and os.environ["WHAT"] == "header" else []
    names = [b"scale.h"] * len(headers)
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name, len(headers), headers, names)
    nvrtc.nvrtcAddNameExpression(program, b"k<float>")
    nvrtc.nvrtcCompileProgram(program, len(OPTIONS), [each.encode() for each in OPTIONS])
    code = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, code)
    assert code
    return code
"""


@pytest.mark.parametrize("what", ["name", "header"])
def test_a_program_with_another_name_or_a_header_in_memory_gets_no_precompiled_header(lab, what):
    lab.variables["WHAT"] = what
    lab.write(main_py=WITH_A_DIFFERENCE + RESIDENT)
    write_slow_header(lab, "const char base[] = __BASE_FILE__;\n#define SCALE sizeof base\n")
    cold = lab.run("main.py", "12345", "-arch=sm_90", WAIT="1")
    assert cold.out == lab.uncached("main.py", "12345", "-arch=sm_90")
    assert "Error" not in cold.out
    was_read_here = re.findall(r"read here: (\w+)", cold.err)
    assert was_read_here == ["True", "True", "False", str(what == "name"), "False"]
