import random
import re

PRELUDE = """
import hashlib, re, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
import config

def build(kernel, arch=90, **options):
    source = ASTSource(kernel, {"out": "*fp32"})
    return triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)

def instructions(kernel):
    code = kernel.asm["ptx"].split(".file")[0]
    return hashlib.sha256(re.sub(r"\\s*\\.loc.*", "", code).encode()).hexdigest()
"""
READS_A_MODULE = f"""{PRELUDE}
@triton.jit
def fill(out):
    tl.static_print("front end")
    tl.store(out + tl.arange(0, config.N), 1.0)

print(instructions(build(fill)))
"""


def test_a_constant_in_another_module_is_in_the_key(lab):
    lab.write(main_py=READS_A_MODULE, config_py="N = 128")
    before = lab.run()
    lab.write(config_py="N = 256")
    after = lab.run()
    assert before.out != after.out == lab.uncached()
    assert "N in config.py changed from 128 to 256" in lab.kiln("why")
    assert lab.run_afresh().counts("triton") == (1, 0, 0)


def test_switches_change_the_key_or_have_the_kernel_compiled(lab):
    lab.write(main_py=READS_A_MODULE, config_py="N = 128")
    lab.run()
    assert lab.run(DISABLE_PTXAS_OPT="1").counts("triton") == (0, 1, 0)
    assert lab.run(TRITON_ALWAYS_COMPILE="1").counts("triton") == (0, 0, 1)
    dumps = lab.new_folder()
    assert lab.run_afresh(TRITON_KERNEL_DUMP="1", TRITON_DUMP_DIR=dumps).counts("triton").uncached
    assert list(dumps.glob("*/fill.ptx"))
    lab.move()
    assert lab.run_afresh(KILN_PATHS="exact").counts("triton") == (0, 1, 0)


def test_a_hit_is_in_tritons_directory_and_an_error_is_tritons_own(lab):
    lab.write(
        config_py="",
        main_py=f"""{PRELUDE}
import os
@triton.jit
def good(out): tl.store(out, 1.0)
@triton.jit
def bad(out): tl.store(out, missing)

paths = build(good).metadata_group.values()
print(all(p.startswith(os.environ["TRITON_CACHE_DIR"]) and os.path.exists(p) for p in paths))
try: build(bad)
except triton.CompilationError as error: print(error)
""",
    )
    lab.run_afresh()
    warm = lab.run_afresh()
    assert warm.out == lab.uncached() and warm.out.startswith("True")
    assert warm.counts("triton") == (1, 0, 0)


def test_threads_compile_one_source_for_several_targets(lab):
    lab.write(
        config_py="",
        main_py=f"""{PRELUDE}
from concurrent.futures import ThreadPoolExecutor
@triton.jit
def fill(out): tl.store(out, 1.0)

source = ASTSource(fill, {{"out": "*fp32"}})
targets = [GPUTarget("cuda", arch, 32) for arch in (80, 86, 89, 90)]
for kernel in ThreadPoolExecutor().map(lambda each: triton.compile(source, target=each), targets):
    print(instructions(kernel), kernel.src is source)
""",
    )
    run = lab.run()
    assert run.out == lab.uncached() and run.counts("triton") == (0, 4, 0)


def test_a_launcher_stub_is_built_once(lab):
    lab.write(
        main_py="""
        from triton.runtime.build import compile_module_from_src
        source = '''#include <Python.h>
        static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "stub", "built", -1};
        PyMODINIT_FUNC PyInit___triton_launcher(void) {
          assert(Py_IsInitialized());  /* It names the file, as Python's macros do in Triton's. */
          return PyModule_Create(&module);
        }'''
        print(compile_module_from_src(source, "__triton_launcher").__doc__)
        """
    )
    assert re.search("kiln: 0 hits, 1 compile,", lab.run_afresh().err)
    warm = lab.run_afresh()
    assert warm.out == "built\n" and re.search("kiln: 1 hit, 0 compiles,", warm.err)


def test_autotuning_is_kept_for_each_model_of_gpu(lab):
    """With no GPU, the driver and the timings are stand-ins. The autotuner is Triton's."""
    lab.write(
        config_py="",
        main_py=f"""{PRELUDE}
import sys, types
model, size = sys.argv[1], int(sys.argv[2])
triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: 0,
    get_device_interface=lambda: types.SimpleNamespace(get_device_name=lambda device: model),
))
timed = []

@triton.autotune([triton.Config({{"BLOCK": b}}) for b in (32, 64)], key=["size"])
@triton.jit
def fill(size, BLOCK: tl.constexpr): pass

def time(*args, config, **kwargs):
    timed.append(config)
    return [1.0 if (config.kwargs["BLOCK"] == 64) == (model == "H100") else 2.0] * 3

fill._bench, fill.fn.run = time, lambda *args, **kwargs: None
fill[(1,)](size)
print(fill.best_config.kwargs["BLOCK"], len(timed))
""",
    )
    runs = ("H100", 1), ("H100", 1), ("H200", 1), ("H200", 1), ("H100", 2)
    outputs = [lab.run_afresh("main.py", *each).out for each in runs]
    assert outputs == ["64 2\n", "64 0\n", "32 2\n", "32 0\n", "64 2\n"]


def test_random_edits_give_the_results_of_uncached_runs(lab, edits):
    rng = random.Random(edits.seed)
    slots = [0] * 6
    outputs = set()
    for _ in range(edits.count):
        slots[rng.randrange(len(slots))] = rng.randrange(1, 3)
        size, scale, operator, warps, arch, unused = slots
        config = f"""
import triton, triton.language as tl
class Sizes: BLOCK = tl.constexpr({64 << size})
SCALE, UNUSED = {scale + 1.5}, {unused}
OPTIONS = dict(num_warps={1 << warps}, arch={(80, 86, 90)[arch]})
@triton.jit
def combine(x, y): return x {"+-*"[operator]} y
"""
        main = f"""{PRELUDE}
@triton.jit
def apply(out):
    at = out + tl.arange(0, config.Sizes.BLOCK)
    tl.store(at, config.combine(tl.load(at), config.SCALE))

print(instructions(build(apply, **config.OPTIONS)))
"""
        lab.write(config_py=config, main_py=main)
        run = lab.run()
        assert run.out == lab.uncached(), slots
        assert run.counts("triton").uncached == 0
        outputs.add(run.out)
    assert len(outputs) > 1
