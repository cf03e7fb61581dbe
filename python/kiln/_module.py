"""Loaded code, and calls into it."""

import ctypes
from typing import Any

from kiln import _client
from kiln._process import ProcessBound
from kiln._prototype import Prototype
from kiln._request import c_text

_HOST_MEMORY = {1, 3, 13}  # In DLPack: ordinary memory, and CUDA's pinned and managed.


class Module(ProcessBound):
    """A loaded shared object. Nothing that happens to the daemon or its store affects it."""

    def __init__(self, native: _client.Module) -> None:
        self._native = native

    def function(self, prototype: str) -> "CFunction":
        """The function with this C prototype, such as "void scale(long n, float* x)".

        The prototype must be the source's, since a module does not record it. C++ must export the
        function with `extern "C"`.
        """
        return CFunction(self, Prototype.parse(prototype))

    def address(self, name: str) -> int:
        """The address of any exported symbol, for ctypes or cffi. Keep the module meanwhile."""
        return self._native.symbol(c_text("a symbol", name))

    def __repr__(self) -> str:
        return f"<kiln.Module at {id(self):#x}>"


class CFunction(ProcessBound):
    """A function of a module, which it keeps loaded. Other threads run while it does.

    A pointer takes an array of its own type from any library that has DLPack or the buffer
    protocol, with no copy. The array must be contiguous, and writable unless the pointer is const.
    It also takes None, a ctypes pointer of that type or to void, and for `const char*` a str.

    A `char*` is returned as bytes, another pointer as a `ctypes.c_void_p`, and a null one as None.
    The `c_void_p` keeps the module loaded too.
    """

    def __init__(self, module: Module, prototype: Prototype) -> None:
        self._module = module
        self._prototype = prototype
        function = prototype.function
        is_text = function.is_pointer and function.type_name == "char"
        types: list[Any] = [parameter.ctype for parameter in prototype.parameters]
        signature = ctypes.CFUNCTYPE(ctypes.c_char_p if is_text else function.ctype, *types)
        self._call = signature(module.address(function.name))
        self._returns_address = function.is_pointer and not is_text

    def __call__(self, *arguments: object) -> Any:
        loans: list[_client.Loan] = []

        def borrow(array: object, writes: bool) -> _client.Loan:
            loans.append(loan := _client.Loan(array, writes))
            if loan.device()[0] not in _HOST_MEMORY:
                raise ValueError("is not in the host's memory")
            return loan

        result = self._call(*self._prototype.convert(arguments, borrow))
        if not (self._returns_address and result):
            return result
        pointer: Any = ctypes.c_void_p(result)
        pointer._module = self._module  # It may point to the module's own data or code.
        return pointer

    def __repr__(self) -> str:
        return f"<kiln.CFunction {self._prototype}>"
