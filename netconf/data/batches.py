"""The order of a source's records, and batches of them."""

import itertools
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

import numpy as np

from netconf.data.source import Batch, Source

# Waking a thread costs more than reading a small batch, so it hands over several at a time.
_HANDOVER_BYTES = 1 << 20
_MAX_HANDOVER_BATCHES = 64


class RecordOrder:
    """The endless stream of record numbers, epoch after epoch, as a pure function of the position in it."""

    def __init__(self, count: int, shuffle: bool, seed: int, skip: int = 0, groups: tuple[int, ...] = ()) -> None:
        """With `groups`, the sizes of consecutive runs of records, a shuffle permutes the runs and then each run."""
        self._groups = groups or (count,)
        self._count, self._shuffle, self._seed = count, shuffle, seed % 2**64
        self._offset = int(np.random.default_rng(self._seed).integers(skip + 1)) if skip else 0
        self._newest_epoch = (-1, np.arange(0))

    def indices(self, position: int, length: int) -> np.ndarray:
        start = position + self._offset
        if not self._shuffle or not length:
            return np.arange(start, start + length) % self._count
        pieces = []
        while length:
            epoch, first = divmod(start, self._count)
            pieces.append(piece := self._permutation(epoch)[first : first + length])
            start, length = start + len(piece), length - len(piece)
        return np.concatenate(pieces)

    def _permutation(self, epoch: int) -> np.ndarray:
        known_epoch, permutation = self._newest_epoch
        if epoch != known_epoch:
            random = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[epoch]))
            runs = np.split(np.arange(self._count), np.cumsum(self._groups)[:-1])
            permutation = np.concatenate([random.permutation(runs[i]) for i in random.permutation(len(runs))])
            self._newest_epoch = epoch, permutation
        return permutation


class Batches:
    """Full batches without end, read ahead on a thread."""

    def __init__(self, source: Source, order: RecordOrder, batch_size: int) -> None:
        self._source, self._order, self._batch_size = source, order, batch_size
        self._stretches: Sequence[tuple[int, int]] = [(0, batch_size)]
        self._position = 0
        self._ready: deque[Batch] = deque()
        self._prefetcher: _Prefetcher | None = None

    @property
    def position(self) -> int:
        """How many records have been handed out. Assigning it continues from there."""
        return self._position

    @position.setter
    def position(self, position: int) -> None:
        self.close()
        self._position = position

    def divide(self, period: int, stretches: Sequence[tuple[int, int]]) -> None:
        """From now on, a batch is these (start, length) of each `period` records. Other processes read the rest."""
        self.close()
        self._batch_size, self._stretches = period, stretches

    def next(self) -> Batch:
        if not self._ready:
            try:
                self._ready.extend(self._running_prefetcher().take())
            except BaseException:
                self.close()  # so that another call starts cleanly from `position`
                raise
        self._position += self._batch_size
        return self._ready.popleft()

    def close(self) -> None:
        """Ends the thread. A later `next` starts another."""
        prefetcher, self._prefetcher = self._prefetcher, None
        self._ready.clear()
        if prefetcher is not None:
            prefetcher.stop()

    def _running_prefetcher(self) -> "_Prefetcher":
        if self._prefetcher is None or self._prefetcher.process != os.getpid():  # a fork leaves threads behind
            self._source.load()
            batch_bytes = self._batch_size * math.prod(self._source.shape) * np.dtype(self._source.dtype).itemsize
            length = self._batch_size * min(max(_HANDOVER_BYTES // batch_bytes, 1), _MAX_HANDOVER_BATCHES)
            read = partial(_read_batches, self._source, self._order, self._batch_size, length)
            if self._stretches != [(0, self._batch_size)]:
                read = partial(_read_stretches, self._source, self._order, self._stretches, self._batch_size, length)
            self._prefetcher = _Prefetcher(read, self._position, length)
        return self._prefetcher


def every_record(source: Source, batch_size: int, turn: int = 0, turns: int = 1) -> Iterator[Batch]:
    """Each record once, in file order, or only one `turn` at the batches. The last batch may be short."""
    for start in range(turn * batch_size, source.count, turns * batch_size):
        yield source.batch(np.arange(start, min(start + batch_size, source.count)), start)


def _read_batches(source: Source, order: RecordOrder, batch_size: int, length: int, position: int) -> list[Batch]:
    data, labels = source.batch(order.indices(position, length), position)
    parts = (slice(start, start + batch_size) for start in range(0, length, batch_size))
    return [Batch(data[part], None if labels is None else labels[part]) for part in parts]


def _read_stretches(
    source: Source, order: RecordOrder, stretches: Sequence[tuple[int, int]], period: int, length: int, position: int
) -> list[Batch]:
    batches = []
    for first in range(position, position + length, period):
        parts = [source.batch(order.indices(first + start, count), first + start) for start, count in stretches]
        labels = [part.labels for part in parts if part.labels is not None]
        batches.append(Batch(np.concatenate([part.data for part in parts]), np.concatenate(labels) if labels else None))
    return batches


class _Prefetcher:
    """A thread that stays one call of `read` ahead of `take`, at positions `stride` apart.

    Dropping this object ends the thread. So that it can be dropped, the idle thread holds nothing but its queue:
    `read`, and the traceback of an error, may lead to the whole net.
    """

    def __init__(self, read: Callable[[int], list[Batch]], position: int, stride: int) -> None:
        self.process = os.getpid()
        self._read, self._positions = read, itertools.count(position, stride)
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._request_stop = weakref.finalize(self, self._tasks.put, None)
        self._thread = threading.Thread(target=_serve, args=[self._tasks], name="netconf-prefetch", daemon=True)
        self._thread.start()
        self._read_ahead()

    def _read_ahead(self) -> None:
        self._ahead: Future[list[Batch]] = Future()
        self._tasks.put(partial(_fulfil, self._ahead, partial(self._read, next(self._positions))))

    def take(self) -> list[Batch]:
        batches = self._ahead.result()
        self._read_ahead()
        return batches

    def stop(self) -> None:
        self._request_stop()
        self._thread.join()


def _serve(tasks: SimpleQueue) -> None:
    while task := tasks.get():
        task()
        del task


def _fulfil(future: Future, read: Callable[[], list[Batch]]) -> None:
    try:
        future.set_result(read())
    except Exception as error:
        future.set_exception(error)
