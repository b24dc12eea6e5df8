"""Spreading long sums and maxima over many threads, as a chain of maps. Their order is fixed, so results repeat."""

import math
from collections.abc import Iterator
from dataclasses import replace

from netconf.plan.expr import PART, Expr, axis, points, substitution
from netconf.plan.functions import inside, neutral, reduce_over, sum_over, where, window_axes
from netconf.plan.ops import Map, Store
from netconf.plan.plan import scratch
from netconf.plan.tensor import Tensor

_THREADS = 2**17  # enough to keep a large GPU's memory busy
_LEAST_TERMS, _MOST_TERMS = 8, 128  # for one thread
_SHARE_POSITION = 200  # past the axes of tensors and windows


def _is_long(node: Expr, op: Map) -> bool:
    return node.op == "reduce" and node.axes <= set(op.axes) and points(node.args[1:]) > _MOST_TERMS


def spread(op: Map) -> Iterator[Map]:
    if not any(store.summed for store in op.stores):
        yield from _with_short_reductions(op)
        return
    while longs := [node for node in op.nodes if _is_long(node, op)]:  # a sum has too few threads for them
        long = longs[0]
        done = scratch(long.axes, long.kind)
        yield from _with_short_reductions(replace(Map.assigning((done, long)), origin=op.origin))
        op = op.rewritten(substitution({long: done}), op.axes)
    sums = [store for store in op.stores if store.summed]
    kept = [each for each in op.axes if each in sums[0].target.axes]
    rows = points(op.axes) // points(kept)
    parts = max(min(_THREADS // points(kept), rows // _LEAST_TERMS), 1)
    partials = {store: Tensor.row_major([parts, *(each.size for each in kept)]) for store in sums}
    stores = (Store(partials[s][PART, *kept], s.value, True) if s.summed else s for s in op.stores)
    yield replace(op, stores=tuple(stores))
    (part,) = window_axes([parts])
    totals = Map.assigning(*((store.target, sum_over([part], each[part, *kept])) for store, each in partials.items()))
    yield from _with_short_reductions(replace(totals, origin=op.origin))


def _with_short_reductions(op: Map) -> Iterator[Map]:
    """Where few threads would each loop for long, an earlier map reduces interleaved shares of the terms."""
    for node in op.nodes:
        if not _is_long(node, op) or points(op.axes) * _LEAST_TERMS > _THREADS:
            continue
        body, *bound = node.args
        longest = max(bound, key=lambda each: each.size)
        shares = longest.size if len(bound) > 1 and longest.size <= _MOST_TERMS else math.isqrt(longest.size)
        share, turn = axis(_SHARE_POSITION, shares), axis(_SHARE_POSITION + 1, -(-longest.size // shares))
        index = turn * shares + share
        present = inside([index], [longest.size])
        term = substitution({longest: where(present, index, 0)})(body)
        partial = scratch(node.axes | {share}, node.kind)
        others = [turn, *(each for each in bound if each is not longest)]
        first = Map.assigning((partial, reduce_over(node.value, others, where(present, term, neutral(node)))))
        yield replace(first, origin=op.origin)
        rest = op.rewritten(substitution({node: reduce_over(node.value, [share], partial)}), op.axes)
        yield from _with_short_reductions(rest)
        return
    yield op
