"""The algebra of Winograd's minimal filters (Lavin and Gray, 2016), along one axis.

`outputs` results of a kernel with `taps` weights need only `outputs + taps - 1` products:

    y = to_outputs @ ((from_weights @ w) * (from_inputs @ x))
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# For each count of products, the points other than 0 and infinity. With six, these err a third as much as 1 and 2 do.
_POINTS = {1: (), 4: (1,), 6: (0.75, 1.5), 8: (0.5, 1, 2)}
PRODUCT_COUNTS = tuple(_POINTS)


class Filter(NamedTuple):
    from_inputs: Matrix
    from_weights: Matrix
    to_outputs: Matrix


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))


@functools.cache
def minimal_filter(outputs: int, taps: int) -> Filter:
    """Evaluates polynomials at the points, and interpolates their product."""
    count = outputs + taps - 1
    if count == 1:
        return Filter(((1.0,),), ((1.0,),), ((1.0,),))
    points = np.array([0, *(sign * point for point in _POINTS[count] for sign in (1, -1))])
    others = [np.delete(points, i) for i in range(len(points))]
    from_inputs = [*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]]
    scales = np.array([*(np.prod(point - roots) for point, roots in zip(points, others)), 1])

    def powers(size: int) -> np.ndarray:
        return np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])

    matrices = np.array(from_inputs), powers(taps) / scales[:, None], powers(outputs).T
    return Filter(*(tuple(map(tuple, matrix.tolist())) for matrix in matrices))


def apply_along_axes(matrices: Sequence[Matrix], values: Sequence[Any]) -> list[Any]:
    """Applies one matrix along each axis of a block of values in row-major order."""
    block = np.empty(len(values), object)
    for i, value in enumerate(values):
        block[i] = value
    block = block.reshape([len(matrix[0]) for matrix in matrices])
    for dim, matrix in reversed(list(enumerate(matrices))):
        lines = np.moveaxis(block, dim, -1)
        result = np.empty((*lines.shape[:-1], len(matrix)), object)
        for line in np.ndindex(lines.shape[:-1]):
            for i, value in enumerate(_apply(np.array(matrix), list(lines[line]))):
                result[*line, i] = value
        block = np.moveaxis(result, -1, dim)
    return list(block.ravel())


def _apply(matrix: np.ndarray, values: list[Any]) -> list[Any]:
    """Opposite points give two rows, or two columns, that differ only in signs. They share their work."""
    for i, j in _mirrored(matrix.T):
        values[i], values[j] = values[i] + values[j], values[i] - values[j]
        matrix[:, i], matrix[:, j] = (matrix[:, i] + matrix[:, j]) / 2, (matrix[:, i] - matrix[:, j]) / 2
    results = {}
    for i, j in _mirrored(matrix):
        even, odd = _dot((matrix[i] + matrix[j]) / 2, values), (matrix[i] - matrix[j]) / 2
        scale = float(odd[np.flatnonzero(odd)[-1]])
        results[i], results[j] = (_dot([1, sign * scale], [even, _dot(odd / scale, values)]) for sign in (1, -1))
    return [results[i] if i in results else _dot(row, values) for i, row in enumerate(matrix)]


def _mirrored(rows: np.ndarray) -> list[tuple[int, int]]:
    return [
        (i, j)
        for (i, a), (j, b) in itertools.pairwise(enumerate(rows))
        if np.array_equal(abs(a), abs(b)) and (a + b).any() and (a - b).any()
    ]


def _dot(factors: Any, values: Sequence[Any]) -> Any:
    terms = sorted(((float(f), value) for f, value in zip(factors, values) if f), key=lambda term: term[0] != 1)
    return functools.reduce(operator.add, (value if factor == 1 else value * factor for factor, value in terms))
