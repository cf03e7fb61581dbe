"""Get-or-build as adapters use it: no trouble of Kiln's ever reaches the program."""

import contextlib
import ctypes
import functools
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from _kiln_adapters import native

T = TypeVar("T")
Outputs = dict[str, bytes]

# Ranks that compile together may also wait for each other, so no wait is without an end.
_PATIENCE_MS = 5 * 60 * 1000
_MOST_DETAILS = 300


class Uncacheable(Exception):
    """Says, in the user's terms, why a compile is not cached."""

    reason = "has_no_exact_key"  # A member of schema::Reason.


class UnknownVersion(Uncacheable):
    reason = "unknown_version"


class Declined(Uncacheable):
    """The program has asked its framework for something that only a real compile gives."""

    reason = "builder_declined"


class Key:
    """An action. Its fields decide what hits, and its details let `kiln why` name what changed."""

    def __init__(self, kind: str, label: str) -> None:
        self.kind = kind
        self.label = label
        self.fields: dict[str, bytes] = {}
        self.details: dict[str, bytes] = {}

    def add(self, name: str, value: object) -> None:
        self.fields[name] = _bytes_of(value)

    def describe(self, name: str, value: object) -> None:
        if len(self.details) < _MOST_DETAILS:
            self.details.setdefault(name[:200], _bytes_of(value))

    def digest(self) -> str:
        return digest_of(*(part for field in sorted(self.fields.items()) for part in field))


def _bytes_of(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogatepass")


def digest_of(*parts: object) -> str:
    hasher = hashlib.sha256()
    for part in map(_bytes_of, parts):
        hasher.update(b"%d:" % len(part))
        hasher.update(part)
    return hasher.hexdigest()


class SharedClock:
    """Measures the time during which at least one thread is in `running`."""

    def __init__(self) -> None:
        self._spans: list[list[float]] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._spans.append(span := [time.monotonic(), math.inf])
        try:
            yield
        finally:
            span[1] = time.monotonic()

    def seconds_since(self, start: float) -> float:
        total, now = 0.0, time.monotonic()
        for begin, end in sorted(self._spans):
            total += max(0, min(end, now) - max(begin, start))
            start = max(start, end)
        return total


class Lookup(contextlib.AbstractContextManager["Lookup"]):
    """A stored result, or else a lease that ends with this context.

    `complete` fills the key in. If it raises, the compile is counted as uncached, with the reason.
    `holds` judges the condition with which a result was published.
    """

    def __init__(
        self,
        key: Key,
        complete: Callable[[Key], None] = lambda key: None,
        *,
        waits: bool = True,
        holds: Callable[[str], bool] | None = None,
    ) -> None:
        self.key = key
        self.refusal: Exception | None = None
        self._handle: int | None = None
        self._is_found = False
        self._left_out: Callable[[], float] = lambda: 0
        self._test = _condition_test(holds)
        try:
            complete(key)
        except Exception as error:
            self._stand_aside(error)
        else:
            self._open(key.fields, _PATIENCE_MS if waits else 0)

    @property
    def is_cacheable(self) -> bool:
        return self.refusal is None

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            native.call("close", handle)

    def load(self, restore: Callable[[Outputs], T]) -> T | None:
        """What `restore` makes of the stored outputs. With None, the caller must compile."""
        if not self._is_found:
            return None
        try:
            return restore(self._outputs())
        except Exception as error:
            self._stand_aside(Declined(f"its stored result does not load: {error}"))
            return None

    def publish(self, save: Callable[[], Outputs], condition: str = "") -> None:
        """Ends a compile. If `save` raises, nothing is stored, and the error is the reason."""
        if self._is_found or not self._handle:
            return
        outputs = {}
        try:
            outputs = save() if self.is_cacheable else {}
        except Exception as error:
            self.dont_cache(error)
        arrays = *native.fields(outputs), *native.fields(self.key.details)
        left_out = int(self._left_out() * 1000)
        native.call("publish", self._handle, *arrays, native.encode(condition), left_out)
        self.close()

    def leave_out(self, clock: SharedClock) -> None:
        """From now on, the time that a hit is said to save does not include the clock's."""
        self._left_out = functools.partial(clock.seconds_since, time.monotonic())

    def dont_cache(self, error: Exception) -> None:
        self.refusal = self.refusal or error
        if not isinstance(error, Uncacheable):
            error = Uncacheable(f"{type(error).__name__}: {error}")
        if self._handle:
            detail = native.encode(str(error).partition("\n")[0][:500])
            native.call("dont_cache", self._handle, error.reason.encode(), detail)

    @contextlib.contextmanager
    def watching(self, libraries: Iterable[str], untraced: Iterable[str] = ()) -> Iterator[None]:
        """Makes the result depend on each file and variable that these loaded libraries look at."""
        for library in libraries:
            if self.is_cacheable and not _intercept(library):
                self.dont_cache(Uncacheable(f"Kiln cannot see which files {library} reads"))
        if not self.is_cacheable or not self._handle:
            yield
            return
        native.call("watch", self._handle, native.paths(untraced))
        try:
            yield
        finally:
            native.call("watch", self._handle, None)

    def adopt_trace(self, outcome_path: str) -> None:
        """Makes the result depend on all that a command read, which `kiln --trace` ran."""
        if self._handle and not native.call("adopt", self._handle, os.fsencode(outcome_path)):
            self.dont_cache(Uncacheable("its compiler was not traced"))

    def compile_in_resident(
        self, library: str, name: bytes, source: bytes, *lists: Iterable[bytes]
    ) -> Outputs | None:
        """Call it while `watching`, with a program's options and its name expressions."""
        if not self.is_cacheable or not self._handle:
            return None
        program = os.fsencode(library), name, source, *map(native.paths, lists)
        is_compiled = native.call("compile_in_resident", self._handle, *program)
        return self._outputs() if is_compiled else None

    def _outputs(self) -> Outputs:
        count = ctypes.c_size_t()
        found = native.call("outputs", self._handle, ctypes.byref(count))[: count.value]
        return {f.name.decode(): ctypes.string_at(f.bytes, f.size) for f in found}

    def _stand_aside(self, error: Exception) -> None:
        self.close()
        self._open({}, patience=0)  # Nothing is ever stored under a key with no fields.
        self.dont_cache(error)

    def _open(self, fields: dict[str, bytes], patience: int) -> None:
        names = native.encode(self.key.kind), native.encode(self.key.label)
        self._handle = native.call("open", *names, *native.fields(fields), patience, self._test)
        state = -1 if self._handle else 0
        try:
            while state < 0:  # Signal handlers run between these calls.
                state = native.call("wait", self._handle, 50)
        except BaseException:
            self.close()
            raise
        self._is_found = state == 1


@functools.cache
def _intercept(library: str) -> bool:
    return bool(native.call("intercept", os.fsencode(library)))


def _condition_test(holds: Callable[[str], bool] | None) -> object:
    if holds is None:
        return native.ConditionTest()

    def test(condition: bytes) -> bool:
        try:
            return bool(holds(condition.decode()))
        except Exception:
            return False

    return native.ConditionTest(test)


def count_uncached(key: Key, error: Exception) -> None:
    def refuse(key: Key) -> None:
        raise error

    if native.is_connected():
        with Lookup(key, refuse) as lookup:
            lookup.publish(dict)
