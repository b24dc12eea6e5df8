"""An ONNX graph under construction. A value is known by its name."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from netconf.interop.inference import Inexpressible, Names
from netconf.interop.onnx.batch import FreeSizes, Size, Sizes, is_free, same_sizes, usual
from netconf.layers.blob import Blob
from netconf.layers.param import Param
from netconf.plan.tensor import Shape

Operand: TypeAlias = str | float | Sequence[int] | np.ndarray  # a value's name, or a constant


class Builder:
    def __init__(self, free: FreeSizes, reserved: Iterable[str]) -> None:
        self.scope = ""  # starts the names of new values
        self.values: dict[str, str] = {}  # for each blob so far
        self.constants: dict[str, np.ndarray] = {}
        self.makers: dict[str, NodeProto] = {}
        self.states: list[tuple[ValueInfoProto, ValueInfoProto]] = []  # optional inputs, each with its output
        self._free, self.new_name = free, Names(reserved).new
        self._nodes: list[NodeProto] = []
        self._weights: dict[tuple[Param, Shape], str] = {}

    def add(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.add_several(op, 1, *operands, **attributes)[0]

    def add_several(self, op: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """A node with `count` outputs."""
        outputs = [self.new_name(f"{self.scope}/{op}") for _ in range(count)]
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self._nodes.append(node := helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        self.makers |= dict.fromkeys(outputs, node)
        return outputs

    def publish(self, value: str, name: str) -> None:
        """Gives a value the name that users know it by."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))

    def constant(self, values: Any, name: str = "") -> str:
        """Reals become float32. Whole numbers, and an empty list of sizes, are int64."""
        array = np.asarray(values, np.int64 if np.size(values) == 0 else None)
        name = self.new_name(name or f"{self.scope}/constant")
        self.constants[name] = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        return name

    def weight(self, param: Param, shape: Shape | None = None) -> str:
        """Layers that share a parameter in one shape share it in the file too."""
        key = param.owner, param.shape if shape is None else tuple(shape)
        if key not in self._weights:
            self._weights[key] = self.constant(param.value.reshape(key[1]), param.owner.name)
        return self._weights[key]

    def shape(self, blob: Blob) -> list[Size]:
        return self._free.shape(blob.name)

    def read(self, blob: Blob, shape: Sizes | None = None) -> str:
        value = self.values[blob.name]
        return value if shape is None else self.reshape(value, shape, self.shape(blob))

    def rows(self, blob: Blob, axis: int = 1) -> str:
        """A matrix with a column for each place along the axes from `axis` on."""
        shape = self.shape(blob)
        return self.read(blob, [math.prod(shape[:axis]), math.prod(shape[axis:])])

    def reshape(self, value: str, shape: Sizes, present: Sizes | None = None) -> str:
        if present is not None and same_sizes(shape, present):
            return value
        if sum(map(is_free, shape)) == 1:
            shape = [-1 if is_free(size) else size for size in shape]
        return self.add("Reshape", value, self.sizes(shape))

    def slice(self, value: str, axes: Iterable[int], starts: Sizes, ends: Sizes) -> str:
        return self.add("Slice", value, self.sizes(starts), self.sizes(ends), list(axes))

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def filled(self, shape: Sizes, number: float = 0.0) -> str:
        return self.add("Expand", number, self.sizes(shape))

    def sizes(self, sizes: Sizes) -> str:
        """A vector of them. Those that are free are worked out from the inputs, when the model runs."""
        if not any(map(is_free, sizes)):
            return self.constant([usual(size) for size in sizes])
        return self.add("Concat", *(self._free_size(s) if is_free(s) else [usual(s)] for s in sizes), axis=0)

    def _free_size(self, size: Size) -> Operand:
        if (line := self._free.as_line(np.asarray(size))) is None:
            raise Inexpressible("a size that does not grow evenly with the batch")
        base, slopes = line
        total: Operand = [base]
        for batch, slope in zip(self._free.batches, slopes):
            name, axis = next(iter(batch.axes.items()))
            length = self.add("Shape", name, start=axis, end=axis + 1)
            total = self.add("Add", total, self.add("Div", self.add("Mul", length, slope), batch.units[name]))
        return total

    @contextmanager
    def body(self, inputs: Sequence[str], outputs: list[str]) -> Iterator[GraphProto]:
        """The nodes added inside go into a graph of their own, for a loop. Fill `outputs` before leaving."""
        outer, self._nodes, graph = self._nodes, [], GraphProto(name=self.new_name(f"{self.scope}/body"))
        try:
            yield graph
            graph.node.extend(self._nodes)
            graph.input.extend(map(declared, inputs))
            graph.output.extend(map(declared, outputs))
        finally:
            self._nodes = outer

    def finish(self, graph: GraphProto) -> None:
        """Fills in all that the graph's outputs depend on."""
        needed, kept = {output.name for output in graph.output}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                inner = [each for attribute in node.attribute for each in attribute.g.node]
                needed.update(*(each.input for each in (node, *inner)))
                kept.append(node)
        graph.node.extend(reversed(kept))
        graph.initializer.extend(
            numpy_helper.from_array(a, name) for name, a in self.constants.items() if name in needed
        )


def declared(name: str, shape: Sequence[int | str | None] | None = None) -> ValueInfoProto:
    """An input or output of a graph. All are float32."""
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
