"""A thread on each rank, which sees to it that a failure or a silence anywhere ends them all.

The first rank exchanges notices with every other. MPI cannot call a rank out of a transfer that it waits for, so unless
all ranks fail together, the only way to end them is to abort.
"""

import atexit
import json
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

from netconf.cluster.launch import RESUME
from netconf.cluster.mpi import MPI
from netconf.config.errors import Error, InputError, RunError
from netconf.report.notes import format_text
from netconf.train.signals import Interrupted

_POLL_SECONDS, _BEAT_SECONDS = 0.05, 0.5
_GRACE_SECONDS = 3  # for the others to meet the same fault
_TURN_SECONDS = 1  # for rank 1 to tell of the first rank's silence, so that the others need not
_FLUSH_SECONDS = 0.2  # for the launcher to pass a message on


class Failure(NamedTuple):
    status: int
    problems: list[str]

    @staticmethod
    def of(error: BaseException) -> "Failure":
        if isinstance(error, KeyboardInterrupt):
            return Failure(130, ["interrupted"])
        if isinstance(error, InputError | MemoryError):
            return Failure(2, list(getattr(error, "problems", ["out of memory"])))
        return Failure(1, [str(error) if isinstance(error, Error) else "".join(traceback.format_exception(error))])

    def on_rank(self, rank: int) -> "Failure":
        return Failure(self.status, [f"rank {rank}: {problem}" for problem in self.problems])

    def as_error(self) -> BaseException:
        if self.status > 128:
            return Interrupted(self.status - 128)
        return InputError(*self.problems) if self.status == 2 else RunError(*self.problems)


def say_last_words(failure: Failure) -> None:
    for problem in failure.problems:
        print(format_text(f"error: {problem}"), file=sys.__stderr__, flush=True)


class Watchdog:
    def __init__(self, communicator: MPI.Comm) -> None:
        self._communicator, self._rank, self._size = communicator, communicator.rank, communicator.size
        self.timeout = 30.0
        self.stop_signal = 0  # the first that any rank has had. Setting it tells the others
        self.last_words: Callable[[Failure], None] = say_last_words
        self._silences = dict.fromkeys([0] if self._rank else range(1, self._size), 0.0)
        self._listening = set(self._silences)  # the peers that we have not said goodbye to
        self._talking = set(self._silences)  # those that have not said it to us
        self._sends: deque[MPI.Request] = deque()
        self._guards, self._told_signal, self._leaving = 0, 0, False
        self._own_failure: Failure | None = None
        self._failures: dict[int, Failure] = {}
        self._deadline = float("inf")
        self._verdict: Failure | None = None
        self._judged = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="netconf-watchdog", daemon=True)
        self._thread.start()
        atexit.register(self._leave)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Surrounds what all ranks do together. An error in it is raised on all of them, or else ends them."""
        self._guards += 1
        try:
            yield
        except Interrupted:  # which the ranks have agreed on
            raise
        except BaseException as error:
            if self._guards > 1:
                raise
            self._judged.clear()
            self.report(error)
            self._judged.wait()
            assert self._verdict
            raise self._verdict.as_error() from None
        finally:
            self._guards -= 1

    def report(self, error: BaseException) -> None:
        self._own_failure = Failure.of(error)

    def _leave(self) -> None:
        self._leaving = True
        self._thread.join(self.timeout)

    def _send(self, **notice: Any) -> None:
        for peer in self._listening:
            self._sends.append(self._communicator.Isend(json.dumps(notice).encode(), peer))

    def _watch(self) -> None:
        try:
            before = next_beat = time.monotonic()
            while self._talking or self._failures or not self._leaving:
                time.sleep(_POLL_SECONDS)
                self._receive()
                self._pass_on()
                if (now := time.monotonic()) >= next_beat:
                    self._send()
                    next_beat = now + _BEAT_SECONDS
                self._judge(now, min(now - before, _BEAT_SECONDS))  # a job that was suspended has not been silent
                before = now
        except MPI.Exception as error:
            self._abort(Failure.of(RunError(f"MPI failed: {error}")).on_rank(self._rank))

    def _receive(self) -> None:
        while self._sends and self._sends[0].Test():
            self._sends.popleft()
        status = MPI.Status()
        while message := self._communicator.Improbe(status=status):
            message.Recv(text := bytearray(status.Get_count()))
            notice, peer = json.loads(text), status.source
            self._silences[peer] = 0
            self.stop_signal = self.stop_signal or notice.get("stop", 0)
            if "failure" in notice:
                self._failures[peer] = Failure(*notice["failure"])
            if "verdict" in notice:
                self._accept(Failure(*notice["verdict"]))
            if "goodbye" in notice:
                self._talking.discard(peer)
                self._say_goodbye({peer})

    def _say_goodbye(self, peers: set[int]) -> None:
        """It is the last notice either way, so that none is left unread when MPI ends."""
        for peer in peers & self._listening:
            self._communicator.Send(b'{"goodbye": true}', peer)
        self._listening -= peers

    def _pass_on(self) -> None:
        if (number := self.stop_signal) and not self._told_signal:
            self._send(stop=number)
        self._told_signal = number
        if failure := self._own_failure:
            self._own_failure = None
            if self._rank:
                self._send(failure=failure)
            else:
                self._failures[0] = failure
        if self._leaving:
            self._say_goodbye(set(self._listening))

    def _accept(self, verdict: Failure) -> None:
        self._verdict, self._failures, self._deadline = verdict, {}, float("inf")
        self._judged.set()

    def _judge(self, now: float, seconds: float) -> None:
        if self._failures:
            self._deadline = min(self._deadline, now + _GRACE_SECONDS)
            rank, first = next(iter(self._failures.items()))
            is_common = len(self._failures) > 1 and all(each == first for each in self._failures.values())
            verdict = first if is_common else first.on_rank(rank)
            if len(self._failures) == self._size:
                self._send(verdict=verdict)
                self._accept(verdict)
            elif now > self._deadline:
                self._abort(verdict)
        for peer in self._silences:
            self._silences[peer] = silence = (self._silences[peer] + seconds) * bool(self._guards)
            if silence > self.timeout + _TURN_SECONDS * (self._rank > 1):
                text = f"no word from rank {peer} for {self.timeout:g} s: it has ended, or the link to it is down"
                self._abort(Failure(1, [f"{text}; {RESUME}"]).on_rank(self._rank))

    def _abort(self, failure: Failure) -> NoReturn:
        with suppress(OSError):
            self.last_words(failure)
        time.sleep(_FLUSH_SECONDS)
        threading.Timer(_GRACE_SECONDS, os._exit, [failure.status]).start()  # the launcher may be out of reach too
        MPI.COMM_WORLD.Abort(failure.status)
