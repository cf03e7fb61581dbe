"""Living in a Python process: Ctrl-C, and the border to other processes."""

import threading
from collections.abc import Callable
from typing import NoReturn, TypeVar

T = TypeVar("T")


def interruptibly(work: Callable[[], T]) -> T:
    """Runs a long native call so that Ctrl-C ends the wait. The work goes on, and is cached."""
    if threading.current_thread() is not threading.main_thread():
        return work()

    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="kiln", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python is exiting, or the process may have no more threads.
        return work()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]


class ProcessBound:
    """Something that lives in this process's memory. A forked child has it too."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a Kiln {type(self).__name__} cannot be pickled or copied. Make it again in the "
            "process that needs it: what has been compiled once is a cache hit there"
        )
