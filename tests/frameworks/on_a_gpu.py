"""The adapters and the launcher, with programs that run on a GPU. Name this file to pytest."""

import shutil
from pathlib import Path

import pytest

# For each program and its arguments, the kind of action that it must be served.
KINDS = {
    "triton_autotuned": "triton",
    "inductor_training default": "inductor",
    "inductor_training reduce-overhead": "inductor",
    "inductor_training max-autotune": "inductor",
    "jax_training": "jax",
    "cupy_kernels": "nvrtc",
    "cuda_core_kernel": "nvrtc",
    "numba_cuda_kernel": "numba",
    "torch_extension": "commands",
    "nvcc_native": "commands",
}


def agree(one, other):
    """Tuning may choose kernels that round differently."""
    first, second = ([float(word) for word in run.out.split()] for run in (one, other))
    return first == pytest.approx(second, rel=1e-3)


@pytest.mark.parametrize("command", KINDS)
def test_a_program_compiles_once_and_prints_what_it_does_with_no_cache(lab, command):
    name, *arguments = command.split()
    shutil.copy(Path(__file__).parent / f"gpu_programs/{name}.py", lab.folder / "main.py")
    lab.variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    # An extension's `__FILE__` names this folder, which is the same for a user's every job.
    extensions = lab.root / "extensions"

    def show(run):
        print(run.out, run.err, lab.kiln("why", "-n", 30), flush=True)
        return run

    def run_beside_bare(scale):
        lab.write(settings_py=f"SCALE = {scale}", settings_h=f"#define SCALE {scale}")
        folder = lab.folder
        lab.move()
        bare = lab.start("main.py", *arguments, under_kiln=False)
        lab.folder = folder
        run = show(lab.run("main.py", *arguments, TORCH_EXTENSIONS_DIR=str(extensions)))
        assert agree(lab.finish(bare), run)
        return run

    cold = run_beside_bare(2)
    assert cold.counts(KINDS[command]).compiles > 0
    shutil.rmtree(extensions, ignore_errors=True)
    warm = show(lab.run_afresh("main.py", *arguments, TORCH_EXTENSIONS_DIR=str(extensions)))
    assert warm.counts(KINDS[command]).hits > 0
    assert {warm.counts(kind)[1:] for kind in KINDS.values()} == {(0, 0)}
    assert agree(cold, warm)
    assert not agree(cold, run_beside_bare(3))
