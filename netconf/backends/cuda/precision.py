"""bfloat16 for products and convolutions. Parameters, updater state and all other arithmetic stay in float32.

The conversions are maps like any other, so they fuse into the kernels before and after.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from netconf.plan.ops import Convolution, Map, MatMul, Op
from netconf.plan.tensor import Buffer, Tensor


def _short_twin(tensor: Tensor) -> Tensor:
    return replace(tensor, buffer=Buffer(tensor.size, "bfloat16"), offset=0)


def with_bfloat16_products(ops: Sequence[Op]) -> Iterator[Op]:
    copies: dict[Buffer, dict[tuple[int, int], Buffer]] = {}  # of each buffer's spans, until it is next written
    for op in ops:
        if isinstance(op, MatMul | Convolution):
            operands = {}
            for name in "ab" if isinstance(op, MatMul) else "xwy".replace(op.result, ""):
                tensor: Tensor = getattr(op, name)
                spans, span, short = (
                    copies.setdefault(tensor.buffer, {}),
                    (tensor.offset, tensor.size),
                    _short_twin(tensor),
                )
                if span not in spans:
                    spans[span] = short.buffer
                    pair = (short, tensor) if tensor.rank > 2 or tensor.is_stored((0, 1)) else (short.T, tensor.T)
                    yield replace(Map.assigning(pair), origin=op.origin)
                operands[name] = replace(short, buffer=spans[span])
            yield from _with_operands(op, operands)
        else:
            yield op
        for buffer in op.writes:
            copies.pop(buffer, None)


def _with_operands(op: MatMul | Convolution, operands: dict) -> Iterator[Op]:
    if isinstance(op, MatMul):
        yield replace(op, **operands)
        return
    result = getattr(op, op.result)  # cuDNN writes the type that it reads
    operands[op.result] = _short_twin(result)
    yield replace(op, **operands)
    yield replace(Map.assigning((result, operands[op.result])), origin=op.origin)
