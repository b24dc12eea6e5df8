"""Where the boxes of a drawing go. Rows follow the flow; each long path is a straight column, beside those it joins."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

GAP = 14.0  # between neighbours in a row
_Span = tuple[float, float]  # from left to right


@dataclass(eq=False)
class Spot:
    """A box, or a point that an edge passes on its way to a later row."""

    width: float = 0
    height: float = 0
    above: list["Spot"] = field(default_factory=list)
    below: list["Spot"] = field(default_factory=list)
    row: int = 0
    x: float = 0  # of the centre

    def feed(self, reader: "Spot") -> None:
        self.below.append(reader)
        reader.above.append(self)


def arrange(boxes: list[Spot]) -> list[list[Spot]]:
    """The rows, with every `x` set and every edge between neighbouring rows. Sources must come first in `boxes`."""
    for box in boxes:
        box.row = max((source.row + 1 for source in box.above), default=0)
    for box in boxes:
        if box.below and not box.above:
            box.row = min(reader.row for reader in box.below) - 1
    rows: list[list[Spot]] = [[] for _ in range(max(box.row for box in boxes) + 1)]
    for spot in [*boxes, *(point for box in boxes for point in _split_long_edges(box))]:
        rows[spot.row].append(spot)
    _place(_paths(rows))
    return [row for row in rows if row]


def _split_long_edges(box: Spot) -> list[Spot]:
    """All of a box's long edges share one line, from which each turns off above its reader."""
    line, readers, box.below = [box], box.below, []
    for row in range(box.row + 1, max((reader.row for reader in readers), default=0)):
        line[-1].feed(point := Spot(row=row))
        line.append(point)
    for reader in readers:
        reader.above.remove(box)
        line[reader.row - box.row - 1].feed(reader)
    return line[1:]


def _paths(rows: list[list[Spot]]) -> list[list[Spot]]:
    """Divides the spots into paths, each of which goes through as many boxes as it can. The first is the longest."""
    boxes_ahead: dict[Spot, int] = {}
    for spot in (spot for row in reversed(rows) for spot in row):
        boxes_ahead[spot] = bool(spot.width) + max(map(boxes_ahead.__getitem__, spot.below), default=0)
    paths, free = [], set(boxes_ahead)
    for start in sorted(boxes_ahead, key=lambda spot: (-boxes_ahead[spot], spot.row)):
        path, choices = list[Spot](), [start]
        while choices := [spot for spot in choices if spot in free]:
            path.append(spot := max(choices, key=boxes_ahead.__getitem__))
            free.remove(spot)
            choices = spot.below
        paths += [path] if path else []
    return paths


def _place(paths: list[list[Spot]]) -> None:
    """Short paths go first, so that they end up inside the long ones that enclose them."""
    number = {spot: i for i, path in enumerate(paths) for spot in path}
    placed: set[Spot] = set()
    taken: dict[int, list[_Span]] = defaultdict(list)  # in each row
    for first in range(len(paths)):
        waiting = [(0, first)]
        while waiting:
            if (path := paths[heapq.heappop(waiting)[1]])[0] in placed:
                continue
            joined = [other for spot in path for other in (*spot.above, *spot.below)]
            anchors = [other.x for other in joined if other in placed] or [0]
            x = _nearest_free(sum(anchors) / len(anchors), path, taken)
            for spot in path:
                spot.x = x
                taken[spot.row] = _with_span(taken[spot.row], x - spot.width / 2, x + spot.width / 2)
            placed.update(path)
            for other in (other for other in joined if other not in placed):
                heapq.heappush(waiting, (len(paths[number[other]]), number[other]))


def _with_span(spans: list[_Span], left: float, right: float) -> list[_Span]:
    """Spans with no room between them become one, so a wide row stays a short list."""
    near = [span for span in spans if span[0] - right < 2 * GAP and left - span[1] < 2 * GAP]
    ends = [left, right, *(end for span in near for end in span)]
    return [*(span for span in spans if span not in near), (min(ends), max(ends))]


def _nearest_free(wanted: float, path: list[Spot], taken: dict[int, list[_Span]]) -> float:
    reaches = ((spot.width / 2 + GAP, span) for spot in path for span in taken[spot.row])
    barred = {(start - reach, end + reach) for reach, (start, end) in reaches}  # to the path's centre
    left = right = wanted
    for start, end in sorted(barred):
        right = end if start < right < end else right
    for start, end in sorted(barred, key=lambda span: -span[1]):
        left = start if start < left < end else left
    return left if wanted - left < right - wanted - 1 else right
