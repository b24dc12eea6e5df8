"""A signal to any rank, turned into a stop of all ranks at one step."""

import time
from types import FrameType

from netconf.cluster.asynchronous import AsynchronousLearner
from netconf.cluster.watchdog import Watchdog
from netconf.plan.team import Team
from netconf.train.signals import Interrupted, StopRequest

_CATCH_UP_SECONDS = 10  # Slurm kills 30 s after its SIGTERM


class TeamStop(StopRequest):
    def __init__(self, watchdog: Watchdog, team: Team) -> None:
        super().__init__()
        self._watchdog, self._team = watchdog, team

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._watchdog.stop_signal = self._watchdog.stop_signal or number

    def urgent_signal(self) -> int:
        """The signal for which this rank should break off a test, or 0."""
        return self._watchdog.stop_signal

    def check(self) -> None:
        if number := self._team.largest(self._watchdog.stop_signal):
            raise Interrupted(number)


class GroupsStop(TeamStop):
    """Worker groups that are behind first catch up with the furthest, for as long as a signal can be left waiting."""

    def __init__(self, watchdog: Watchdog, learner: AsynchronousLearner) -> None:
        super().__init__(watchdog, learner.team)
        self._learner = learner
        self._deadline: float | None = None

    def urgent_signal(self) -> int:
        if not (number := self._watchdog.stop_signal):
            return 0
        self._deadline = self._deadline or time.monotonic() + _CATCH_UP_SECONDS
        return number if time.monotonic() >= self._deadline else 0

    def check(self) -> None:
        try:
            super().check()
        except Interrupted:
            is_late = self._team.largest(self.urgent_signal())
            if self._learner.step >= self._learner.furthest_step() or is_late:
                self._learner.finish()  # so that the checkpoint has every group's updates
                raise
