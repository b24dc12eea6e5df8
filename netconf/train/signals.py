"""Ctrl-C, SIGTERM and a closed terminal, turned into a request to stop between two steps."""

import signal
import threading
from types import FrameType
from typing import Any

from netconf.config.errors import Error


class Interrupted(Error, KeyboardInterrupt):
    """A run was asked to stop, and has."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("interrupted" if signal_number == signal.SIGINT else "terminated")
        self.signal_number = signal_number


class StopRequest:
    """While it is entered, the signals only make `check` raise."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._before: dict[int, Any] = {}

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received = self._received or number

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) == signal.SIG_DFL)  # not so under nohup
            self._before = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        if self._received:
            raise Interrupted(self._received)
