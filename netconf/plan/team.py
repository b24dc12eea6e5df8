"""Workers that run one plan each, in step, and the portion of a tensor that each of them has."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from netconf.plan.expr import Expr
from netconf.plan.tensor import Shape, Tensor

# As in MPI, with parts of one size: every worker's part; the sum; or this worker's part of the sum.
Pattern: TypeAlias = Literal["all_gather", "all_reduce", "reduce_scatter"]


class Team(ABC):
    """All its workers must ask for the same things in the same order."""

    rank: int
    size: int

    @abstractmethod
    def start(self, pattern: Pattern, source: np.ndarray, result: np.ndarray) -> None:
        """The arrays are flat, and must be left alone until `finish`."""

    @abstractmethod
    def finish(self, result: np.ndarray) -> None:
        """Returns when the transfer into `result` is complete."""

    @abstractmethod
    def gather(self, value: Any) -> list[Any]:
        """Each worker's `value`, which is anything that JSON can hold."""

    def largest(self, number: int) -> int:
        """Of all the workers'. It is quick enough for every step."""
        self.start("all_gather", np.array([number], np.float32), numbers := np.empty(self.size, np.float32))
        self.finish(numbers)
        return int(numbers.max())


def even_bounds(total: int, parts: int) -> tuple[int, ...]:
    """Where each part starts, and the last ends."""
    return tuple(-(-total * part // parts) for part in range(parts + 1))


@dataclass(frozen=True)
class Portion:
    """A worker's stretch of axis `dim`. An axis that stacks time steps has such a stretch in each."""

    team: Team
    dim: int
    bounds: tuple[int, ...]

    @property
    def start(self) -> int:
        return self.bounds[self.team.rank]

    @property
    def length(self) -> int:
        return self.lengths[self.team.rank]

    @property
    def lengths(self) -> list[int]:
        return [end - start for start, end in itertools.pairwise(self.bounds)]

    @property
    def total(self) -> int:
        return self.bounds[-1]

    @property
    def share(self) -> float:
        return self.length / self.total

    def _resized(self, shape: Shape, size: Callable[[int], int]) -> Shape:
        return tuple(size(each) if dim == self.dim else each for dim, each in enumerate(shape))

    def part_shape(self, whole: Shape, length: int | None = None) -> Shape:
        return self._resized(whole, lambda size: size // self.total * (length or self.length))

    def whole_shape(self, part: Shape) -> Shape:
        return self._resized(part, lambda size: size // self.length * self.total)

    def whole_indices(self, indices: Sequence[Expr]) -> list[Expr]:
        """Where an element of this worker's part lies in the whole."""
        index = indices[self.dim]
        moved = index + self.start + index // self.length * (self.total - self.length)
        return [moved if dim == self.dim else each for dim, each in enumerate(indices)]

    def stretch(self, tensor: Tensor, period: int, start: int, length: int) -> Tensor:
        """`length` from `start` of each `period` along the axis."""
        if (steps := tensor.shape[self.dim] // period) == 1:
            return tensor.narrow(self.dim, start, length)
        return tensor.split(self.dim, steps).narrow(self.dim + 1, start, length)

    def within(self, whole: Tensor, rank: int) -> Tensor:
        """A worker's part, as a view of the whole."""
        return self.stretch(whole, self.total, self.bounds[rank], self.lengths[rank])

    def aligned(self, part: Tensor) -> Tensor:
        """This worker's part, with the axes of `within`."""
        return self.stretch(part, self.length, 0, self.length)
