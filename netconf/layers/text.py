"""Where characters enter a net: from a text, or from the net's own last output."""

import contextlib
import functools
import math

from netconf.config.errors import InputError
from netconf.data.batches import RecordOrder
from netconf.data.text import TextSource, open_text
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Inserted, Layer
from netconf.layers.registry import serves
from netconf.layers.singa_inputs import Label
from netconf.plan.expr import Kind, cast
from netconf.plan.functions import where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


@serves("kCharRNN")
class CharRNN(RecordInput):
    """Gives an id for each time step and row, and carries the id that follows it as its label."""

    conf_field = "char_rnn_conf"
    feeds_each_step = True

    @property
    def output_steps(self) -> int:
        return self.conf.unroll_len

    @functools.cached_property
    def source(self) -> TextSource:
        return open_text(self.conf, self.training)

    @property
    def declared_shape(self) -> Shape:
        return self.conf.unroll_len * self.conf.batchsize, 1

    @property
    def label_shape(self) -> Shape:
        return ()

    def check_settings(self) -> None:
        with contextlib.suppress(InputError):  # timing needs no text, and loading reports what is wrong with it
            self.outputs[0].id_count = len(self.source.vocabulary)

    def compute_feature(self, plan: Plan) -> None:
        labels, n = self.outputs[0].labels, self.y.axes[0]
        assert labels
        self.raw = Tensor.row_major((n.size, 2), "uint8")
        plan.assign_together((self.y, self.raw[n, 0]), (labels.tensor, self.raw[n, 1]))

    @property
    def stream(self) -> TextSource:
        return self.source

    def order(self) -> RecordOrder:
        return RecordOrder(self.source.count, shuffle=False, seed=0)

    def load(self) -> None:
        size, labels = len(self.source.vocabulary), self.outputs[0].labels
        if labels and labels.classifier and labels.classifier.classes < size:
            reader, classes = labels.classifier
            raise reader.spec.error(
                f"expected a score for each of the {size} characters of {self.name!r}, found {classes}"
            )


@serves("kRNNLabel")
class RNNLabel(Label):
    """The labels of a kCharRNN layer: the id that follows each."""


@serves("kRNNDummy")
class RNNDummy(Layer):
    """Noise at first, and then what `dynamic_srclayer` gave in the pass before."""

    conf_field = "rnn_dummy_conf"
    source_count = (0, 0)

    def setup(self) -> None:
        conf = self.conf
        self.required("shape")
        if conf.low > conf.high:
            raise conf.error(f"expected at most high ({conf.high:g}), found {conf.low:g}", "low")
        output = self.add_output(conf.shape)
        output.id_count = math.ceil(conf.high) if conf.integer and conf.high > 0 else None
        self.previous, self.started = self.context.carried(self, self.y.shape), self.context.carried(self, ())

    def carried_state(self) -> dict[str, Tensor]:
        return {"previous": self.previous, "started": self.started}

    def compute_feature(self, plan: Plan) -> None:
        noise = self.conf.low + (self.conf.high - self.conf.low) * self.random.uniform(self.y)
        if self.conf.integer:
            floor = math.floor(self.conf.low)  # a cast rounds towards 0
            noise = cast(cast(noise - floor, Kind.INDEX) + floor, Kind.FLOAT)
        plan.assign(self.y, where(self.started > 0, self.previous, noise))


class Feedback(Inserted):
    """Keeps its source for a kRNNDummy layer's next pass."""

    def __init__(self, dummy: RNNDummy) -> None:
        super().__init__(dummy, f"{dummy.name}/next")
        self._dummy = dummy

    def setup(self) -> None:
        if self.x.size != self._dummy.y.size:
            text = f"expected {self._dummy.y.size} values, but {self.sources[0].name!r} has shape {self.x.shape}"
            raise self._dummy.conf.error(text, "dynamic_srclayer")
        self.add_output(self.x)

    def compute_feature(self, plan: Plan) -> None:
        if plan.updates_state:
            plan.assign(self._dummy.previous, plan.reshape(self.x, self._dummy.previous.shape))
            plan.assign(self._dummy.started, 1)
