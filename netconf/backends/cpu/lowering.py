"""From operations to stages of kernel launches."""

import functools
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
from netconf.backends.cpu.repeats import Repeats
from netconf.plan.ops import Convolution, HostCall, Map, MatMul, Op


def lower_ops(target: Target, ops: Sequence[Op]) -> Iterator[tuple[Op, list[Stage]]]:
    multiplier = Multiplier(target, [_main_and_epilogue(op)[0] for op in ops])
    repeats = Repeats(functools.partial(_lower_alone, target))
    for op in ops:
        main, epilogue = _main_and_epilogue(op)
        if isinstance(main, HostCall | InPortions):
            yield op, [[]]  # a stage without tasks, at which the threads hand back to Python
        elif isinstance(main, MatMul):
            yield op, list(multiplier.lower(main, Result(result_matrix(main), epilogue)))
        else:
            yield op, repeats.lower(op)
        multiplier.forget(op.writes)


def _main_and_epilogue(op: Op) -> tuple[Op, Map | None]:
    return (op.product, op.epilogue) if isinstance(op, Joined) else (op, None)


def _lower_alone(target: Target, op: Op) -> Iterator[Stage]:
    """For an operation whose stages owe nothing to those before it."""
    main, epilogue = _main_and_epilogue(op)
    match main:
        case Map():
            return lower_map(target, main)
        case Convolution(result="w"):
            return lower_weight_gradient(target, main)
        case Convolution():
            return lower_convolution(target, main, Result(result_matrix(main), epilogue))
    raise NotImplementedError(op)
