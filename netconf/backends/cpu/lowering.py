"""From operations to stages of kernel launches."""

from collections.abc import Iterator, Sequence

from netconf.backends.cpu.emit.kernel import Stage
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.tasks import lower_map
from netconf.backends.cpu.portions import InPortions
from netconf.backends.cpu.products.convolution import lower_convolution
from netconf.backends.cpu.products.epilogue import Joined, result_matrix
from netconf.backends.cpu.products.matmul import Multiplier
from netconf.backends.cpu.products.stages import Result
from netconf.backends.cpu.products.weight_gradient import lower_weight_gradient
from netconf.plan.ops import Convolution, HostCall, Map, MatMul, Op


def lower_ops(target: Target, ops: Sequence[Op]) -> Iterator[tuple[Op, list[Stage]]]:
    parts = [(op.product, op.epilogue) if isinstance(op, Joined) else (op, None) for op in ops]
    multiplier = Multiplier(target, [main for main, _ in parts])
    for op, (main, epilogue) in zip(ops, parts):
        match main:
            case Map():
                yield op, list(lower_map(target, main))
            case MatMul():
                yield op, list(multiplier.lower(main, Result(result_matrix(main), epilogue)))
            case Convolution(result="w"):
                yield op, list(lower_weight_gradient(target, main))
            case Convolution():
                yield op, list(lower_convolution(target, main, Result(result_matrix(main), epilogue)))
            case HostCall() | InPortions():
                yield op, [[]]  # a stage without tasks, at which the threads hand back to Python
            case _:
                raise NotImplementedError(op)
        multiplier.forget(op.writes)
