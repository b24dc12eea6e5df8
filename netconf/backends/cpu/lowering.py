"""From operations to stages of kernel launches."""

from collections.abc import Iterator, Sequence

from netconf.backends.cpu.convolution import lower_convolution
from netconf.backends.cpu.epilogue import with_epilogues
from netconf.backends.cpu.kernel import Stage
from netconf.backends.cpu.maps import lower_map
from netconf.backends.cpu.matmul import Multiplier
from netconf.backends.cpu.target import Target
from netconf.plan.ops import Convolution, HostCall, Map, MatMul, Op
from netconf.plan.tensor import Buffer


def lower_ops(target: Target, ops: Sequence[Op], results: set[Buffer]) -> Iterator[tuple[Op, list[Stage]]]:
    multiplier = Multiplier(target, ops)
    for op, epilogue in with_epilogues(ops, results, target.lanes):
        match op:
            case Map():
                yield op, list(lower_map(target, op))
            case MatMul():
                yield op, list(multiplier.lower(op))
            case Convolution():
                yield op, list(lower_convolution(target, op, epilogue))
            case HostCall():
                yield op, [[]]  # a stage without tasks, at which the threads hand back to Python
            case _:
                raise NotImplementedError(op)
        multiplier.forget(op.writes)
