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
            self._make_room()
            found = self._make(*arguments)
        self._passes[arguments] = found
        return found

    def _make_room(self) -> None:
        if len(self._passes) == MOST_PASSES:
            self._drop_oldest()
        while len(self._passes) > 1 and sum(each.nbytes for each in self._passes.values()) > MOST_SPARE_BYTES:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        del self._passes[next(iter(self._passes))]
