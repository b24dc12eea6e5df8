"""Lowering a matrix product. The right operand is read as vectors, so one of the two may have to be transposed."""

from collections.abc import Iterator

from netconf.backends.cpu.kernel import Stage, offsets
from netconf.backends.cpu.maps import assign
from netconf.backends.cpu.packing import Packed
from netconf.backends.cpu.product import Product, panels_across, tile_cost
from netconf.backends.cpu.target import Target
from netconf.plan.ops import MatMul
from netconf.plan.tensor import Tensor

_COPY_COST = 2.0  # of packing one float, in vector multiplies
_ROWS_WORTH_PACKING = 128


def lower_matmul(target: Target, op: MatMul) -> Iterator[Stage]:
    out, a, b = op.out, op.a, op.b
    if _cost(target, a, b) <= _cost(target, b.T, a.T) + _COPY_COST * out.size:
        yield from _multiply(target, out, a, b)
    else:
        transposed = Tensor.row_major(out.T.shape)
        yield from _multiply(target, transposed, b.T, a.T)
        yield from assign(target, out, transposed.T)


def _has_rows(matrix: Tensor) -> bool:
    return matrix.strides[1] == 1 or matrix.shape[1] == 1


def _cost(target: Target, a: Tensor, b: Tensor) -> float:
    multiplying = a.shape[1] * tile_cost(target, a.shape[0], panels_across(target, b.shape[1]))
    return multiplying + (0 if _has_rows(b) else _COPY_COST * b.size)


def _multiply(target: Target, out: Tensor, a: Tensor, b: Tensor) -> Iterator[Stage]:
    (rows, depth), columns = a.shape, b.shape[1]
    if _has_rows(b) and (rows < _ROWS_WORTH_PACKING or columns <= target.widest):
        right, step, panels = b.buffer, b.strides[0], panels_across(target, columns, b=b.offset)
    else:
        packed = Packed(target, b.split(0, 1))
        yield from packed.stages()
        right, step, panels = packed.buffer, packed.width, packed.panels()
    a_rows, a_depth = offsets((rows, a.strides[0])) + a.offset, offsets((depth, a.strides[1]))
    product = Product(
        out.buffer, offsets((rows, columns)), a.buffer, a_rows, a_depth, right, offsets((depth, step)), panels
    )
    yield from product.stages(target)
