"""Holds a costly kind of summary to a share of the run's time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Budget:
    def __init__(self, share: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._share, self._clock, self._start = share, clock, clock()
        self._spent = self._spent_before_latest = 0.0

    def grants(self) -> bool:
        """Whether another summary, as costly as the latest, would stay within the share. If so, it starts now."""
        latest = self._spent - self._spent_before_latest
        if is_granted := self._spent + latest <= self._share * (self._clock() - self._start):
            self._spent_before_latest = self._spent
        return is_granted

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = self._clock()
        yield
        self._spent += self._clock() - start
