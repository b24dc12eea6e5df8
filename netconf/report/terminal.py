"""What a run prints to standard error: a progress bar on a terminal, and plain lines anywhere else."""

import datetime
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netconf.config.tree import printable
from netconf.report.notes import say
from netconf.train.epochs import epoch_steps
from netconf.train.learner import Learner
from netconf.train.loop import Listener

_SECONDS_BETWEEN_LINES = 2.0  # for a job without disp_freq
_POLLS_IN_SPEED = 50


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{printable(name)} {value:.4f}" for name, value in metrics.items())


def format_best(best: Mapping[str, Any]) -> str:
    return f"{best['phase']} {format_metrics({best['metric']: best['value']})} at step {best['step']}"


class LineReporter(Listener):
    def __init__(self, learner: Learner) -> None:
        job = learner.graph.job
        self._last_step, self._batch, self._every_report = job.train_steps, learner.samples_in_step, job.disp_freq > 0
        self._epoch_steps = epoch_steps(learner.graph) if job.has("epochs") else 0
        self._polls: deque[tuple[float, int]] = deque(maxlen=_POLLS_IN_SPEED)
        self._next_line = 0.0

    def _pace(self, step: int) -> str:
        """Timed from the end of the first step, which waits for compiling and often for a test."""
        then, earlier_step = self._polls[0] if self._polls else (0.0, step)
        if step == earlier_step:
            return ""
        steps_a_second = (step - earlier_step) / (time.monotonic() - then)
        left = datetime.timedelta(seconds=round((self._last_step - step) / steps_a_second))
        return f"  {steps_a_second * self._batch:,.0f} samples/s  {left} left"

    def _line(self, step: int, text: str) -> None:
        say(f"step {step:>{len(str(self._last_step))}}/{self._last_step}  {text}")

    def on_progress(self, step: int, metrics: Mapping[str, float]) -> None:
        self._polls.append((time.monotonic(), step))

    def on_report(self, phase: str, step: int, metrics: Mapping[str, float]) -> None:
        if phase != "train":
            epoch = f"  epoch {round(step / self._epoch_steps, 2):g}" if self._epoch_steps else ""
            self._line(step, f"{phase:5}  {format_metrics(metrics)}{epoch}")
        else:
            self._on_training_report(step, metrics)

    def _on_training_report(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._every_report or time.monotonic() >= self._next_line or step + 1 == self._last_step:
            self._line(step, f"train  {format_metrics(metrics)}{self._pace(step + 1)}")
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def on_text(self, text: str) -> None:
        say(text)

    def on_checkpoint(self, path: Path) -> None:
        say(f"Saved {printable(str(path))}")


class BarReporter(LineReporter):
    """Training's lines give way to a bar, which stays below the other lines."""

    def __init__(self, learner: Learner) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        super().__init__(learner)
        self._screen = Console(stderr=True)
        columns = (
            BarColumn(bar_width=None),
            TextColumn("{task.completed}/{task.total} {task.description}", markup=False),
        )
        console = Console(stderr=True, soft_wrap=True)
        self._bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)
        self._task = self._bar.add_task("", total=self._last_step, completed=learner.step)
        self._bar.start()

    def on_progress(self, step: int, metrics: Mapping[str, float]) -> None:
        headline = {name: value for name, value in metrics.items() if "/" not in name}
        text = f"{format_metrics(headline)}{self._pace(step)}"
        self._bar.console.width = self._screen.width - 3  # a "^C" that wrapped would leave a stale bar behind
        with self._drawing():
            self._bar.update(self._task, completed=step, description=text, refresh=True)
        super().on_progress(step, metrics)

    def _on_training_report(self, step: int, metrics: Mapping[str, float]) -> None:
        pass

    def close(self) -> None:
        with self._drawing():
            self._bar.stop()

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        """A run outlives its terminal, at least until it has written a checkpoint."""
        try:
            yield
        except OSError:
            self._bar.console.quiet = True


def progress_reporter(learner: Learner) -> Listener:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        return BarReporter(learner)
    return LineReporter(learner)
