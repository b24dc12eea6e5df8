"""Lowering an operation only once where a net repeats it on other buffers, as the blocks of a deep net do."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from netconf.backends.cpu.emit.kernel import Argument, Chain, Launch, Shared, Stage
from netconf.backends.cpu.products.epilogue import Joined
from netconf.plan.ops import Convolution, Map, Op
from netconf.plan.tensor import Buffer


class Repeats:
    def __init__(self, lower: Callable[[Op], Iterable[Stage]]) -> None:
        self._lower = lower
        self._known: dict[Hashable, tuple[list[Buffer], list[Stage]]] = {}

    def lower(self, op: Op) -> list[Stage]:
        """For a map, or a convolution with or without its epilogue."""
        outline = _Outline()
        key = outline.of(op)
        if key not in self._known:
            self._known[key] = list(outline.buffers), list(self._lower(op))
            return self._known[key][1]
        buffers, stages = self._known[key]
        renaming = _Renaming(zip(buffers, outline.buffers))
        return [[renaming.work(work) for work in stage] for stage in stages]


class _Outline:
    """Describes an operation in full, but with numbers for its `buffers`."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, Hashable] = {}

    def of(self, op: Op) -> Hashable:
        match op:
            case Joined():
                return self.of(op.product), self.of(op.epilogue)
            case Convolution():
                tensors = ((self._buffer(t.buffer), t.shape, t.strides, t.offset) for t in (op.x, op.w, op.y))
                return op.result, op.window, *tensors
            case Map():
                return self._map(op)
        raise NotImplementedError(op)

    def _map(self, op: Map) -> Hashable:
        position = {node: i for i, node in enumerate(op.nodes)}.__getitem__
        values = (self._buffer(node.value) if node.op == "load" else node.value for node in op.nodes)
        nodes = [(node.op, node.kind, value, *map(position, node.args)) for node, value in zip(op.nodes, values)]
        stores = [(self._buffer(s.buffer), position(s.address), position(s.value), s.summed) for s in op.stores]
        return op.axes, tuple(nodes), tuple(stores)

    def _buffer(self, buffer: Buffer) -> Hashable:
        return self.buffers.setdefault(buffer, (len(self.buffers), buffer.size, buffer.dtype))


class _Renaming(dict[Buffer, Buffer]):
    """From one operation's buffers to its twin's. Any other is scratch, of which the twin gets its own."""

    def __missing__(self, scratch: Buffer) -> Buffer:
        self[scratch] = replace(scratch)
        return self[scratch]

    def work(self, work: Launch | Chain) -> Launch | Chain:
        if isinstance(work, Chain):
            return Chain(work.tasks, [step._replace(launch=self._launch(step.launch)) for step in work.steps])
        return self._launch(work)

    def _launch(self, launch: Launch) -> Launch:
        overwrites = {self[new]: [self[each] for each in old] for new, old in launch.overwrites.items()}
        return Launch(launch.variant, launch.tasks, tuple(map(self._argument, launch.arguments)), overwrites)

    def _argument(self, argument: Argument) -> Argument:
        if isinstance(argument, Shared):
            return Shared(self[argument.buffer])
        return self[argument] if isinstance(argument, Buffer) else argument
