"""A layer whose code is a Python class that the job names. Opening a job never runs it unless the user allows that."""

import contextvars
import functools
import importlib
import math
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from netconf.config.errors import RunError
from netconf.config.section import Section
from netconf.layers.dynamic import DataShaped
from netconf.layers.layer import Context, Layer
from netconf.layers.param import Role
from netconf.layers.registry import serves
from netconf.plan.ops import HostCall
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape

_allowed = contextvars.ContextVar("allowed", default=False)
_TRAIN, _TEST = 0, 1


@contextmanager
def allowing_python(allow: bool = True) -> Iterator[None]:
    """Nets that are built inside may import the modules that their layers name."""
    token = _allowed.set(allow or _allowed.get())
    try:
        yield
    finally:
        _allowed.reset(token)


def _length_of_axis(axis: int) -> property:
    return property(lambda pair: (*pair.shape, 1, 1, 1, 1)[axis])


class Pair:
    """What the class sees of a blob: its values and its gradient."""

    def __init__(self, *shape: int) -> None:
        self.data, self.diff = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def reshape(self, *shape: int) -> None:
        if shape != self.shape:
            kept = self.data.ravel() if math.prod(shape) == self.count else None
            self.data, self.diff = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
            if kept is not None:
                self.data[...] = kept.reshape(shape)

    def hold(self, values: np.ndarray) -> None:
        self.reshape(*values.shape)
        self.data[...] = values

    shape = property(lambda self: self.data.shape)
    count = property(lambda self: self.data.size)
    num, channels, height, width = map(_length_of_axis, range(4))


class Pairs(list[Pair]):
    def add_blob(self, *shape: int) -> None:
        self.append(Pair(*shape))


class Base:
    """Stands in for `caffe.Layer`, from which such classes derive."""

    def _nothing(self, *blobs: object) -> None:
        pass

    setup = reshape = forward = backward = _nothing


@contextmanager
def _import_setting() -> Iterator[None]:
    if "caffe" not in sys.modules:
        sys.modules["caffe"] = stand_in = types.ModuleType("caffe")
        vars(stand_in).update(Layer=Base, TRAIN=_TRAIN, TEST=_TEST)
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        yield
    finally:
        sys.path.remove(folder)


@serves("kPython")
class Python(DataShaped):
    """Runs the class that `python_conf` names."""

    conf_field = "python_conf"
    source_count = (0, math.inf)

    def __init__(self, spec: Section, context: Context) -> None:
        super().__init__(spec, context)
        self.source_count = (0, math.inf if spec.srclayers else 0)  # it reads only what it names
        self._object: Any = None
        self._planned: dict[tuple[Shape, ...], list[Shape]] = {}

    def default_output_names(self) -> list[str]:
        return [self.name] if self.conf.has_output else []

    @contextmanager
    def _blaming(self, action: str, while_running: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            text = f"{action} of {self.conf.module!r}.{self.conf.class_name!r} raised {error!r}"
            raise (RunError(f"layer {self.name!r}: {text}") if while_running else self.spec.error(text)) from error

    def _create(self) -> None:
        self.required("module")
        if not _allowed.get():
            advice = "if you trust it, pass --allow-python (in Python, allow_python=True)"
            raise self.spec.error(f"it would run the Python module {self.conf.module!r}; {advice}")
        with self._blaming("the import"), _import_setting():
            made = getattr(importlib.import_module(self.conf.module), self.conf.class_name)()
        made.param_str = made.param_str_ = self.conf.param_str
        made.phase, made.blobs = _TRAIN if self.training else _TEST, Pairs()
        self._bottom, self._top = [Pair(*s.shape) for s in self.sources], [Pair(1) for _ in self.output_names]
        with self._blaming("setup"):
            made.setup(self._bottom, self._top)
        self._object = made

    def guess_shapes(self) -> list[Shape]:
        if self._object is None:
            self._create()
        for i, blob in enumerate(self._object.blobs):
            known = len(self.context.params.by_name)
            param = self.add_param(Role(f"blob{i}", 0), blob.shape)
            if len(self.context.params.by_name) > known and not param.spec.has("share_from"):
                param.value = blob.data
        # `reshape` may have effects, such as loading the next image, so planning asks once for each set of shapes.
        if (shapes := tuple(source.shape for source in self.sources)) not in self._planned:
            bottom = [pair if pair.shape == shape else Pair(*shape) for pair, shape in zip(self._bottom, shapes)]
            if self.found_shapes:
                return self.found_shapes
            with self._blaming("reshape"):
                self._object.reshape(bottom, self._top)
            self._planned[shapes] = [tuple(max(size, 1) for size in pair.shape) for pair in self._top]
        return self._planned[shapes]

    def compute(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        for pair, values in zip([*self._bottom, *self._object.blobs], arrays):
            pair.hold(values)
        with self._blaming("forward", while_running=True):
            self._object.reshape(self._bottom, self._top)
            self._object.forward(self._bottom, self._top)
        return [pair.data.copy() for pair in self._top]

    def compute_gradient(self, plan: Plan) -> None:
        # Such classes often refuse to give a gradient for labels, so training asks only for what it needs.
        stated = self.spec.propagate_down or [True] * len(self.sources)
        wanted = [on and (not plan.updates_state or _learns(s.producer)) for on, s in zip(stated, self.sources)]
        gradients = tuple(tensor.twin() for tensor in self.arguments(plan))
        given = tuple(plan.gradient(blob.tensor) for blob in self.outputs)
        plan.add(HostCall(functools.partial(self._backward, wanted), given, gradients))
        for source, gradient in zip(self.sources, gradients):
            plan.add_gradient(source.tensor, gradient)
        for param, gradient in zip(self.params, gradients[len(self.sources) :]):
            param.add_gradient(plan, gradient)

    def _backward(self, wanted: list[bool], *given: np.ndarray) -> list[np.ndarray]:
        pairs = [*self._bottom, *self._object.blobs]
        for pair, values in zip(self._top, given):
            pair.diff[...] = values
        for pair in pairs:
            pair.diff[...] = 0
        with self._blaming("backward", while_running=True):
            self._object.backward(self._top, wanted, self._bottom)
        return [pair.diff for pair in pairs]


def _learns(layer: Layer | None) -> bool:
    """Whether it, or any layer before it, has a parameter that is trained."""
    seen, pending = set(), [layer]
    while pending:
        if (each := pending.pop()) and each not in seen:
            if any(param.owner.trained for param in each.params):
                return True
            seen.add(each)
            pending += [source.producer for source in each.sources]
    return False
