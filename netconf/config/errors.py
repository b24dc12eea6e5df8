"""The errors that a user can cause, and the helpers that word them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that netconf raises on purpose."""


class InputError(Error):
    """A job, file, array or option is wrong. It holds one message for each independent problem."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(Error):
    """The input was sound but the run failed: it diverged, say, or the disk is full."""


class Problems:
    """Gathers independent input errors, so that the user sees them all at once."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    @property
    def messages(self) -> list[str]:
        return list(self._messages)

    def add(self, error: InputError) -> None:
        self._messages.update(dict.fromkeys(error.problems))

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self._messages:
            raise InputError(*self._messages)


def suggest(name: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else the first few."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5):
        return f"; did you mean {by_lower_case[nearest[0]]!r}?"
    names = [repr(choice) for choice in by_lower_case.values()]
    return f"; expected one of {', '.join(names[:12])}{', ...' * (len(names) > 12)}" if names else ""
