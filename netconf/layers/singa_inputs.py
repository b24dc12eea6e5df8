"""SINGA's other data layers: kCSVInput, and the deprecated ones that leave preprocessing to the layers above."""

import functools
from collections.abc import Sequence

from netconf.data.batches import RecordOrder
from netconf.data.formats import open_raw_source
from netconf.data.source import Source
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape


@serves("kCSVInput")
class CSVInput(RecordInput):
    """Its `backend` is "textfile" unless written."""


class RawInput(RecordInput):
    """Gives the records as they are stored, in their own shape and order."""

    backend: str
    augmentation = None

    @functools.cached_property
    def source(self) -> Source:
        return open_raw_source(self.conf, self.backend)

    @property
    def declared_shape(self) -> Shape:
        return self.required("batchsize"), *self.form.shape

    @property
    def label_shape(self) -> Shape | None:
        return self.form.label_shape

    def check_settings(self) -> None:
        """The schema checks all that there are."""

    def transformed(self, plan: Plan, place: Sequence[Expr]) -> Expr:
        return self.stored(place)

    def order(self) -> RecordOrder:
        return RecordOrder(self.source.count, False, self.context.job.seed, self.conf.random_skip)


@serves("kShardData")
class ShardData(RawInput):
    conf_field, backend = "sharddata_conf", "kvfile"


@serves("kLMDBData")
class LMDBData(RawInput):
    conf_field, backend = "lmdbdata_conf", "lmdb"


@serves("kLabel")
class Label(Layer):
    """The labels are its output, and it also carries them, as a data layer does."""

    label_source = 0

    def setup(self) -> None:
        if (labels := self.sources[0].labels) is None:
            text = f"expected a data layer that has labels, but {self.sources[0].name!r} has none"
            raise self.spec.error(text, "srclayers")
        self.add_output(labels.tensor).labels = labels
