"""Caches what frameworks compile inside Python. docs/researchers.md describes it for users.

Every Python under `kiln run` imports this file, so it imports next to nothing. A framework's
adapter is imported only once the program has imported that framework.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

# For each module that is changed once it has run: its framework, and the function that changes it.
HOOKS = {
    "triton": ("Triton", "triton.adapt"),
    "torch._inductor.codecache": ("PyTorch", "inductor.adapt_code_cache"),
    "torch._inductor.compile_fx": ("PyTorch", "inductor.adapt_compile_fx"),
    "torch._inductor.cpu_vec_isa": ("PyTorch", "inductor.adapt_vector_probes"),
    "torch._functorch._aot_autograd.autograd_cache": ("PyTorch", "inductor.adapt_autograd_cache"),
    "jax": ("JAX", "jax.adapt"),
    "jax._src.xla_transform": ("JAX", "jax.note_own_passes"),
    "numba": ("Numba", "numba.adapt"),
    "cupy": ("CuPy", "nvrtc.adapt_cupy"),
    "cuda.bindings.cynvrtc": ("cuda-python", "nvrtc.adapt_bindings"),
    "warp": ("Warp", "warp.adapt"),
}


def install() -> None:
    """Adapts the frameworks that are imported already, and any that is imported later."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in HOOKS:
        if name in sys.modules:
            _adapt(name)


def _adapt(name: str) -> None:
    from _kiln_adapters import frameworks

    frameworks.adapt(*HOOKS[name], sys.modules[name])


class _Finder:
    """Finds a hooked module as the other finders would, and has it adapted once it has run."""

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name not in HOOKS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if hasattr(spec.loader, "exec_module") and target is None:  # A reload has a target.
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if sys.modules.get(module.__spec__.name) is module:
            _adapt(module.__spec__.name)
