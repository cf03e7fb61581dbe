"""What to build."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, cast

from kiln import _client

Source: TypeAlias = str | os.PathLike[str]
Language: TypeAlias = Literal["c", "cpp", "cuda"]
Format: TypeAlias = Literal["module", "cubin", "ptx", "fatbin"]

E = TypeVar("E", bound=Enum)


class Options(TypedDict, total=False):
    """The keyword arguments of `Request`."""

    flags: Sequence[str | os.PathLike[str]]
    language: Language | None
    compiler: str | os.PathLike[str] | None
    arch: str | None
    format: Format | None
    names: Sequence[str]
    signature: str | None


@dataclass(frozen=True)
class Request:
    """What to build. Relative paths, in flags too, start at the working directory.

    Attributes:
        source: Source text, or a `pathlib.Path` to a file. Text is compiled in a directory of its
            own, so give `-I` for your headers.
        flags: One word each. They follow the source, so libraries link. Kiln adds the format's own
            flags and `-o`.
        language: By default a file's extension tells. Text is CUDA for nvcc, NVRTC and the GPU's
            formats, and otherwise C++.
        compiler: A program's name or path, or "nvrtc". The default is `cc`, `c++` or `nvcc`.
        arch: A `-march` value, a GPU architecture such as "sm_90", or "native".
        format: The default is a cubin for CUDA, and otherwise a module.
        names: For NVRTC, expressions such as "k<float>" to instantiate. See `Result.lowered_name`.
        signature: Names the operation in errors and in the ledger. It is part of the key.
    """

    source: Source
    _: KW_ONLY
    flags: Sequence[str | os.PathLike[str]] = ()
    language: Language | None = None
    compiler: str | os.PathLike[str] | None = None
    arch: str | None = None
    format: Format | None = None
    names: Sequence[str] = ()
    signature: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "flags", words("flags", self.flags))
        object.__setattr__(self, "names", words("names", self.names))


def native_request(request: Request) -> _client.Request:
    if not isinstance(request, Request):
        raise TypeError(f"expected a kiln.Request, not {type(request).__name__}")
    native = _client.Request()
    if not isinstance(request.source, str):
        native.file = _text("source", request.source)
    elif re.fullmatch(r"[\w./~+-]+\.(c|cc|cpp|cxx|cu)", request.source):
        raise ValueError(f"a str is source text. For the file, pass Path({request.source!r})")
    else:
        native.source = request.source
    native.flags = [os.fspath(flag) for flag in request.flags]
    native.names = request.names
    native.language = _choice("language", request.language, _client.Language)
    native.format = _choice("format", request.format, _client.Format)
    native.compiler = _text("compiler", request.compiler or "")
    native.arch = _text("arch", request.arch or "")
    native.signature = _text("signature", request.signature or "")
    return native


def public_request(native: _client.Request) -> Request:
    """The `Request` for a native one, which must have source text."""
    language, format = (
        None if choice.name == "automatic" else cast(Any, choice.name)
        for choice in (native.language, native.format)
    )
    return Request(
        native.source,
        flags=native.flags,
        language=language,
        compiler=native.compiler or None,
        arch=native.arch or None,
        format=format,
        names=native.names,
        signature=native.signature or None,
    )


def c_text(what: str, given: object) -> str:
    """A name as text for the C library. A NUL is refused, since it would cut the name short."""
    text = _text(what, given)
    if "\0" in text:
        raise ValueError(f"{what} cannot have a NUL byte: {text!r}")
    return text


def words(what: str, given: Iterable[object]) -> tuple[str, ...]:
    """A copy of some flags or names, in which paths have become text."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f"{what} must be a list with one word in each item, not {given!r}")
    return tuple(_text(f"each of the {what}", word) for word in given)


def _text(what: str, given: object) -> str:
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given)
    raise TypeError(f"{what} must be a str or a path, not {type(given).__name__}")


def _choice(what: str, given: str | None, kind: type[E]) -> E:
    automatic, *named = kind.__members__
    if given is not None and given not in named:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, named))}, not {given!r}")
    return kind[given or automatic]
