"""Printing what the library has to say."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # the last ones turn text round


def format_text(text: str) -> str:
    """Names, and what a net spells, may hold the control codes that would command a terminal."""
    return _CONTROLS.sub(lambda code: f"\\x{ord(code[0]):02x}" if code[0] < "\xff" else ascii(code[0])[1:-1], text)


def say(text: str) -> None:
    with suppress(OSError):  # a run outlives whoever was reading about it
        print(format_text(text), file=sys.stderr, flush=True)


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
