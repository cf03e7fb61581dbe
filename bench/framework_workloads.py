"""The workloads that compile inside Python, for the benchmark and for tests/frameworks."""

from pathlib import Path

_FOLDER = Path(__file__).resolve().parent / "workloads"
WORKLOADS = {
    "Triton": _FOLDER / "triton_kernels.py",
    "Inductor": _FOLDER / "inductor_mlp.py",
    "JAX": _FOLDER / "jax_transformer.py",
    "Numba": _FOLDER / "numba_solvers.py",
    "NVRTC": _FOLDER / "nvrtc_kernels.py",
    "Warp": _FOLDER / "warp_springs.py",
    "PyMC": _FOLDER / "pymc_regression.py",
}


def own_caches(folder: Path) -> dict[str, str]:
    """Variables that turn each framework's own cache on, and keep all of it in this folder."""
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    return {
        "PYTHONDONTWRITEBYTECODE": "",  # Or each run would compile the frameworks' Python too.
        "TMPDIR": str(folder / "tmp"),  # Inductor's precompiled header is there.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "NUMBA_CACHE_DIR": str(folder / "numba"),
        "CUPY_CACHE_DIR": str(folder / "cupy"),
        "CUDA_CACHE_PATH": str(folder / "cuda"),
        "WARP_CACHE_PATH": str(folder / "warp"),
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
    }
