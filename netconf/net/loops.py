"""Finds the loops in time: the groups of layers that all depend on each other, through a shifted source."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from netconf.layers.layer import Layer


def find_loops(sources: Mapping[Layer, Sequence[Layer]]) -> dict[Layer, Collection[Layer]]:
    """For each layer on a loop that a shift closes, all the layers of that loop, in order. By Kosaraju's method."""
    readers = defaultdict(list)
    for layer, each in sources.items():
        for source in each:
            readers[source].append(layer)
    position = {layer: i for i, layer in enumerate(sources)}
    loops: dict[Layer, Collection[Layer]] = {}
    grouped: set[Layer] = set()
    for start in reversed(list(_depth_first(sources, sources, set()))):
        group = dict.fromkeys(sorted(_depth_first([start], readers, grouped), key=position.__getitem__))
        if any(any(layer.spec.shift) for layer in group) and (len(group) > 1 or start in sources[start]):
            loops |= dict.fromkeys(group, group)
    return loops


def _depth_first(starts: Iterable[Layer], edges: Mapping[Layer, Sequence[Layer]], seen: set[Layer]) -> Iterator[Layer]:
    """Each layer not yet `seen`, after those that it leads to. A long net would overflow a recursive search."""
    path: list[Layer] = []
    pending = [iter(starts)]
    while pending:
        if layer := next((each for each in pending[-1] if each not in seen), None):
            seen.add(layer)
            path.append(layer)
            pending.append(iter(edges[layer]))
        else:
            pending.pop()
            if path:
                yield path.pop()
