"""The servers of asynchronous training. Each holds one copy of one worker's slice, and runs the updater on it."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np

from netconf.backends.backend import Backend
from netconf.cluster.mpi import MPI
from netconf.cluster.slices import Piece
from netconf.cluster.topology import Topology
from netconf.layers.param import Param
from netconf.plan.plan import Plan
from netconf.plan.team import even_bounds
from netconf.plan.tensor import Tensor
from netconf.train.accumulation import run_update
from netconf.train.learner import Learner

_NAP_SECONDS = 0.0002


class _Tag(IntEnum):
    GRADIENT = 0  # from a worker, with its step
    VALUES = 1  # the answer, with the number of updates that they hold
    CHANGE = 2  # to a part's master, with the number of updates that made it
    MASTER_VALUES = 3  # the answer, with the number of updates that they hold


class Copy:
    """A slice's values and updater state, end to end. Row 0 of `table` has the values."""

    def __init__(self, learner: Learner, places: Mapping[Param, Piece], first: np.ndarray, backend: Backend) -> None:
        self._inputs_at, self._backend = learner.update_inputs, backend
        self._rows = [Tensor.new(row.shape).persistent(row.copy) for row in first]
        self._gradient, plan = Tensor.new(first[0].shape), Plan()
        for param, place in places.items():
            values, *state = map(place.of, self._rows)
            learner.updater.apply(plan, param, place.of(self._gradient).as_expr(), values, state)
        self._update = backend.compile(plan)

    def update(self, gradient: np.ndarray, step: int) -> None:
        run_update(self._update, {**self._inputs_at(step), self._gradient: gradient})

    def table(self) -> np.ndarray:
        return np.stack([self._backend.read(row) for row in self._rows])

    def read(self, part: Piece | None = None) -> np.ndarray:
        return self._backend.read(part.of(self._rows[0]) if part else self._rows[0])

    def add(self, part: Piece, change: np.ndarray) -> None:
        self._backend.write(part.of(self._rows[0]), self.read(part) + change)


class Post:
    """Messages of a count and an array, among the ranks that own one slice. There is one in each worker group."""

    def __init__(self, communicator: MPI.Comm, dtype: type[np.floating]) -> None:
        self._communicator, self._dtype = communicator, dtype
        self._sends: deque[MPI.Request] = deque()

    def send(self, group: int, tag: _Tag, count: int, values: np.ndarray) -> None:
        while self._sends and self._sends[0].Test():
            self._sends.popleft()
        self._sends.append(self._communicator.Isend(b"".join([np.int64(count).data, values.data]), group, tag))

    def receive(self, tag: _Tag) -> tuple[int, int, np.ndarray] | None:
        """The sender, the count and the array."""
        if not (message := self._communicator.Improbe(tag=tag, status=(status := MPI.Status()))):
            return None
        message.Recv(data := np.empty(status.Get_count(), np.uint8))
        return status.source, int(data[:8].view(np.int64)[0]), data[8:].view(self._dtype)

    def ask(self, group: int, step: int, gradient: np.ndarray) -> tuple[int, np.ndarray]:
        self.send(group, _Tag.GRADIENT, step, gradient)
        while not (answer := self.receive(_Tag.VALUES)):
            time.sleep(_NAP_SECONDS)
        return answer[1:]


class _Part:
    """A stretch of the slice whose master is in worker group `master`."""

    def __init__(self, piece: Piece, master: int, values: np.ndarray) -> None:
        self.piece, self.master = piece, master
        self.shared = values  # the copy's values, less its changes that the master has not been sent
        self.updates = self.unsent = 0  # that the copy holds, and that it has made since it last sent them
        self.is_waiting = False


class Server:
    """The worker in its process calls it directly. A thread answers all others."""

    def __init__(self, copy: Copy, post: Post, topology: Topology, group: int, sync_freq: int) -> None:
        self._copy, self._post, self._sync_freq = copy, post, sync_freq
        bounds = even_bounds(len(copy.read()), topology.server_groups)
        pieces = [Piece(start, end - start) for start, end in itertools.pairwise(bounds)]
        parts = [_Part(piece, topology.host_of(i), copy.read(piece)) for i, piece in enumerate(pieces)]
        self._others = {part.master: part for part in parts}
        self._own = self._others.pop(group)
        self._lock, self._closed = threading.Lock(), False

    def start(self, on_failure: Callable[[BaseException], None]) -> None:
        self._thread = threading.Thread(target=self._serve, args=[on_failure], name="netconf-server", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    @property
    def _updates(self) -> int:
        """How many the copy holds, in the part that has most."""
        return max(part.updates for part in (self._own, *self._others.values()))

    def update(self, step: int, gradient: np.ndarray) -> tuple[int, np.ndarray]:
        """The number of updates that the copy then holds, and its values."""
        with self._lock:
            self._answer_servers()
            self._copy.update(gradient, step)
            self._own.updates += 1
            for part in self._others.values():
                part.updates += 1
                part.unsent += 1
                if part.unsent >= self._sync_freq and not part.is_waiting:
                    self._send_change(part)
            return self._updates, self._copy.read()

    def snapshot(self) -> tuple[int, np.ndarray]:
        with self._lock:
            return self._updates, self._copy.table()

    def reconcile(self) -> None:
        """Exchanges all parts with their masters now. No updates may be arriving."""
        self._await_masters()
        with self._lock:
            for part in self._others.values():
                self._send_change(part)
        self._await_masters()

    def _await_masters(self) -> None:
        while any(part.is_waiting for part in self._others.values()):
            time.sleep(_NAP_SECONDS)

    def _send_change(self, part: _Part) -> None:
        values = self._copy.read(part.piece)
        self._post.send(part.master, _Tag.CHANGE, part.unsent, values - part.shared)
        part.shared, part.unsent, part.is_waiting = values, 0, True

    def _answer_servers(self) -> None:
        while message := self._post.receive(_Tag.CHANGE):
            sender, updates, change = message
            self._copy.add(self._own.piece, change)
            self._own.updates += updates
            self._post.send(sender, _Tag.MASTER_VALUES, self._own.updates, self._copy.read(self._own.piece))
        while message := self._post.receive(_Tag.MASTER_VALUES):
            master, updates, values = message
            part = self._others[master]
            self._copy.add(part.piece, values - part.shared)  # which keeps what has changed meanwhile
            part.shared, part.updates, part.is_waiting = values, updates + part.unsent, False

    def _serve(self, on_failure: Callable[[BaseException], None]) -> None:
        try:
            while not self._closed:
                with self._lock:
                    self._answer_servers()
                if message := self._post.receive(_Tag.GRADIENT):
                    worker, step, gradient = message
                    answer = self.update(step, gradient)
                    with self._lock:
                        self._post.send(worker, _Tag.VALUES, *answer)
                else:
                    time.sleep(_NAP_SECONDS)
        except Exception as error:
            on_failure(error)
