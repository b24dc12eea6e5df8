"""A test whose batches a team's workers take in turn."""

from collections.abc import Callable, Sequence

from netconf.layers.dynamic import DataShaped
from netconf.layers.outputs import Output
from netconf.net.graph import Graph
from netconf.net.metrics import Means
from netconf.plan.team import Team
from netconf.train.evaluator import Evaluator
from netconf.train.signals import Interrupted
from netconf.train.watching import Watcher


class TeamEvaluator(Evaluator):
    """Every worker gets the whole test's metrics."""

    def __init__(self, graph: Graph, name: str | None, team: Team, stop_signal: Callable[[], int]) -> None:
        super().__init__(graph, name)
        self._team, self._stop_signal = team, stop_signal
        self._needs_every_batch = graph.generates or any(isinstance(each, Output | DataShaped) for each in graph.layers)

    def _check_alone(self) -> None:
        if number := self._stop_signal():
            raise Interrupted(number)

    def evaluate(
        self, step: int, between_batches: Callable[[], None] = lambda: None, watchers: Sequence[Watcher] = ()
    ) -> dict[str, float]:
        """The workers run different numbers of batches, so they agree on an interruption only afterwards."""
        team, own, number = self._team, Means(), 0
        turns = 1 if team.largest(bool(watchers) or self._needs_every_batch) else team.size
        try:
            if team.rank < turns:
                own = self.measure(step, self._check_alone, watchers, team.rank, turns)
        except Interrupted as request:
            number = request.signal_number
        numbers, sums = zip(*team.gather([number, own.sums]))
        if any(numbers):
            raise Interrupted(max(numbers))
        return Means.of(map(Means, sums)).values()
