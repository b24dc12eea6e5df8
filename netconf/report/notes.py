"""Printing what the library has to say."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def say(text: str) -> None:
    with suppress(OSError):  # a run outlives whoever was reading about it
        print(text, file=sys.stderr, flush=True)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_handler = _NoteHandler()


@contextmanager
def showing_notes() -> Iterator[None]:
    """Prints what the library logs, such as which weights it loaded. It is silent otherwise."""
    logger = logging.getLogger("netconf")
    if _handler in logger.handlers:
        yield
        return
    level = logger.level
    logger.addHandler(_handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(_handler)
        logger.setLevel(level)
