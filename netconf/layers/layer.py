"""The base of all layers."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

from netconf.config.errors import InputError, Problems
from netconf.config.section import Section
from netconf.layers.blob import Blob
from netconf.layers.param import Param, ParamStore, Role
from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.random import RandomStream
from netconf.plan.team import Portion
from netconf.plan.tensor import MAX_ELEMENTS, Shape, Tensor

Phase: TypeAlias = Literal["train", "validation", "test"]

MAX_AXES = 32  # NumPy allows 64, and some layers split axes
MAX_STEPS = 10_000  # in time, or of any other loop that is recorded a step at a time


class Metric(NamedTuple):
    """A mean, kept as a total and a count so that batches of any size combine exactly."""

    total: Term
    samples: int


@dataclass(frozen=True)
class Context:
    """What all layers of one net share."""

    job: Section
    phase: Phase
    params: ParamStore
    clock: Tensor  # the seed and the number of the pass, for random draws
    generates: bool = False  # whether the net feeds itself, a time step in each pass
    carried_tensors: dict[tuple[Layer, Shape], Tensor] = dataclasses.field(default_factory=dict)

    def carried(self, layer: Layer, shape: Shape) -> Tensor:
        """What `layer` keeps from one pass to the next. It is zero when the net starts."""
        return self.carried_tensors.setdefault((layer, shape), Tensor.new(shape).persistent())


class Layer:
    """One node of a net.

    `setup` runs whenever the shapes of the sources change. `compute_feature` and `compute_gradient` then record
    operations in a plan, once; it is the plan that runs for each batch.
    """

    conf_field: ClassVar[str | None] = None  # the field of LayerProto that holds the settings
    source_count: tuple[int, float] = (1, 1)  # the least and the most
    label_source: int | None = None  # which source is read for its labels
    is_loss: bool = False  # whether it adds to the objective
    is_recurrent: ClassVar[bool] = False  # whether a second source can give the state from the time step before
    feeds_each_step: ClassVar[bool] = False  # whether kUnrollOneToAll means its step t for a reader's step t
    portion: Portion | None = None  # while a team's step is recorded: the samples or features that this worker has

    def __init__(self, spec: Section, context: Context) -> None:
        self.spec, self.context = spec, context
        length = (spec if spec.has("unroll_len") else context.job.neuralnet).unroll_len
        self.steps: int = 1 if context.generates else length  # in time; blobs stack them along the batch axis
        self.name: str = spec.name
        self.type: str = spec.user_type or spec.type
        self.conf: Section = getattr(spec, self.conf_field) if self.conf_field else spec
        self.is_loss = any(spec.loss_weight) if spec.loss_weight else self.is_loss
        self.sources: list[Blob] = []
        self.outputs: list[Blob] = []
        self.params: list[Param] = []
        self.metrics: dict[str, Metric] = {}  # filled by `compute_feature`

    def __repr__(self) -> str:
        return f"<{self.type} layer {self.name!r}>"

    def setup(self) -> None:
        """Checks the sources' shapes, and declares the output and the parameters."""
        self.add_output(self.x.shape)

    def compute_feature(self, plan: Plan) -> None:
        """Records how the output follows from the sources."""

    def compute_gradient(self, plan: Plan) -> None:
        """Records what the output's gradient adds to those of the sources and parameters. Unused parts are pruned."""

    def connect(self, sources: Sequence[Blob]) -> None:
        """Sets the layer up for these sources, with the checks that all layers share."""
        self._check_spec(len(sources))
        self.sources, self.outputs, self.params = list(sources), [], []
        self.setup()
        self._check_against_setup()

    def carried_state(self) -> dict[str, Tensor]:
        """What it hands from one batch to the next. Checkpoints keep it under these names."""
        return {}

    def copy(self, prefix: str, context: Context | None = None) -> Self:
        """The layer for one time step, with `prefix` before its name and those of its outputs."""
        copy = type(self)(self.spec, context or self.context)
        copy.name, copy.steps, copy.output_names = prefix + self.name, 1, [prefix + name for name in self.output_names]
        return copy

    @staticmethod
    def forward_sources(names: list[str]) -> list[str]:
        """Those of `srclayers` that run before this layer."""
        return names

    def _check_spec(self, source_count: int) -> None:
        problems, (least, most) = Problems(), self.source_count
        if not least <= source_count <= most:
            expected = least if least == most else f"at least {least}" if most == math.inf else f"{least} to {most}"
            noun = "source" if expected == 1 else "sources"
            problems.add(self.spec.error(f"{self.type} expects {expected} {noun}, found {source_count}", "srclayers"))
        for name in self.spec.written():
            if name.endswith("_conf") and name != self.conf_field and getattr(self.spec, name).written():
                instead = f"expected {self.conf_field}" if self.conf_field else "it has no settings"
                problems.add(self.spec.error(f"does not apply to {self.type}; {instead}", name))
        problems.raise_any()

    def _check_against_setup(self) -> None:
        spec, counts = self.spec, {"output": len(self.outputs), "source": len(self.sources)}
        for field, each in {"outputs": "output", "loss_weight": "output", "propagate_down": "source"}.items():
            if (found := len(getattr(spec, field))) not in (0, counts[each]):
                raise spec.error(f"expected {counts[each]}, one for each {each}, found {found}", field)
        if len(spec.param) > len(self.params):
            text = f"expected at most {len(self.params)} param entries, found {len(spec.param)}"
            raise spec.error(text, "param", len(self.params))
        if self.steps > 1 and self.mixes_samples:
            raise spec.error("expected 0 for the batch axis of an unrolled layer, found a negative axis that means it")

    @property
    def mixes_samples(self) -> bool:
        """Whether samples affect each other, so that time steps may not be stacked as one batch."""
        return False

    @functools.cached_property
    def output_names(self) -> list[str]:
        return list(self.spec.outputs) or self.default_output_names()

    def default_output_names(self) -> list[str]:
        return [self.name]

    @property
    def objective(self) -> list[tuple[Tensor, float]]:
        """The tensors whose elements this layer adds to the objective, each with its weight."""
        if not self.is_loss:
            return []
        tensors = [self.loss, *(blob.tensor for blob in self.outputs[1:])]
        return [(tensor, weight) for tensor, weight in zip(tensors, self.spec.loss_weight or [1]) if weight]

    @property
    def output_steps(self) -> int:
        return self.steps

    @property
    def loss(self) -> Tensor:
        """For a loss layer: where it puts the mean over its samples."""
        return self.y

    @property
    def random(self) -> RandomStream:
        return RandomStream(self.context.clock, self.name, self.portion)

    @property
    def training(self) -> bool:
        return self.spec.behave_as == "kTrain" if self.spec.has("behave_as") else self.context.phase == "train"

    @property
    def x(self) -> Tensor:
        """The first source."""
        return self.sources[0].tensor

    @property
    def y(self) -> Tensor:
        """The first output."""
        return self.outputs[0].tensor

    def add_output(self, shape_or_alias: Sequence[int] | Tensor) -> Blob:
        """Declares an output. One that is an alias of a source needs no operations, forward or back."""
        tensor = shape_or_alias if isinstance(shape_or_alias, Tensor) else Tensor.new(shape_or_alias)
        self.check_size("the output", tensor.shape, self.largest_blob)
        position = len(self.outputs)
        name = self.output_names[position] if position < len(self.output_names) else f"{self.name}[{position}]"
        self.outputs.append(Blob(name, tensor, self))
        return self.outputs[-1]

    def add_param(self, role: Role, shape: Shape, layout: Shape | None = None) -> Param:
        """Declares the next parameter. Users see `shape`; the layer works with the same values in `layout`."""
        self.check_size(f"the {role.name}", shape)
        self.params.append(self.context.params.declare(self.spec, len(self.params), role, shape, layout or shape))
        return self.params[-1]

    def add_channel_param(self, role: Role, channels: int) -> Param:
        """A parameter that, in a formula, lines up with axis 1."""
        return self.add_param(role, (channels,), (1, channels))

    @property
    def largest_blob(self) -> int:
        """Of a batch that workers share, only each one's portion has to fit a kernel's indices."""
        return MAX_ELEMENTS * (1 if self.portion else self.context.params.workers)

    def check_size(self, what: str, shape: Shape, limit: int = MAX_ELEMENTS) -> None:
        if len(shape) > MAX_AXES:
            raise self.spec.error(f"{what} has too many axes: expected at most {MAX_AXES}, found {len(shape):,}")
        if (size := math.prod(shape)) > limit:
            found = f"{shape} has {size:,} ({4 * size / 1e9:,.1f} GB of memory)"
            raise self.spec.error(f"{what} is too large: expected at most {limit:,} values, but {found}")

    def check_steps(self, what: str, count: int) -> None:
        if count > MAX_STEPS:
            raise self.spec.error(f"expected at most {MAX_STEPS:,} {what}, found {count:,}")

    def required(self, field: str) -> int:
        """A setting that has no default."""
        if not self.conf.has(field):
            raise self.spec.error(f"{self.type} needs {self.conf_field} {{ {field}: ... }}, found none")
        return getattr(self.conf, field)

    def source_error(self, expected: str, index: int = 0) -> InputError:
        source = self.sources[index]
        return self.spec.error(f"expected {expected}, but {source.name!r} has shape {source.shape}", "srclayers", index)

    def expect_rank(self, least: int, most: float, description: str) -> None:
        if not least <= self.x.rank <= most:
            raise self.source_error(f"a source of shape {description}")


class Inserted(Layer):
    """A layer that the job does not write. Its errors point to the layer that it serves."""

    def __init__(self, served: Layer, name: str) -> None:
        super().__init__(served.spec, served.context)
        self.name, self.type, self.steps = name, type(self).__name__, 1
        self.output_names, self.is_loss = [name], False

    @property
    def objective(self) -> list[tuple[Tensor, float]]:
        return []

    def connect(self, sources: Sequence[Blob]) -> None:
        self.sources, self.outputs = list(sources), []
        self.setup()
