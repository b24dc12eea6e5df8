"""Layers whose source holds one id for each sample. An id out of range that no check could see gives NaN."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import Role
from netconf.layers.registry import serves
from netconf.plan.expr import Kind, cast
from netconf.plan.functions import equal, inside, where
from netconf.plan.plan import Plan
from netconf.plan.scatter import scatter_add
from netconf.plan.tensor import Tensor


class Lookup(Layer):
    def setup(self) -> None:
        source = self.sources[0]
        if not self.x.rank or self.x.size != self.x.shape[0]:
            raise self.source_error("one id for each sample")
        self.vocabulary = self.conf.vocab_size or source.id_count or self.required("vocab_size")
        if source.id_count and source.id_count > self.vocabulary:
            text = f"expected at least the {source.id_count} ids of {source.name!r}, found {self.vocabulary}"
            raise self.conf.error(text, "vocab_size")
        if not source.classifier or self.vocabulary < source.classifier[1]:
            source.classifier = self, self.vocabulary

    def read_ids(self, plan: Plan) -> Tensor:
        plan.assign(ids := Tensor.new((self.x.size,), "int32"), plan.reshape(self.x, (self.x.size,)))
        return ids


@serves("kOneHot")
class OneHot(Lookup):
    conf_field = "onehot_conf"

    def setup(self) -> None:
        super().setup()
        self.add_output((self.x.size, self.vocabulary))

    def compute_feature(self, plan: Plan) -> None:
        ids = self.read_ids(plan)
        plan.assign(
            self.y, where(inside([ids], [self.vocabulary]), cast(equal(ids, self.y.axes[1]), Kind.FLOAT), math.nan)
        )


@serves("kEmbedding")
class Embedding(Lookup):
    conf_field = "embedding_conf"

    def setup(self) -> None:
        super().setup()
        self.add_output((self.x.size, self.conf.feature_dim))
        self.table = self.add_param(Role("weight", fan_in=2), (self.vocabulary, self.conf.feature_dim))  # variance 1

    def compute_feature(self, plan: Plan) -> None:
        self._ids = self.read_ids(plan)
        plan.assign(self.y, self.table.use(plan).get([self._ids, self.y.axes[1]], outside=math.nan))

    def compute_gradient(self, plan: Plan) -> None:
        self.table.add_gradient(plan, scatter_add(plan, self.vocabulary, self._ids, plan.gradient(self.y)))
