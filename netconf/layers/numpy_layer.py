"""The base of a user's own layer, which is public as `netconf.Layer`."""

import functools
import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from netconf.config.errors import Error, RunError
from netconf.config.section import Section
from netconf.config.tree import printable
from netconf.config.user_fields import UserFields
from netconf.layers.arrays import as_numbers
from netconf.layers.layer import Context, Layer
from netconf.layers.param import Param, Role
from netconf.plan.ops import HostCall
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


def describe_exception(error: BaseException, file: str) -> str:
    """The exception, and the last line of the user's `file` that led to it."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{error!r} at {printable(Path(file).name)}:{lines[-1]}" if lines else repr(error)


def _fault(method: Callable[..., Any], error: Exception) -> str:
    file = method.__code__.co_filename if hasattr(method, "__code__") else ""
    return f"raised {describe_exception(error, file)}"


def _blaming_the_layer(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def guarded(self: Layer, *arguments: Any) -> None:
        try:
            method(self, *arguments)
        except Error:
            raise
        except Exception as error:
            raise self.spec.error(f"{method.__name__} {_fault(method, error)}") from error

    return guarded


class NumpyLayer(Layer):
    """`forward` and `backward` get the sources and then the parameters as arrays, in the job's axis order.

    They are opaque steps of the plan: nothing fuses with them, and on a GPU their arrays are copied to and fro. A
    subclass may instead record formulas in `compute_feature` and `compute_gradient`, as the built-in layers do.
    """

    conf_field = "user_conf"
    source_count = (1, math.inf)
    _fields: ClassVar[UserFields]

    class Fields:
        """A subclass declares here, with types and defaults, what `user_conf` may hold. `self.conf` has the values."""

    def __init_subclass__(cls) -> None:
        cls._fields = UserFields(cls.Fields, f"{cls.__name__}.Fields")
        for name in {"setup", "compute_feature", "compute_gradient"}.intersection(vars(cls)):
            setattr(cls, name, _blaming_the_layer(vars(cls)[name]))

    def __init__(self, spec: Section, context: Context) -> None:
        super().__init__(spec, context)
        self.conf = self._fields.read(spec.user_conf)

    def forward(self, *arrays: np.ndarray) -> Any:
        """The output, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def backward(self, *arrays: np.ndarray) -> Any:
        """From each output's gradient and then `forward`'s arguments, the gradient of each argument, or None for 0."""
        raise NotImplementedError(f"{type(self).__name__} has no backward")

    def add_constant_param(self, name: str, shape: Shape, value: float = 0) -> Param:
        """A parameter that starts at `value`, unless the job gives it an `init`."""
        return self.add_param(Role(name, value), tuple(shape))

    def add_random_param(self, name: str, shape: Shape, fan_in: int) -> Param:
        """A weight with He initialisation for outputs that each sum `fan_in` terms, unless the job has an `init`."""
        return self.add_param(Role(name, fan_in=fan_in), tuple(shape))

    def compute_feature(self, plan: Plan) -> None:
        blobs = [each.labels if i == self.label_source and each.labels else each for i, each in enumerate(self.sources)]
        self._arguments = (*(blob.tensor for blob in blobs), *(param.use(plan) for param in self.params))
        self._record(plan, "forward", self._arguments, tuple(blob.tensor for blob in self.outputs))

    def compute_gradient(self, plan: Plan) -> None:
        gradients = tuple(tensor.twin() for tensor in self._arguments)
        given = (plan.gradient(blob.tensor) for blob in self.outputs)
        self._record(plan, "backward", (*given, *self._arguments), gradients)
        for source, gradient in zip(self._arguments[: len(self.sources)], gradients):
            plan.add_gradient(source, gradient)
        for param, gradient in zip(self.params, gradients[len(self.sources) :]):
            param.add_gradient(plan, gradient)

    def _record(self, plan: Plan, method: str, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
        plan.add(HostCall(functools.partial(self._call, method, [each.shape for each in outputs]), inputs, outputs))

    def _call(self, method: str, shapes: Sequence[Shape], *arrays: np.ndarray) -> list[np.ndarray]:
        try:
            returned = getattr(self, method)(*arrays)
        except Exception as error:
            raise RunError(f"layer {self.name!r}: {method} {_fault(getattr(self, method), error)}") from error
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) != len(shapes):
            raise self.spec.error(f"{method}: expected {len(shapes)} arrays, found {len(results)}")
        if method == "backward" and returned is not None:  # a lone None is more likely a forgotten return
            results = tuple(np.zeros(shape) if each is None else each for each, shape in zip(results, shapes))
        checked = [as_numbers(result, f"layer {self.name!r}: {method}") for result in results]
        for array, shape in zip(checked, shapes):
            if array.shape != shape:
                raise self.spec.error(f"{method}: expected shape {shape}, found {array.shape}")
        return checked
