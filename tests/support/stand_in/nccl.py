"""`cupy.cuda.nccl` on the host, for workers that are threads."""

import os

import numpy as np

from tests.support.teams import thread_teams

_teams = {}


class Nccl:
    NCCL_FLOAT32, NCCL_SUM = 7, 0

    class NcclError(RuntimeError):
        pass

    def __init__(self, gpu):
        self._gpu = gpu

    def get_unique_id(self):
        return os.urandom(128)

    def NcclCommunicator(self, size, identity, rank):
        self._gpu.outside_capture("making a communicator")
        return _Communicator(self._gpu, _teams.setdefault(identity, thread_teams(size))[rank])


class _Communicator:
    def __init__(self, gpu, team):
        self._gpu, self._team = gpu, team

    def _enqueue(self, pattern, spans, datatype, stream):
        assert datatype == Nccl.NCCL_FLOAT32
        source, result = (self._gpu.array(address, np.float32, (count,), (1,)) for address, count in spans)
        self._gpu.counts["NCCL call"] += 1
        self._gpu.enqueue(stream, lambda: (self._team.start(pattern, source, result), self._team.finish(result)))

    def allGather(self, source, result, count, datatype, stream):
        self._enqueue("all_gather", [(source, count), (result, count * self._team.size)], datatype, stream)

    def allReduce(self, source, result, count, datatype, op, stream):
        assert op == Nccl.NCCL_SUM
        self._enqueue("all_reduce", [(source, count), (result, count)], datatype, stream)

    def reduceScatter(self, source, result, count, datatype, op, stream):
        assert op == Nccl.NCCL_SUM
        self._enqueue("reduce_scatter", [(source, count * self._team.size), (result, count)], datatype, stream)
