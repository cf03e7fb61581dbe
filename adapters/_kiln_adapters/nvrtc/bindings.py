"""cuda-python, whose modules all call NVRTC through the C functions that `cynvrtc` exports.

Cython reads those from a table of capsules as it imports a module. So the table is changed, and the
replacements answer for a program whose outputs came from the cache.
"""

import _thread
import ctypes
import functools
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from types import ModuleType
from typing import Any

from _kiln_adapters import native
from _kiln_adapters.lookup import Declined, Outputs
from _kiln_adapters.nvrtc.program import Program, is_building, options_for_build
from _kiln_adapters.patching import Function

_SUCCESS, _NAME_EXPRESSION_NOT_VALID, _INTERNAL_ERROR = 0, 10, 11  # Of nvrtcResult.
_OUTPUTS = ("PTX", "CUBIN", "LTOIR", "OptiXIR", "TileIR", "ProgramLog")
_Strings = POINTER(c_char_p)

_capsule_name = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_void_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def adapt_bindings(cynvrtc: ModuleType) -> None:
    bindings = _Bindings(cynvrtc.__pyx_capi__)
    # C code holds its functions' addresses until the process ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bindings))
    bindings.install()


class _Bindings:
    def __init__(self, table: dict[str, object]) -> None:
        self._table = table
        self._originals: dict[str, Function] = {}
        self._replacements: list[object] = []
        self._programs: dict[int, Program] = {}  # These two are by nvrtcProgram.
        self._hits: dict[int, Outputs] = {}
        self._outputs = [name for name in _OUTPUTS if f"nvrtcGet{name}" in table]

    def install(self) -> None:
        self._bind("Version", POINTER(c_int), POINTER(c_int))
        create = POINTER(c_void_p), c_char_p, c_char_p, c_int, _Strings, _Strings
        self._replace("CreateProgram", self._create, *create)
        self._replace("DestroyProgram", self._destroy, POINTER(c_void_p))
        self._replace("AddNameExpression", self._add_name, c_void_p, c_char_p)
        self._replace("SetFlowCallback", self._set_callback, c_void_p, c_void_p, c_void_p)
        self._replace("GetLoweredName", self._get_name, c_void_p, c_char_p, _Strings)
        for name in self._outputs:
            get_size = functools.partial(self._get_size, name)
            self._replace(f"Get{name}Size", get_size, c_void_p, POINTER(c_size_t))
            self._replace(f"Get{name}", functools.partial(self._get, name), c_void_p, c_void_p)
        self._replace("CompileProgram", self._compile, c_void_p, c_int, _Strings)

    def _bind(self, name: str, *parameters: Any) -> None:
        capsule = self._table[f"nvrtc{name}"]
        address = _capsule_pointer(capsule, _capsule_name(capsule))
        # A compile lets other threads run. The rest hold the GIL, and so can raise in Python.
        prototype = ctypes.CFUNCTYPE if name == "CompileProgram" else ctypes.PYFUNCTYPE
        self._originals[name] = prototype(c_int, *parameters)(address)

    def _replace(self, name: str, function: Callable[..., int], *parameters: Any) -> None:
        self._bind(name, *parameters)

        def call(*arguments: Any) -> int:
            try:
                return function(*arguments)
            except KeyboardInterrupt:  # No exception passes through C, so it is raised again.
                threading.Timer(0.01, _thread.interrupt_main).start()
            except Exception:  # This NVRTC lacks the function, or there is no NVRTC.
                pass
            return _INTERNAL_ERROR

        replacement = ctypes.CFUNCTYPE(c_int, *parameters)(call)
        capsule = self._table[f"nvrtc{name}"]
        self._replacements += [replacement, capsule]
        address = ctypes.cast(replacement, c_void_p)
        self._table[f"nvrtc{name}"] = _new_capsule(address, _capsule_name(capsule), None)

    def _call(self, name: str, *arguments: Any) -> int:
        return int(self._originals[name](*arguments))

    def _create(
        self, handle: Any, source: Any, name: Any, count: int, texts: Any, names: Any
    ) -> int:
        status = self._call("CreateProgram", handle, source, name, count, texts, names)
        if status == _SUCCESS and native.is_connected():
            headers = [(names[index], texts[index]) for index in range(count)]
            self._programs[handle[0]] = Program("cuda-python", source, name or b"", headers)
        return status

    def _destroy(self, handle: Any) -> int:
        if handle:
            self._programs.pop(handle[0], None)
            self._hits.pop(handle[0], None)
        return self._call("DestroyProgram", handle)

    def _add_name(self, handle: int, expression: bytes) -> int:
        status = self._call("AddNameExpression", handle, expression)
        if status == _SUCCESS and handle in self._programs:
            self._programs[handle].name_expressions.append(expression)
        return status

    def _set_callback(self, handle: int, callback: int, payload: int) -> int:
        if handle in self._programs:
            self._programs[handle].refusal = Declined("it has a flow callback")
        return self._call("SetFlowCallback", handle, callback, payload)

    def _compile(self, handle: int, count: int, options: Any) -> int:
        self._hits.pop(handle, None)
        words = options[:count] if options else []
        program = self._programs.get(handle)
        if program is None or is_building.get() or len(words) != count or None in words:
            return self._call("CompileProgram", handle, count, options)
        major, minor = c_int(), c_int()
        self._call("Version", major, minor)
        version = major.value, minor.value
        with program.look_up(words, " ".join(self._outputs), version) as lookup:
            if outputs := lookup.load(dict) or program.compile_precompiled(lookup, words):
                self._hits[handle] = outputs
                lookup.publish(outputs.copy)
                return _SUCCESS
            given = options_for_build(words, version) if lookup.is_cacheable else words
            array = (c_char_p * len(given))(*given)
            with program.building(lookup, words):
                status = self._call("CompileProgram", handle, len(given), array)
            if status == _SUCCESS:
                lookup.publish(lambda: self._read_outputs(handle, program))
            return status

    def _read_outputs(self, handle: int, program: Program) -> Outputs:
        outputs = {}
        for name in self._outputs:
            size = c_size_t()
            try:
                if self._call(f"Get{name}Size", handle, size) != _SUCCESS:
                    continue
            except Exception:  # This NVRTC is older than that output.
                continue
            buffer = ctypes.create_string_buffer(size.value)
            if size.value == 0 or self._call(f"Get{name}", handle, buffer) == _SUCCESS:
                outputs[name] = buffer.raw
        for index, expression in enumerate(program.name_expressions):
            lowered = c_char_p()
            if self._call("GetLoweredName", handle, expression, lowered) == _SUCCESS:
                outputs[f"name {index}"] = lowered.value or b""
        return outputs

    def _get_size(self, name: str, handle: int, size: Any) -> int:
        output = self._hits.get(handle, {}).get(name)
        if output is None or not size:
            return self._call(f"Get{name}Size", handle, size)
        size[0] = len(output)
        return _SUCCESS

    def _get(self, name: str, handle: int, buffer: int) -> int:
        output = self._hits.get(handle, {}).get(name)
        if output is None or not buffer:
            return self._call(f"Get{name}", handle, buffer)
        ctypes.memmove(buffer, output, len(output))
        return _SUCCESS

    def _get_name(self, handle: int, expression: bytes, lowered: Any) -> int:
        if handle not in self._hits or not lowered:
            return self._call("GetLoweredName", handle, expression, lowered)
        for index, known in enumerate(self._programs[handle].name_expressions):
            if known == expression and f"name {index}" in self._hits[handle]:
                lowered[0] = self._hits[handle][f"name {index}"]
                return _SUCCESS
        return _NAME_EXPRESSION_NOT_VALID
