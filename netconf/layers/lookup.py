"""Layers that look rows up by their ids. An id out of range that no check could see gives NaN."""

import math

from netconf.layers.labels import expect_labels
from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Role
from netconf.layers.registry import serves
from netconf.plan.expr import Kind, cast
from netconf.plan.functions import equal, inside, where
from netconf.plan.plan import Plan
from netconf.plan.scatter import scatter_add
from netconf.plan.tensor import Shape, Tensor


def _read_ids(plan: Plan, source: Tensor, shape: Shape) -> Tensor:
    plan.assign(ids := Tensor.new(shape, "int32"), plan.reshape(source, shape))
    return ids


class Lookup(Layer):
    def shape_of_ids(self) -> Shape:
        if not self.x.rank or self.x.size != self.x.shape[0]:
            raise self.source_error("one id for each sample")
        return (self.x.size,)

    def setup(self) -> None:
        source, self.id_shape = self.sources[0], self.shape_of_ids()
        self.vocabulary = self.conf.vocab_size or source.id_count or self.required("vocab_size")
        if source.id_count and source.id_count > self.vocabulary:
            text = f"expected at least the {source.id_count} ids of {source.name!r}, found {self.vocabulary}"
            raise self.conf.error(text, "vocab_size")
        expect_labels(source, self, self.vocabulary)


@serves("kOneHot")
class OneHot(Lookup):
    conf_field = "onehot_conf"

    def setup(self) -> None:
        super().setup()
        self.add_output((self.x.size, self.vocabulary))

    def compute_feature(self, plan: Plan) -> None:
        ids = _read_ids(plan, self.x, self.id_shape)
        plan.assign(
            self.y, where(inside([ids], [self.vocabulary]), cast(equal(ids, self.y.axes[1]), Kind.FLOAT), math.nan)
        )


@serves("kEmbedding")
class Embedding(Lookup):
    conf_field = "embedding_conf"

    def shape_of_ids(self) -> Shape:
        return self.x.shape if self.conf.keep_shape else super().shape_of_ids()

    def setup(self) -> None:
        super().setup()
        width = self.conf.feature_dim
        self.add_output((*self.id_shape, width))
        self.table = self.add_param(Role("weight", fan_in=2), (self.vocabulary, width))  # variance 1
        self.bias = self.add_param(BIAS, (width,)) if self.conf.bias_term else None

    def compute_feature(self, plan: Plan) -> None:
        self._ids, column = _read_ids(plan, self.x, self.id_shape), self.y.axes[-1]
        vectors = self.table.use(plan).get([self._ids, column], outside=math.nan)
        plan.assign(self.y, vectors + self.bias.use(plan)[column] if self.bias else vectors)

    def compute_gradient(self, plan: Plan) -> None:
        ids = plan.reshape(self._ids, (self.x.size,))
        rows = plan.reshape(plan.gradient(self.y), (self.x.size, self.conf.feature_dim))
        self.table.add_gradient(plan, scatter_add(plan, self.vocabulary, ids, rows))
        if self.bias:
            self.bias.add_gradient(plan, plan.sum(rows.T, rows.T.axes[1:]))


@serves("kBatchReindex")
class BatchReindex(Layer):
    """y[n] = x[index[n]], for the sources x and index."""

    source_count = (2, 2)
    mixes_samples = True

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        if len((index := self.sources[1]).shape) != 1:
            raise self.source_error("indices of shape (M)", 1)
        expect_labels(index, self, self.x.shape[0])
        self.add_output((*index.shape, *self.x.shape[1:]))

    def compute_feature(self, plan: Plan) -> None:
        self._ids = _read_ids(plan, self.sources[1].tensor, self.y.shape[:1])
        plan.assign(self.y, self.x.get([self._ids, *self.y.axes[1:]], outside=math.nan))

    def compute_gradient(self, plan: Plan) -> None:
        rows = scatter_add(plan, self.x.shape[0], self._ids, plan.gradient(self.y).as_matrix())
        plan.add_gradient(self.x, rows.recast(self.x.shape))
