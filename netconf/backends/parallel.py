"""Sharing out work that releases the interpreter, as decoding images and drawing weights do."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from netconf.backends.host import usable_cores

_MOST_THREADS = 16
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def on_threads(do: Callable[[_Item], _Result], items: Sequence[_Item], threads: int | None = None) -> list[_Result]:
    """Each thread takes the next item that is left. The failure of the earliest item is raised.

    An executor would not do: it refuses all work once the main thread has ended, though another may be training.
    """
    results: list[Any] = [None] * len(items)
    failures: dict[int, BaseException] = {}
    left = iter(range(len(items)))

    def work() -> None:
        while not failures and (number := next(left, None)) is not None:
            try:
                results[number] = do(items[number])
            except BaseException as error:  # Ctrl-C too must stop the others
                failures[number] = error

    count = min(threads or usable_cores(), _MOST_THREADS, len(items))
    helpers = [threading.Thread(target=work, name="netconf-parallel") for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
    return results
