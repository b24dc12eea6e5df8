"""The stages that compute a whole result from products, and run its epilogue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.emit.kernel import Stage
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.tasks import assign, lower_map
from netconf.backends.cpu.products.epilogue_kernel import ending_of
from netconf.backends.cpu.products.product import Product
from netconf.plan.functions import sum_over
from netconf.plan.ops import Map
from netconf.plan.tensor import Buffer, Tensor


class Result(NamedTuple):
    """A product's result as a matrix, and the map that is to run on it."""

    matrix: Tensor
    epilogue: Map | None

    def unfused_stages(self, target: Target) -> Iterator[Stage]:
        """The epilogue as a map of its own, for when the result has been stored after all."""
        stores = self.epilogue.stores if self.epilogue else ()
        if others := tuple(store for store in stores if store.buffer is not self.matrix.buffer):
            yield from lower_map(target, Map(self.matrix.axes, others))


def lower_product(target: Target, product: Product, result: Result | None = None) -> Iterator[Stage]:
    """For a product that writes all of its `c`."""
    if (parts := product.wanted_parts(target)) > 1:
        partial = Tensor.row_major((parts, product.c.size))
        yield replace(product, c=partial.buffer).launches_in_parts(target, parts, product.c.size)
        yield from add_parts(target, product.c, partial)
    elif product.walks_b:
        yield product.launches(target)
    else:
        yield from lower_products(target, [product], result)
        return
    if result:
        yield from result.unfused_stages(target)


def lower_products(target: Target, products: Sequence[Product], result: Result | None) -> Iterator[Stage]:
    """For products that each write some rows of one result."""
    if not (result and result.epilogue):
        yield [each for product in products for each in product.launches(target)]
        return
    firsts = np.cumsum([0, *(product.row_blocks(target) for product in products)]).tolist()
    ending, columns = ending_of(target, result.epilogue, result.matrix, parts=firsts[-1]), result.matrix.shape[1]
    yield from ending.before
    yield [
        each
        for product, first in zip(products, firsts)
        for each in replace(product, c_rows=product.c_rows // columns).launches_with(target, ending, first)
    ]
    yield from ending.after


def add_parts(target: Target, total: Buffer, partial: Tensor) -> Iterator[Stage]:
    """Sums the rows of `partial`."""
    part, i = partial.axes
    return assign(target, Tensor(total, (total.size,), (1,))[i], sum_over([part], partial))
