"""Lowering a matrix product. The right operand is read as vectors, so one of the two may have to be transposed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from netconf.backends.cpu.emit.kernel import Stage, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.tasks import assign
from netconf.backends.cpu.products.packing import Packed
from netconf.backends.cpu.products.product import Product
from netconf.backends.cpu.products.stages import Result, lower_product
from netconf.backends.cpu.products.tiles import panels_across, tile_cost
from netconf.plan.ops import MatMul, Op
from netconf.plan.tensor import Buffer, Tensor

_COPY_COST = 2.0  # of packing one float, in vector multiplies
_ROWS_WORTH_PACKING = 128


def _has_rows(matrix: Tensor) -> bool:
    return matrix.strides[1] == 1 or matrix.shape[1] == 1


class Multiplier:
    """A right operand that several products share, as the time steps of a recurrent layer do, is packed only once."""

    def __init__(self, target: Target, ops: Sequence[Op]) -> None:
        self._target, self._uses = target, Counter(op.b for op in ops if isinstance(op, MatMul))
        self._packed: dict[Buffer, dict[Tensor, Packed]] = {}

    def forget(self, written: Iterable[Buffer]) -> None:
        for buffer in written:
            self._packed.pop(buffer, None)

    def lower(self, op: MatMul, result: Result) -> Iterator[Stage]:
        out, a, b = op.out, op.a, op.b
        if self._cost(a, b) <= self._cost(b.T, a.T) + _COPY_COST * out.size:
            yield from self._multiply(out, a, b, result)
        else:
            transposed = Tensor.row_major(out.T.shape)
            yield from self._multiply(transposed, b.T, a.T)
            yield from assign(self._target, out, transposed.T)
            yield from result.unfused_stages(self._target)

    def _cost(self, a: Tensor, b: Tensor) -> float:
        multiplying = a.shape[1] * tile_cost(self._target, a.shape[0], panels_across(self._target, b.shape[1]))
        if not _has_rows(a) and a.size > self._target.cached_floats:
            multiplying += _COPY_COST * a.size / 2  # each step of depth fetches another line
        return multiplying + (0 if _has_rows(b) else _COPY_COST * b.size / max(self._uses[b], 1))

    def _multiply(self, out: Tensor, a: Tensor, b: Tensor, result: Result | None = None) -> Iterator[Stage]:
        target, (rows, depth), columns = self._target, a.shape, b.shape[1]
        if _has_rows(b) and (rows * max(self._uses[b], 1) < _ROWS_WORTH_PACKING or columns <= target.widest):
            right, step, panels = b.buffer, b.strides[0], panels_across(target, columns, b=b.offset)
            walks_b = columns > target.widest and b.size > target.cached_floats
        else:
            known = self._packed.setdefault(b.buffer, {})
            if b not in known:
                known[b] = Packed(target, b.split(0, 1))
                yield from known[b].stages()
            right, step, panels = known[b].buffer, known[b].width, known[b].panels()
            walks_b = False
        product = Product(
            a=a.buffer,
            a_rows=offsets((rows, a.strides[0])) + a.offset,
            a_depth=offsets((depth, a.strides[1])),
            b=right,
            b_depth=offsets((depth, step)),
            c=out.buffer,
            c_rows=offsets((rows, columns)),
            panels=panels,
            walks_b=walks_b,
        )
        yield from lower_product(target, product, result)
