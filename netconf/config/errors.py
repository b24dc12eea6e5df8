"""The errors that a user can cause, and the helpers that word them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_PROBLEMS = 200
MOST_COMPARISONS = 10_000  # in search of the sources or the file that were meant
_LONGEST_COMPARED = 100  # difflib takes quadratic time
_USE_OF_A_BLOCK = re.compile(r"(?<=\d), in block .*?: layer '.*?': ")


class Error(Exception):
    """The base of every error that netconf raises on purpose. Its message holds no control codes but line breaks."""

    def __str__(self) -> str:
        return _escaped(super().__str__())


class InputError(Error):
    """A job, file, array or option is wrong. It holds one message for each independent problem."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = tuple(map(_escaped, problems))

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(Error):
    """The input was sound but the run failed: it diverged, say, or the disk is full."""


def _escaped(text: str) -> str:
    """A message may quote a stranger's file, or what a library said about one."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)


class Problems:
    """Gathers independent input errors, so that the user sees them all at once.

    A fault in a block's definition is kept once, however many times the block is used. Too many end the search.
    """

    def __init__(self) -> None:
        self._messages: dict[str, str] = {}

    @property
    def messages(self) -> list[str]:
        return list(self._messages.values())

    def add(self, error: InputError) -> None:
        if len(self._messages) >= MAX_PROBLEMS:
            raise InputError(*self.messages[:MAX_PROBLEMS], f"there are more problems than these {MAX_PROBLEMS}")
        for problem in error.problems:
            self._messages.setdefault(_USE_OF_A_BLOCK.sub(": ", problem, count=1), problem)

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self._messages:
            raise InputError(*self.messages)


def within_block(origin: str, block: str, use_origin: str) -> str:
    """The origin of what a block's definition has at `origin`, in the copy that one use makes."""
    return f"{origin}, in block {block} used at {use_origin}"


def suggest(name: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else the first few."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name[:_LONGEST_COMPARED].lower(), by_lower_case, n=1, cutoff=0.5):
        return f"; did you mean {by_lower_case[nearest[0]]!r}?"
    names = [repr(choice) for choice in by_lower_case.values()]
    return f"; expected one of {', '.join(names[:12])}{', ...' * (len(names) > 12)}" if names else ""
