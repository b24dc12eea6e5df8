"""Layers that move values and change none: other shapes and orders, parts and copies."""

import math

from netconf.layers.axes import AlongAxis, chosen_axis
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.views import resized
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


def _seen_as(plan: Plan, tensor: Tensor, shape: Shape) -> Tensor:
    """`plan.reshape` without its last copy, for a reader that takes any layout."""
    if tensor.shape == shape:
        return tensor
    return plan.stored(tensor, range(tensor.rank)).recast(shape, range(len(shape)))


class Reshaping(Layer):
    """Keeps the row-major order of the values."""

    def new_shape(self) -> Shape:
        raise NotImplementedError

    def setup(self) -> None:
        self.add_output(self.new_shape()).original = self.sources[0]

    def compute_feature(self, plan: Plan) -> None:
        if self.y.is_stored(range(self.y.rank)):
            plan.assign(_seen_as(plan, self.y, self.x.shape), self.x)
        else:
            plan.assign(self.y, _seen_as(plan, self.x, self.y.shape))

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.x, _seen_as(plan, plan.gradient(self.y), self.x.shape))


@serves("kFlatten")
class Flatten(Reshaping):
    conf_field = "flatten_conf"

    @property
    def mixes_samples(self) -> bool:
        return self.conf.axis != 1

    def new_shape(self) -> Shape:
        shape, dim = self.x.shape, self.conf.axis
        if self.conf.has("end_axis"):
            first, last = chosen_axis(self), chosen_axis(self, "end_axis")
            if last < first:
                raise self.conf.error(f"expected axis {first} of {shape} or a later one, found axis {last}", "end_axis")
            return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
        if abs(dim) > len(shape):
            text = f"expected {-len(shape)} to {len(shape)} for the shape {shape}, found {dim}"
            raise self.conf.error(text, "axis")
        return math.prod(shape[:dim]), math.prod(shape[dim:])


@serves("kReshape")
class Reshape(Reshaping):
    """Its source, with another shape."""

    conf_field = "reshape_conf"

    @property
    def mixes_samples(self) -> bool:
        return self.conf.axis <= 0

    def _replaced_axes(self) -> tuple[int, int]:
        conf, shape = self.conf, self.x.shape
        start = conf.axis if conf.axis >= 0 else len(shape) + 1 + conf.axis
        if not 0 <= start <= len(shape):
            text = f"expected {-len(shape) - 1} to {len(shape)} for the shape {shape}, found {conf.axis}"
            raise conf.error(text, "axis")
        if conf.num_axes > (left := len(shape) - start):
            text = f"expected at most the {left} axes of {shape} from axis {start} on, found {conf.num_axes}"
            raise conf.error(text, "num_axes")
        return start, len(shape) if conf.num_axes < 0 else start + conf.num_axes

    def new_shape(self) -> Shape:
        written, old, (start, end) = self.conf.shape, self.x.shape, self._replaced_axes()
        if 0 in written[len(old) - start :]:
            raise self.conf.error(f"a 0 keeps a size of {old}, but {written} has one past its last axis", "shape")
        if written.count(-1) > 1:
            raise self.conf.error(f"expected at most one -1, found {written}", "shape")
        sizes = [*old[:start], *(size or old[dim] for dim, size in enumerate(written, start)), *old[end:]]
        shape = tuple(self.x.size // -math.prod(sizes) if size < 0 else size for size in sizes)
        if math.prod(shape) != self.x.size:
            raise self.conf.error(
                f"expected a shape for the {self.x.size} values of {old}, found {tuple(sizes)}", "shape"
            )
        return shape


class Rearrangement(Layer):
    """Copies a view of the source to a view of the output."""

    def source_view(self) -> Tensor:
        raise NotImplementedError

    def output_view(self, y: Tensor) -> Tensor:
        return y

    def setup(self) -> None:
        self.add_output(self.source_view().shape)

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.output_view(self.y), self.source_view())

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.source_view(), self.output_view(plan.gradient(self.y)))


@serves("kPermute")
class Permute(Rearrangement):
    """Its source, with the axes in another order."""

    conf_field = "permute_conf"

    @property
    def mixes_samples(self) -> bool:
        return any(self.conf.order[:1])

    def source_view(self) -> Tensor:
        order, dims = self.conf.order, range(self.x.rank)
        if len(set(order).intersection(dims)) < len(order):
            raise self.conf.error(f"expected different axes of the shape {self.x.shape}, found {order}", "order")
        return self.x.permute(*order, *(dim for dim in dims if dim not in order))


@serves("kCrop")
class Crop(Rearrangement, AlongAxis):
    """The part of the first source that has the sizes of the second."""

    conf_field = "crop_conf"
    source_count = (2, 2)

    def source_view(self) -> Tensor:
        part, sizes, dims = self.x, self.sources[1].shape, range(chosen_axis(self), self.x.rank)
        if len(sizes) != self.x.rank:
            raise self.source_error(f"as many axes as the shape {self.x.shape} of {self.sources[0].name!r}", 1)
        offsets = self.conf.offset or [0]
        if len(offsets) not in (1, len(dims)):
            raise self.conf.error(f"expected 1 or {len(dims)} values, found {len(offsets)}", "offset")
        for dim, offset in zip(dims, offsets * len(dims)):
            if offset + sizes[dim] > self.x.shape[dim]:
                raise self.source_error(f"a size that fits in axis {dim} of {self.x.shape} at offset {offset}", 1)
            part = part.narrow(dim, offset, sizes[dim])
        return part


@serves("kShuffleChannel")
class ShuffleChannel(Rearrangement):
    """Its source, with the channels of `group` groups interleaved."""

    conf_field = "shuffle_conf"

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        if (channels := self.x.shape[1]) % self.conf.group:
            raise self.conf.error(f"expected a divisor of the {channels} channels, found {self.conf.group}", "group")
        self.add_output(self.x.shape)

    def source_view(self) -> Tensor:
        return self.x.split(1, self.conf.group).permute(0, 2, 1, *range(3, self.x.rank + 1))

    def output_view(self, y: Tensor) -> Tensor:
        return y.split(1, y.shape[1] // self.conf.group)


@serves("kTile")
class Tile(AlongAxis):
    """`tiles` copies of its source, joined along one axis."""

    conf_field = "tile_conf"

    def setup(self) -> None:
        self.dim, self.tiles = chosen_axis(self), self.required("tiles")
        self.add_output(resized(self.x.shape, self.dim, self.x.shape[self.dim] * self.tiles))

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y.split(self.dim, self.tiles), self.x.split(self.dim, 1))

    def compute_gradient(self, plan: Plan) -> None:
        copies = plan.gradient(self.y).split(self.dim, self.tiles)
        plan.add_gradient(self.x.split(self.dim, 1), plan.sum(copies, [copies.axes[self.dim]]))
