"""Layers that combine several sources, or divide one."""

import functools
import itertools
import math
import operator
from collections.abc import Callable

from netconf.layers.axes import AlongAxis, chosen_axis
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.views import resized
from netconf.plan.expr import Term
from netconf.plan.functions import equal, maximum, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

_TERMS_IN_A_FORMULA = 16
_MOST_SLICES = 10_000
_COMBINERS: dict[str, Callable[[Term, Term], Term]] = {"SUM": operator.add, "PROD": operator.mul, "MAX": maximum}


@serves("kEltwise")
class Eltwise(Layer):
    conf_field = "eltwise_conf"
    source_count = (2, math.inf)

    def setup(self) -> None:
        for i, source in enumerate(self.sources):
            if source.shape != self.x.shape:
                raise self.source_error(f"the shape {self.x.shape} of {self.sources[0].name!r}", i)
        self.is_sum = self.conf.operation == "SUM"
        self.factors = self.conf.coeff or [1] * len(self.sources)
        if self.conf.coeff and not self.is_sum:
            raise self.conf.error(f"expected operation: SUM, found {self.conf.operation}", "coeff")
        if len(self.factors) != len(self.sources):
            raise self.conf.error(
                f"expected {len(self.sources)} values, one a source, found {len(self.factors)}", "coeff"
            )
        self.add_output(self.x.shape)

    def compute_feature(self, plan: Plan) -> None:
        combine = functools.partial(functools.reduce, _COMBINERS[self.conf.operation])
        terms: list[Term] = [factor * source.tensor for factor, source in zip(self.factors, self.sources)]
        while len(terms) > _TERMS_IN_A_FORMULA:
            terms[:_TERMS_IN_A_FORMULA] = [plan.store(combine(terms[:_TERMS_IN_A_FORMULA]))]
        plan.assign(self.y, combine(terms))

    def compute_gradient(self, plan: Plan) -> None:
        dy, xs = plan.gradient(self.y), [source.tensor for source in self.sources]
        if self.is_sum:
            for x, factor in zip(xs, self.factors):
                plan.add_gradient(x, dy if factor == 1 else factor * dy)
        elif self.conf.operation == "PROD":
            for x, before, after in zip(xs, _running_products(plan, xs), _running_products(plan, xs[::-1])[::-1]):
                plan.add_gradient(x, dy * before * after)
        else:
            unclaimed: Term = dy
            for x in (xs[1], xs[0], *xs[2:]):
                plan.add_gradient(x, where(equal(x, self.y), unclaimed, 0))
                unclaimed = plan.store(where(equal(x, self.y), 0, unclaimed))


def _running_products(plan: Plan, factors: list[Tensor]) -> list[Term]:
    """For each factor, the product of those before it."""
    products: list[Term] = [1, factors[0]]
    for factor in factors[1:-1]:
        products.append(plan.store(products[-1] * factor))
    return products


class Joining(Layer):
    """Its output is its sources, one after another along the axis `dim`."""

    dim = 0

    def _parts(self, whole: Tensor) -> list[Tensor]:
        lengths = [source.shape[self.dim] for source in self.sources]
        starts = itertools.accumulate(lengths, initial=0)
        return [whole.narrow(self.dim, start, length) for start, length in zip(starts, lengths)]

    def compute_feature(self, plan: Plan) -> None:
        for source, part in zip(self.sources, self._parts(self.y)):
            plan.assign(part, source.tensor)

    def compute_gradient(self, plan: Plan) -> None:
        for source, part in zip(self.sources, self._parts(plan.gradient(self.y))):
            plan.add_gradient(source.tensor, part)


@serves("kConcate")
class Concate(Joining, AlongAxis):
    conf_field = "concate_conf"
    axis_field = "concate_dim"
    source_count = (1, math.inf)

    def setup(self) -> None:
        conf, shape = self.conf, self.x.shape
        if not conf.written():
            text = "expected concate_conf { concate_dim: 1 } to join channels, or 0 to join batches; found neither"
            raise self.spec.error(text)
        if conf.has("num_concates") and conf.num_concates != len(self.sources):
            raise conf.error(
                f"expected {len(self.sources)}, the number of sources, found {conf.num_concates}", "num_concates"
            )
        dim = self.dim = chosen_axis(self, "concate_dim")
        for i, source in enumerate(self.sources):
            if len(source.shape) != len(shape) or resized(source.shape, dim, shape[dim]) != shape:
                raise self.source_error(f"the shape {shape} of {self.sources[0].name!r}, apart from axis {dim}", i)
        self.add_output(resized(shape, dim, sum(source.shape[dim] for source in self.sources)))


@serves("kSlice")
class Slice(AlongAxis):
    """Has an output `name[i]` for each part. Wiring gives part i to the i-th layer that reads plain `name`."""

    conf_field = "slice_conf"
    axis_field = "slice_dim"

    def default_output_names(self) -> list[str]:
        count = len(self.conf.slice_point) + 1 if self.conf.slice_point else self.conf.num_slices
        return [f"{self.name}[{i}]" for i in range(min(count, _MOST_SLICES))]

    def setup(self) -> None:
        dim = chosen_axis(self, "slice_dim")
        self._parts = self._parts_at_points(dim) if self.conf.slice_point else self._equal_parts(dim)
        for part in self._parts:
            self.add_output(part.shape)

    def _equal_parts(self, dim: int) -> list[Tensor]:
        count, shape = self.conf.num_slices, self.x.shape
        if shape[dim] % count or count > _MOST_SLICES:
            text = f"expected a divisor of {shape[dim]}, axis {dim} of {shape}, up to {_MOST_SLICES:,}; found {count}"
            raise self.conf.error(text, "num_slices")
        return self.x.pieces(dim, count)

    def _parts_at_points(self, dim: int) -> list[Tensor]:
        points, shape = self.conf.slice_point, self.x.shape
        if self.conf.has("num_slices"):
            raise self.conf.error("expected num_slices or slice_point, found both", "num_slices")
        spans = list(itertools.pairwise([0, *points, shape[dim]]))
        if any(start >= end for start, end in spans):
            text = f"expected rising positions below {shape[dim]}, axis {dim} of {shape}; found {points}"
            raise self.conf.error(text, "slice_point")
        return [self.x.narrow(dim, start, end - start) for start, end in spans]

    def compute_feature(self, plan: Plan) -> None:
        for part, output in zip(self._parts, self.outputs):
            plan.assign(output.tensor, part)

    def compute_gradient(self, plan: Plan) -> None:
        for part, output in zip(self._parts, self.outputs):
            plan.add_gradient(part, plan.gradient(output.tensor))
