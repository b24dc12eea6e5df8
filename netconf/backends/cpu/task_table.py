"""Stages of launches as the arrays of addresses that the scheduler runs."""

from collections.abc import Callable, Sequence

import numpy as np

from netconf.backends.cpu.compiler import address_of
from netconf.backends.cpu.kernel import Argument, Chain, Launch, Local, Shared, Stage
from netconf.backends.cpu.scheduler import STEP_FIELDS
from netconf.backends.cpu.target import Target
from netconf.backends.cpu.threads import Scheduler
from netconf.plan.memory import ALIGNMENT, padded_size
from netconf.plan.tensor import Buffer


def aligned(nbytes: int) -> np.ndarray:
    memory = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


def _local_offsets(work: Launch | Chain) -> tuple[dict[Local, int], int]:
    """Where each of its local buffers starts within a thread's scratch memory, and where the last ends."""
    offsets, end = {}, 0
    for argument in (argument for step in work.steps for argument in step.launch.arguments):
        if isinstance(argument, Local) and argument not in offsets:
            offsets[argument], end = end, end + padded_size(argument)
    return offsets, end


class TaskTable:
    """A task is a row of (first step, end of its steps, number).

    A step is a row of (kernel, arguments, bytes between threads' arguments), and then the numbers of a `Step`.
    """

    def __init__(
        self, stages: Sequence[Stage], target: Target, threads: int, array: Callable[[Buffer], np.ndarray]
    ) -> None:
        self._array = array
        self._bounds = np.cumsum([0, *(sum(work.tasks for work in stage) for stage in stages)])
        threads = min(threads, np.diff(self._bounds).max(initial=1))
        works = [(work, *_local_offsets(work)) for stage in stages for work in stage]
        self._scratch = [aligned(max((end for *_, end in works), default=0)) for _ in range(threads)]
        self._arguments: list[np.ndarray] = []
        steps: list[tuple[int, ...]] = []
        spans = []
        for work, offsets, _ in works:
            spans.append((len(steps), len(steps) + len(work.steps)))
            for launch, *numbers in work.steps:
                words = self._words(launch, offsets)
                stride = words.strides[0] if offsets else 0
                steps.append((address_of(launch.variant, target), words.ctypes.data, stride, *numbers))
        counts = np.array([work.tasks for work, *_ in works], np.int64)
        numbers = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        self._tasks = np.column_stack([np.repeat(np.array(spans, np.int64).reshape(-1, 2), counts, axis=0), numbers])
        # The launches of a stage take turns, so that they meet the same samples at the same time.
        sizes = np.diff(self._bounds)
        stage = np.repeat(np.arange(len(stages)), sizes)
        progress = (numbers + 0.5) / np.repeat(counts, counts)
        self._tasks = self._tasks[np.lexsort((progress, stage))]
        self._steps = np.array(steps, np.int64).reshape(-1, STEP_FIELDS)
        self.run = Scheduler(target, int(threads), self._tasks, self._steps, self._bounds).run

    def _words(self, launch: Launch, offsets: dict[Local, int]) -> np.ndarray:
        """The arguments for each thread, or for all if they are the same."""
        rows = [
            [scratch.ctypes.data + offsets[a] if isinstance(a, Local) else self._word(a) for a in launch.arguments]
            for scratch in (self._scratch if offsets else self._scratch[:1])
        ]
        self._arguments.append(np.array(rows, np.int64))
        return self._arguments[-1]

    def _word(self, argument: Argument) -> int:
        match argument:
            case Shared(buffer) | (Buffer() as buffer):
                return self._array(buffer).ctypes.data
            case np.ndarray():
                return argument.ctypes.data
            case float():
                with np.errstate(over="ignore"):
                    return int(np.float32(argument).view(np.uint32))
        return argument
