"""A lock that survives a fork."""

import os
import threading
import weakref


class Lock:
    """A re-entrant lock that a forked child finds free, whichever of the parent's threads held it."""

    def __init__(self) -> None:
        self._renew()
        _locks.add(self)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def _renew_all() -> None:
    for lock in _locks:
        lock._renew()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_all)
