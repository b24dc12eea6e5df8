"""Which slice of the parameters each worker of a team updates, and the transfers to and from those slices."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from netconf.cluster.respread import join
from netconf.layers.param import Param
from netconf.plan.collectives import start
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.team import Portion, Team
from netconf.plan.tensor import Tensor

_LEAST_IN_A_BUCKET, _MOST_BUCKETS = 1 << 16, 8
_ALIGNMENT = 16  # elements


def flat(tensor: Tensor) -> Tensor:
    return tensor.recast((tensor.size,))


class Piece(NamedTuple):
    """A stretch of a parameter, in stored order."""

    start: int
    length: int

    def of(self, tensor: Tensor) -> Tensor:
        return flat(tensor).narrow(0, self.start, self.length)


def end_to_end(lengths: Mapping[Param, int]) -> dict[Param, Piece]:
    starts = itertools.accumulate(lengths.values(), initial=0)
    return {param: Piece(first, length) for (param, length), first in zip(lengths.items(), starts)}


class Bucket:
    """Parameters that travel end to end in one message, of which each worker owns an equal chunk."""

    def __init__(self, params: Sequence[Param], team: Team) -> None:
        self.params, self._team = params, team
        self._places = end_to_end({param: param.tensor.size for param in params})
        self._used = sum(param.tensor.size for param in params)
        self._chunk = -(-self._used // (team.size * _ALIGNMENT)) * _ALIGNMENT
        self.pieces: dict[Param, Piece] = {}
        for param, place in self._places.items():
            first = team.rank * self._chunk - place.start
            if (length := min(first + self._chunk, place.length) - max(first, 0)) > 0:
                self.pieces[param] = Piece(max(first, 0), length)
        self._in_chunk = end_to_end({param: piece.length for param, piece in self.pieces.items()})

    @staticmethod
    def _packed(plan: Plan, size: int, parts: Mapping[Piece, Tensor]) -> Tensor:
        message, used = Tensor.new((size,)), sum(place.length for place in parts)
        for place, tensor in parts.items():
            plan.assign(place.of(message), flat(tensor))
        if used < size:
            plan.assign(message.narrow(0, used, size - used), 0)
        return message

    def start_summing(self, plan: Plan, gradients: Mapping[Param, Tensor]) -> Callable[[], dict[Param, Tensor]]:
        """Gives the function that waits for the sums of this worker's pieces."""
        parts = {place: gradients[param] for param, place in self._places.items()}
        message = self._packed(plan, self._chunk * self._team.size, parts)
        chunk, wait = start(plan, self._team, "reduce_scatter", message)
        plan.keep(chunk)  # a worker that owns only padding must still take part

        def finish() -> dict[Param, Tensor]:
            wait()
            return {param: place.of(chunk) for param, place in self._in_chunk.items()}

        return finish

    def start_spreading(self, plan: Plan, tensors: Mapping[Param, Tensor]) -> Callable[[], None]:
        """Gives the function that fills in the other workers' pieces of `tensors`."""
        parts = {self._in_chunk[param]: piece.of(tensors[param]) for param, piece in self.pieces.items()}
        message, wait = start(plan, self._team, "all_gather", self._packed(plan, self._chunk, parts))

        def finish() -> None:
            wait()
            for param, place in self._places.items():
                plan.assign(flat(tensors[param]), place.of(message))

        return finish


def _in_buckets(params: Sequence[Param]) -> Iterator[list[Param]]:
    enough = max(sum(param.tensor.size for param in params) // _MOST_BUCKETS, _LEAST_IN_A_BUCKET)
    bucket: list[Param] = []
    size = 0
    for param in params:
        bucket.append(param)
        if (size := size + param.tensor.size) >= enough:
            yield bucket
            bucket, size = [], 0
    if bucket:
        yield bucket


class Slices:
    """`params` come in the order in which their gradients are ready.

    Those `by_features` need no bucket: a worker has the whole gradient of its part, and uses no other part.
    """

    def __init__(self, params: Sequence[Param], by_features: Mapping[Param, Portion], team: Team) -> None:
        self.buckets = [Bucket(each, team) for each in _in_buckets([p for p in params if p not in by_features])]
        self.by_features = {
            param: Portion(team, 0, tuple(bound * (param.tensor.size // portion.total) for bound in portion.bounds))
            for param, portion in by_features.items()
        }
        self.pieces = {param: piece for bucket in self.buckets for param, piece in bucket.pieces.items()}
        self.pieces |= {param: Piece(portion.start, portion.length) for param, portion in self.by_features.items()}

    def spread_buckets(self, plan: Plan, tensors: Mapping[Param, Tensor]) -> None:
        plan.origin = Origin("", "update")
        for finish in [bucket.start_spreading(plan, tensors) for bucket in self.buckets]:
            finish()

    def spread_features(self, plan: Plan, tensors: Mapping[Param, Tensor]) -> None:
        for param, portion in self.by_features.items():
            join(plan, portion, self.pieces[param].of(tensors[param]), flat(tensors[param]))
