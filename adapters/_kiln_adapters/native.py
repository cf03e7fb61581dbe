"""The functions of adapters/native/exports.cpp, which describes them."""

import ctypes
import functools
import os
from collections.abc import Iterable, Mapping
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

# This file is in PREFIX/libexec/kiln/python/_kiln_adapters. In a build tree it is a link.
_LIBEXEC = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
LAUNCHER = os.path.normpath(os.path.join(_LIBEXEC, "..", "..", "bin", "kiln"))


class Field(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("bytes", c_void_p), ("size", c_size_t)]


ConditionTest = ctypes.CFUNCTYPE(c_bool, c_char_p)
_Fields = POINTER(Field)
_Paths = POINTER(c_char_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The result's type, and then the parameters'.
    "connect": (c_char_p,),
    "digest": (c_char_p, _Paths),
    "find_compiler": (c_char_p, c_char_p),
    "intercept": (c_bool, c_char_p),
    "open": (c_void_p, c_char_p, c_char_p, _Fields, c_size_t, c_int64, ConditionTest),
    "wait": (c_int, c_void_p, c_int64),
    "outputs": (_Fields, c_void_p, POINTER(c_size_t)),
    "watch": (None, c_void_p, _Paths),
    "leading_bytes": (c_size_t, c_char_p),
    "compile_in_resident": (c_bool, c_void_p, c_char_p, c_char_p, c_char_p, _Paths, _Paths),
    "adopt": (c_bool, c_void_p, c_char_p),
    "dont_cache": (None, c_void_p, c_char_p, c_char_p),
    "publish": (None, c_void_p, _Fields, c_size_t, _Fields, c_size_t, c_char_p, c_int64),
    "close": (None, c_void_p),
}


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.path.join(_LIBEXEC, "kiln-adapters.so"))


def call(name: str, *arguments: object) -> Any:
    function = getattr(_library(), f"kiln_adapter_{name}")
    function.restype, *function.argtypes = _SIGNATURES[name]
    return function(*arguments)


@functools.cache
def _path_mode() -> bytes | None:
    try:
        mode: bytes | None = call("connect")
    except OSError:
        return None
    return mode


def is_connected() -> bool:
    return _path_mode() is not None


def keys_paths_exactly() -> bool:
    """Whether the setting `paths` asks that no result name another directory than the caller's."""
    return _path_mode() == b"exact"


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def paths(given: Iterable[str | bytes]) -> Any:
    encoded = [os.fsencode(path) for path in given]
    return (c_char_p * (len(encoded) + 1))(*encoded, None)


def fields(named: Mapping[str, bytes]) -> tuple[Any, int]:
    """An array and its length. The array points into the values, which must outlive it."""
    array = (Field * len(named))()
    for field, (name, value) in zip(array, named.items(), strict=True):
        field.name = encode(name)
        field.bytes = ctypes.cast(c_char_p(value), c_void_p)
        field.size = len(value)
    return array, len(named)
