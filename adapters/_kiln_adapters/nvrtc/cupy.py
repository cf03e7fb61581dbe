"""CuPy, all of whose NVRTC compiles go through its class `_NVRTCProgram`."""

import functools
import json
import os
import tempfile
from types import ModuleType
from typing import Any

from _kiln_adapters.lookup import Outputs
from _kiln_adapters.nvrtc.program import Program, options_for_build
from _kiln_adapters.patching import Function, arguments_of, wrap


def adapt_cupy(cupy: ModuleType) -> None:
    compiler = cupy.cuda.compiler
    if compiler.runtime.is_hip:
        return
    wrap(compiler._NVRTCProgram, "__init__", _create)
    wrap(compiler._NVRTCProgram, "compile", functools.partial(_compile, compiler.nvrtc))
    wrap(compiler, "_compile_with_cache_cuda", _compile_without_own_cache)


def _compile_without_own_cache(original: Function, *args: Any, **kwargs: Any) -> Any:
    """CuPy's own key leaves out the headers that a kernel includes."""
    call = arguments_of(original, args, kwargs)
    if call["backend"] == "nvrtc" and not os.environ.get("CUPY_CACHE_SAVE_CUDA_SOURCE"):
        call["cache_in_memory"] = True
    return original(**call)


def _create(original: Function, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    call = arguments_of(original, args, kwargs)
    names, texts = map(os.fsencode, call["include_names"]), map(os.fsencode, call["headers"])
    call["self"]._kiln_headers = list(zip(names, texts, strict=False))


def _outputs_of(products: Outputs | None, own: Any) -> Outputs | None:
    """What CuPy makes of the bytes that NVRTC gives. None if it would raise."""
    product = {"cubin": "CUBIN", "ptx": "PTX", "lto": "LTOIR"}.get(own.method, "")
    if not products or not (code := products.get(product)):
        return None
    names = {
        expression: products[f"name {index}"].decode()
        for index, expression in enumerate(own.name_expressions or ())
    }
    return {
        "code": code if own.method == "lto" else code[:-1],
        "names": json.dumps(names or None).encode(),
        "log": b"",
    }


def _compile(
    nvrtc: Any, original: Function, own: Any, options: Any = (), log_stream: Any = None
) -> Any:
    if not hasattr(own, "_kiln_headers"):
        return original(own, options, log_stream)
    # CuPy names a program as if it were in a new temporary directory.
    directory, file = os.path.split(own.name)
    temporary = [directory] if os.path.dirname(directory) == tempfile.gettempdir() else []
    temporary = [
        each for each in temporary if not os.path.exists(each) or os.listdir(each) == [file]
    ]
    name = os.fsencode(file if temporary else own.name)
    program = Program("CuPy", os.fsencode(own.src), name, own._kiln_headers)
    program.name_expressions = [os.fsencode(each) for each in own.name_expressions or ()]
    words = [os.fsencode(option) for option in options]

    def restore(outputs: Outputs) -> Any:
        if log_stream is not None:
            log_stream.write(outputs["log"].decode())
        return outputs["code"], json.loads(outputs["names"])

    def save(code: bytes, names: object) -> Outputs:
        log = nvrtc.getProgramLog(own.ptr).encode()
        return {"code": code, "names": json.dumps(names).encode(), "log": log}

    with program.look_up(words, f"CuPy's {own.method}", nvrtc.getVersion()) as lookup:
        if stored := lookup.load(restore):
            return stored
        products = None if temporary else program.compile_precompiled(lookup, words)
        if outputs := _outputs_of(products, own):
            lookup.publish(outputs.copy)
            return restore(outputs)
        given = options_for_build(words, nvrtc.getVersion()) if lookup.is_cacheable else words
        try:
            with program.building(lookup, words, temporary):
                result = original(own, tuple(map(os.fsdecode, given)), log_stream)
        except Exception as error:
            if hasattr(error, "options"):
                error.options = options
            raise
        lookup.publish(lambda: save(*result))
        return result
