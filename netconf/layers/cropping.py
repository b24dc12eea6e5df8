"""Where in each image of a batch a crop lies, and whether it is mirrored."""

from collections.abc import Sequence

from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.functions import where
from netconf.plan.plan import Plan
from netconf.plan.random import RandomStream
from netconf.plan.tensor import Shape, Tensor


class Crops:
    """Crops of the shape `crop` in a batch of the shape `whole`. Each image has draws of its own."""

    def __init__(
        self,
        plan: Plan,
        random: RandomStream,
        whole: Shape,
        crop: Shape,
        *,
        at_random: bool,
        mirror: bool,
        centred: bool = True,
    ) -> None:
        def choice(count: int, draw: int) -> Expr:
            return plan.store(cast(random.uniform(Tensor.new(whole[:1]), draw) * count, Kind.INDEX))

        slacks = [size - kept for size, kept in zip(whole, crop)]
        self._starts: list[Term] = [
            choice(slack + 1, dim) if at_random and slack else slack // 2 * centred for dim, slack in enumerate(slacks)
        ]
        self._flipped, self._width = choice(2, draw=0) if mirror else None, crop[-1]

    def in_whole(self, place_in_crop: Sequence[Expr]) -> list[Expr]:
        return [index + start for index, start in zip(self._mirrored(list(place_in_crop)), self._starts)]

    def in_crop(self, place_in_whole: Sequence[Expr]) -> list[Expr]:
        return self._mirrored([index - start for index, start in zip(place_in_whole, self._starts)])

    def _mirrored(self, place: list[Expr]) -> list[Expr]:
        if self._flipped is None:
            return place
        *others, column = place
        return [*others, where(self._flipped > 0, self._width - 1 - column, column)]
