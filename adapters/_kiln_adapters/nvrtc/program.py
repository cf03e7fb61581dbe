"""An action is one NVRTC compile. The headers that it opens, or looks for, are in its trace."""

import contextlib
import contextvars
import dataclasses
import functools
import glob
import os
import re
import time
from collections.abc import Iterator, Sequence

from _kiln_adapters import identity, native
from _kiln_adapters.lookup import Declined, Key, Lookup, Outputs, Uncacheable, digest_of

# With these, NVRTC writes files, or remembers headers from one compile to the next.
_OPTION_WITH_EFFECTS = re.compile(rb"--?((create-|use-)?pch|time|fdevice-time-trace)\b")
_KERNEL_NAME = re.compile(rb"__global__\s+void\s+(\w+)")

# A quicker compile has less to save than asking a resident would cost.
_SLOW_SECONDS = 0.05
_slow_headers: set[str] = set()

# CuPy may call NVRTC through cuda-python, whose adapter must not ask for the same compile again.
is_building = contextvars.ContextVar("is_building", default=False)


@dataclasses.dataclass
class Program:
    caller: str  # The package that has created it.
    source: bytes
    name: bytes
    headers: list[tuple[bytes, bytes]]  # The name and text of each that is given in memory.
    name_expressions: list[bytes] = dataclasses.field(default_factory=list)
    refusal: Uncacheable | None = None

    def look_up(self, options: Sequence[bytes], outputs: str, version: object) -> Lookup:
        """`outputs` names the set of outputs that the caller stores."""

        def complete(key: Key) -> None:
            self._check_cacheable(options)
            key.add("its source", self.source)
            key.add("its name", self.name)
            key.add("its options", repr([os.fsdecode(option) for option in options]))
            key.add("its headers", digest_of(*(part for pair in self.headers for part in pair)))
            key.add("its name expressions", self.name_expressions)
            key.add("its outputs", outputs)
            if native.keys_paths_exactly():
                key.add("its directory", os.getcwd())
            digest = _libraries_digest(_loaded_libraries(self.caller))
            key.add("NVRTC", f"{version} ({digest[:32]})")

        kernel = _KERNEL_NAME.search(self.source)
        return Lookup(Key("nvrtc", os.fsdecode(kernel[1] if kernel else self.name)), complete)

    @contextlib.contextmanager
    def building(
        self, lookup: Lookup, options: Sequence[bytes], untraced: Sequence[str] = ()
    ) -> Iterator[None]:
        token, start = is_building.set(True), time.monotonic()
        try:
            with lookup.watching(_loaded_libraries(self.caller), untraced):
                yield
        finally:
            is_building.reset(token)
        is_slow = lookup.is_cacheable and time.monotonic() - start >= _SLOW_SECONDS
        if is_slow and (key := self._header_key(options)):
            _slow_headers.add(key)

    def compile_precompiled(self, lookup: Lookup, options: Sequence[bytes]) -> Outputs | None:
        """What NVRTC's functions would give, if a resident has the leading headers precompiled."""
        libraries = _loaded_libraries(self.caller)
        if len(libraries) != 1 or self._header_key(options) not in _slow_headers:
            return None
        with lookup.watching(libraries):
            products = lookup.compile_in_resident(
                libraries[0], self.name, self.source, options, self.name_expressions
            )
        # The resident has loaded the files that are there now.
        if products and _libraries_digest.__wrapped__(libraries) != _libraries_digest(libraries):
            return None
        return products

    def _header_key(self, options: Sequence[bytes]) -> str | None:
        """Equal for the programs that could share a precompiled header."""
        if self.headers or not native.is_connected():
            return None
        size = native.call("leading_bytes", self.source)
        return digest_of(self.source[:size], self.name, *options) if size else None

    def _check_cacheable(self, options: Sequence[bytes]) -> None:
        if self.refusal:
            raise self.refusal
        for option in filter(_OPTION_WITH_EFFECTS.match, options):
            raise Declined(f"it has the option {os.fsdecode(option)}")
        identity.refuse_time_macros(self.source, *options, *(text for _, text in self.headers))


def options_for_build(options: Sequence[bytes], version: Sequence[int]) -> list[bytes]:
    """Turns off the cache that NVRTC shares with the driver, which hides what a compile reads."""
    has_cache = tuple(version) >= (12, 9) and not {b"--no-cache", b"-no-cache"} & set(options)
    return [*options, b"--no-cache"] if has_cache else list(options)


@functools.cache
def _loaded_libraries(caller: str) -> tuple[str, ...]:
    """A process may have several NVRTCs. Each caller has loaded its own before it first asks."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.split(None, 5)[5].strip() for line in maps if b"/libnvrtc.so" in line}
    return tuple(sorted(map(os.fsdecode, paths)))


@functools.cache
def _libraries_digest(libraries: tuple[str, ...]) -> str:
    if not libraries:
        raise Uncacheable("the NVRTC library was not found among those that are loaded")
    patterns = (f"{glob.escape(os.path.dirname(path))}/libnvrtc-builtins.so*" for path in libraries)
    builtins = {os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern)}
    return identity.files_digest([*libraries, *sorted(builtins)])
