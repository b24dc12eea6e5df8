"""Keeps a run's record of how it stands up to date, for `netconf runs`."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from netconf.train.loop import Listener
from netconf.train.runs import Run

_SECONDS_BETWEEN_NOTES = 5.0


class StatusReporter(Listener):
    """Enter it for the length of the run: the way in which it is left says how the run ended."""

    def __init__(self, run: Run, summary: Callable[[], dict[str, Any]]) -> None:
        self._run, self._summary, self._next_note = run, summary, 0.0

    def _note(self, state: str, **more: str) -> None:
        self._run.note_status({"state": state, **self._summary(), **more})
        self._next_note = time.monotonic() + _SECONDS_BETWEEN_NOTES

    def __enter__(self) -> Self:
        self._note("running")
        return self

    def on_progress(self, step: int, metrics: Mapping[str, float]) -> None:
        if time.monotonic() >= self._next_note:
            self._note("running")

    def on_checkpoint(self, path: Path) -> None:
        self._note("running")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._note("stopped early" if self._summary().get("stopped_early") else "finished")
        elif isinstance(error, KeyboardInterrupt):
            self._note("interrupted")
        else:
            self._note("failed", error=str(error))
