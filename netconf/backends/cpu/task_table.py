"""Stages of launches as the arrays of addresses that the scheduler runs."""

from collections.abc import Callable, Sequence

import numpy as np

from netconf.backends.cpu.allocator import Allocator
from netconf.backends.cpu.emit.compiler import address_of
from netconf.backends.cpu.emit.kernel import Argument, Chain, Launch, Local, Shared, Stage
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.scheduler import STEP_FIELDS
from netconf.backends.cpu.threads import Scheduler
from netconf.plan.tensor import Buffer

_Arrays = Callable[[Buffer], np.ndarray]


def _locals_of(work: Launch | Chain) -> list[Local]:
    arguments = (argument for step in work.steps for argument in step.launch.arguments)
    return list(dict.fromkeys(argument for argument in arguments if isinstance(argument, Local)))


def _task_rows(stages: Sequence[Stage], stage_sizes: np.ndarray) -> np.ndarray:
    """The launches of a stage take turns, so that they meet the same samples at the same time."""
    counts = np.array([work.tasks for stage in stages for work in stage], np.int64)
    lengths = np.array([len(work.steps) for stage in stages for work in stage], np.int64)
    spans = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
    numbers = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    progress = (numbers + 0.5) / np.repeat(counts, counts)
    order = np.lexsort((progress, np.repeat(np.arange(len(stages)), stage_sizes)))
    return np.column_stack([np.repeat(spans, counts, axis=0), numbers])[order]


class TaskTable:
    """A task is a row of (first step, end of its steps, number).

    A step is a row of (kernel, arguments, bytes between threads' arguments), and then the numbers of a `Step`.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        target: Target,
        threads: int,
        array: _Arrays,
        allocator: Allocator,
    ) -> None:
        self._target = target
        self._bounds = np.cumsum([0, *(sum(work.tasks for work in stage) for stage in stages)])
        self._tasks = _task_rows(stages, stage_sizes := np.diff(self._bounds))
        threads = min(threads, stage_sizes.max(initial=1))
        works = [work for stage in stages for work in stage]
        chains = [_locals_of(work) for work in works if isinstance(work, Chain)]
        self._scratch = [allocator.scratch(chains) for _ in range(threads)]
        self._arguments: list[np.ndarray] = []  # kept alive for the steps, which hold only their addresses
        steps = [(*self._call(launch, array), *numbers) for work in works for launch, *numbers in work.steps]
        self._steps = np.array(steps, np.int64).reshape(-1, STEP_FIELDS)
        self.run = Scheduler(target, int(threads), self._tasks, self._steps, self._bounds).run

    def _call(self, launch: Launch, array: _Arrays) -> tuple[int, int, int]:
        """The start of a step's row. Threads have their own arguments only if some are local."""
        has_locals = bool(_locals_of(launch))
        rows = [
            [scratch[each].ctypes.data if isinstance(each, Local) else _word(each, array) for each in launch.arguments]
            for scratch in (self._scratch if has_locals else self._scratch[:1])
        ]
        self._arguments.append(words := np.array(rows, np.int64))
        return address_of(launch.variant, self._target), words.ctypes.data, words.strides[0] if has_locals else 0


def _word(argument: Argument, array: _Arrays) -> int:
    match argument:
        case Shared(buffer) | (Buffer() as buffer):
            return array(buffer).ctypes.data
        case np.ndarray():
            return argument.ctypes.data
        case float():
            with np.errstate(over="ignore"):
                return int(np.float32(argument).view(np.uint32))
    return argument
