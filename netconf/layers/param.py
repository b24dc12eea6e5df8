"""Parameters, and the store that lets a job's nets, and layers joined by `share_from`, use the same values."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from netconf.backends.backend import Backend, Memory
from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.layers.arrays import as_numbers
from netconf.layers.initialisers import check_initialiser, initial_values
from netconf.layers.views import add_reshaped_gradient
from netconf.locks import Lock
from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class Role(NamedTuple):
    """What a parameter is to its layer."""

    name: str
    start: float | None = None  # the default value; None for He initialisation
    fan_in: int = 1
    learned: bool = True  # false for a statistic that the layer keeps itself


BIAS = Role("bias", 0)


@dataclass(eq=False)
class Param:
    name: str
    shape: Shape
    role: Role = field(repr=False)
    spec: Section = field(repr=False)
    layer: Section = field(repr=False)
    layout: Shape = field(repr=False)
    store: ParamStore = field(repr=False)

    def __post_init__(self) -> None:
        self._own_tensor = Tensor.new(self.layout).persistent(self._initial_values)
        self._assigned = False

    def _initial_values(self) -> np.ndarray | float:
        if self._assigned:  # drawing them would take longer than loading a large model does
            return 0
        values = initial_values(
            self.spec.init, self.shape, self.role.start, self.role.fan_in, self.store.seed, self.name
        )
        return values.reshape(self.layout)

    @property
    def owner(self) -> Param:
        """The parameter that holds the values: this one, unless it has `share_from`."""
        return self.store.owner_of(self.name)

    @property
    def tensor(self) -> Tensor:
        """The values, laid out for the owner."""
        return self.owner._own_tensor

    @property
    def trained(self) -> bool:
        return self.role.learned and not self.layer.frozen and self.spec.lr_scale > 0

    def use(self, plan: Plan) -> Tensor:
        """The values, laid out for this parameter's layer."""
        return plan.reshape(self.tensor, self.layout)

    def add_gradient(self, plan: Plan, value: Term) -> None:
        add_reshaped_gradient(plan, self.tensor, self.layout, value)

    @property
    def value(self) -> np.ndarray:
        """A copy of the values. Assign to change them."""
        with self.store.lock:
            return self.store.backend.read(self.tensor).reshape(self.shape)

    @value.setter
    def value(self, values: np.ndarray) -> None:
        array = as_numbers(values, f"parameter {self.name!r}")
        if array.shape != self.shape and array.ndim:
            raise InputError(f"parameter {self.name!r}: expected shape {self.shape}, found {array.shape}")
        with self.store.lock:
            self.owner._assigned = True
            self.store.backend.write(self.tensor, np.broadcast_to(array, self.shape).reshape(self.tensor.shape))

    @property
    def gradient(self) -> np.ndarray:
        """A copy of the gradient from the last `backward` or `step`, summed over all who share the values."""
        with self.store.lock:
            memory, gradients = self.store.last_gradients
            if self.owner not in gradients:
                return np.zeros(self.shape, self.store.backend.float_type)
            return memory.read(gradients[self.owner]).reshape(self.shape)


class ParamStore:
    """The parameters of one job on one device, by name."""

    def __init__(self, backend: Backend, seed: int, training_layers: Mapping[str, Section]) -> None:
        self.backend, self.seed, self._training_layers = backend, seed, training_layers
        self.by_name: dict[str, Param] = {}
        self._owners: dict[str, Param] = {}
        self.workers = 1  # that share each batch
        self.last_gradients: tuple[Memory, Mapping[Param, Tensor]] = backend, {}
        self.lock = Lock()  # held by whoever uses the parameters, or the layers that record with them

    def empty(self) -> ParamStore:
        return ParamStore(self.backend, self.seed, self._training_layers)

    def specs_of(self, layer: Section) -> list[Section]:
        return self._training_layers.get(layer.name, layer).param

    def owner_of(self, name: str) -> Param:
        sharers, param = {name}, self.by_name[name]
        while param.name not in self._owners and param.spec.has("share_from"):
            wanted = param.spec.share_from.removeprefix("0#")  # SINGA's name for the first unrolled copy
            if wanted not in self.by_name:
                hint = suggest(wanted, sorted(self.by_name.keys() - {param.name}))
                raise param.spec.error(f"no parameter is named {wanted!r}{hint}", "share_from")
            if wanted in sharers:
                text = "the parameters share from each other in a circle; one must own the values"
                raise self.by_name[name].spec.error(text, "share_from")
            sharers.add(wanted)
            param = self.by_name[wanted]
        self._owners |= dict.fromkeys(sharers, self._owners.get(param.name, param))
        return self._owners[name]

    def declare(self, layer: Section, position: int, role: Role, shape: Shape, layout: Shape) -> Param:
        """The same parameter each time that a layer of this name asks, in whichever phase."""
        twin = self._training_layers.get(layer.name, layer)
        spec = twin.param[position] if position < len(twin.param) else twin.empty("param")
        name = spec.name or f"{layer.name}.{role.name}"
        if name not in self.by_name:
            check_initialiser(spec.init, shape)
            self.by_name[name] = Param(name, shape, role, spec, twin, layout, self)
        param = self.by_name[name]
        if param.layer.name != layer.name or param.role.name != role.name:
            hint = "rename one, and use share_from if they are meant to be the same"
            raise spec.error(f"layer {param.layer.name!r} already has a parameter named {name!r}; {hint}", "name")
        if param.shape != shape:
            raise layer.error(f"parameter {name!r} has shape {param.shape}, but this source needs {shape}")
        if param.layout != layout:
            param = copy.copy(param)
            param.layout = layout
        return param


def check_sharing(param: Param) -> None:
    found = f"{param.owner.name!r} has shape {param.owner.shape}"
    if param.spec.share_same_shape and param.shape != param.owner.shape:
        raise param.spec.error(f"expected the shape {param.shape}, but {found}", "share_from")
    if math.prod(param.shape) != math.prod(param.owner.shape):
        raise param.spec.error(f"expected as many values as in shape {param.shape}, but {found}", "share_from")
