"""Keeping compiled passes for the input shapes that come again, without keeping an arena for each shape ever seen."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from netconf.net.passes import Pass

MOST_PASSES = 16  # a detector's pyramid of sizes fits
MOST_SPARE_BYTES = 256 * 2**20

_Pass = TypeVar("_Pass", bound=Pass)


class PassCache(Generic[_Pass]):
    """Stands in for `make`. Before it makes a pass, it drops the least recently used ones that exceed the limits.

    The latest stays whatever its size, so that two shapes can take turns, as a full and a last batch do.
    """

    def __init__(self, make: Callable[..., _Pass]) -> None:
        self._make = make
        self._passes: dict[tuple[Hashable, ...], _Pass] = {}  # the least recently used first

    def __call__(self, *arguments: Hashable) -> _Pass:
        if (found := self._passes.pop(arguments, None)) is None:
            while self._is_full():
                del self._passes[next(iter(self._passes))]
            found = self._make(*arguments)
        self._passes[arguments] = found
        return found

    def _is_full(self) -> bool:
        kept = self._passes.values()
        return len(kept) >= MOST_PASSES or (len(kept) > 1 and sum(each.nbytes for each in kept) > MOST_SPARE_BYTES)
