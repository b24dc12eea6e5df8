"""Teams whose workers are threads, which tests can start by the hundred."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netconf.api.devices import open_backend
from netconf.api.opening import open_job
from netconf.cluster.learner import TeamLearner
from netconf.net.graph import Graph, new_store
from netconf.plan.team import Team
from netconf.train.learner import Learner

_PATIENCE_SECONDS = 60


class ThreadTeam(Team):
    """Stricter than MPI: a result holds NaNs until it is finished, and a source must stay as it was until then."""

    def __init__(self, rank, barrier, board):
        self.rank, self.size, self.barrier, self._board = rank, barrier.parties, barrier, board
        self._started, self.sent = {}, []

    def _share(self, value):
        self._board[self.rank] = value
        self.barrier.wait(_PATIENCE_SECONDS)
        everyone = list(self._board)
        self.barrier.wait(_PATIENCE_SECONDS)
        return everyone

    def gather(self, value):
        return [json.loads(text) for text in self._share(json.dumps(value))]

    def start(self, pattern, source, result):
        patterns, sources = zip(*self._share((pattern, source.copy())))
        assert set(patterns) == {pattern} and not np.shares_memory(source, result)
        self.sent.append((pattern, source.size))
        self._started[id(result)] = pattern, source, np.stack(sources)
        result[:] = np.nan

    def finish(self, result):
        pattern, source, sources = self._started.pop(id(result))
        assert source.tobytes() == sources[self.rank].tobytes() and np.isnan(result).all()
        with np.errstate(all="ignore"):  # padding holds anything
            whole = sources.ravel() if pattern == "all_gather" else sources.sum(axis=0)
        result[:] = np.split(whole, self.size)[self.rank] if pattern == "reduce_scatter" else whole


def thread_teams(size):
    barrier, board = threading.Barrier(size), [None] * size
    return [ThreadTeam(rank, barrier, board) for rank in range(size)]


def on_team(size, work):
    """What `work(team)` gives on each worker."""

    def guarded(team):
        try:
            return work(team)
        except BaseException:
            team.barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(guarded, team) for team in thread_teams(size)]
    for error in (future.exception() for future in futures):
        if error and not isinstance(error, threading.BrokenBarrierError):
            raise error
    return [future.result() for future in futures]


def open_learner(path, device, team=None, overrides=()):
    job = open_job(path, overrides).job.conf
    graph = Graph(job, "train", new_store(job, open_backend(device, job, threads=1)))
    return TeamLearner(graph, team) if team else Learner(graph)


def training_results(learner, feeds):
    """Each step's metrics, and then the parameters and the updater's state."""
    results, read = {}, learner.graph.backend.read
    for step, feed in enumerate(feeds):
        learner.advance(feed)
        results |= {f"{name} at step {step}": value for name, value in learner.take_metrics()[-1].values().items()}
    learner.gather_state()
    for param, state in learner.updater.state.items():
        results |= {f"{slot} of {param.name}": read(tensor) for slot, tensor in state.items()}
    return results | {name: param.value for name, param in learner.graph.params.items()}
