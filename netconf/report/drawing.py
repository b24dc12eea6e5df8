"""Draws a net as SVG."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from netconf.config.tree import printable
from netconf.layers.inputs import Entry
from netconf.layers.scores import Scorer
from netconf.report.layout import Spot, arrange
from netconf.report.outline import Node
from netconf.report.tables import shape_text, shortened

_LINE, _LETTER, _PADDING, _ROW_GAP, _MARGIN, _LOOP = 15, 7.3, 8, 30, 24, 22  # pixels; letters are of one width
_LONGEST_NAME, _MOST_SHAPES = 44, 3
_STYLE = """
text { font: 12px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #1c2430; text-anchor: middle; white-space: pre }
.name { font-weight: bold } .shape { fill: #174ea6 } .minor { fill: #55606e } .heading { text-anchor: start }
rect { stroke: #55606e; fill: #f1f3f4 } .paper { stroke: none; fill: white }
.input { fill: #d7f0dd } .learnt { fill: #dbe8fc } .window { fill: #fdf0cf } .loss { fill: #fadcd9 }
path { fill: none; stroke: #55606e; stroke-width: 1.3 } .arrow { marker-end: url(#head) } #head path { fill: #55606e }
.loop { stroke: #9334e6; stroke-dasharray: 5 3 }
"""


def net_svg(nodes: Sequence[Node], title: str) -> str:
    groups = _groups(nodes)
    lines = [_lines(group) for group in groups]
    boxes = [_box(each) for each in lines]
    box_of = {node: box for group, box in zip(groups, boxes) for node in group}
    for group, box in zip(groups, boxes):
        for source in dict.fromkeys(box_of[source] for source in group[0].sources):
            source.feed(box)
    rows = arrange(boxes)
    parameters = sum(node.parameters for node in nodes)
    canvas = _Canvas(rows, f"{_short(title)}: {len(nodes):,} layers, {parameters:,} parameters")
    for row in rows:
        for spot in row:
            canvas.draw_edges_to(spot)
    for node in nodes:
        for later in node.earlier_sources:
            canvas.draw_loop(box_of[later], box_of[node])
    for group, box, texts in zip(groups, boxes, lines):
        canvas.draw_box(box, group, texts)
    indent(canvas.svg)
    return tostring(canvas.svg, encoding="unicode") + "\n"


def _groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """A layer that only adjusts the values of the one before, as ReLU and batch normalisation do, shares its box."""
    readers = Counter(source for node in nodes for source in (*node.sources, *node.earlier_sources))
    group_of: dict[Node, list[Node]] = {}
    for node in nodes:
        source = node.sources[0] if len(node.sources) == 1 and not node.earlier_sources else None
        follows = source and readers[source] == 1 and (node.shapes, node.steps) == (source.shapes, source.steps)
        is_minor = not hasattr(node.layer, "window") and all(len(p.shape) <= 1 for p in node.layer.params)
        joins = source and follows and is_minor and _colour(source) != "input" and _colour(node) != "loss"
        group_of[node] = group_of[source] if source and joins else []
        group_of[node].append(node)
    return [group for node, group in group_of.items() if group[0] is node]


def _colour(node: Node) -> str:
    layer = node.layer
    kinds = {
        "input": isinstance(layer, Entry) or not layer.sources,
        "loss": layer.is_loss or isinstance(layer, Scorer),
        "learnt": bool(layer.params),
        "window": hasattr(layer, "window"),
    }
    return next((kind for kind, holds in kinds.items() if holds), "plain")


def _lines(group: Sequence[Node]) -> list[tuple[str, str]]:
    """Each with its style."""
    first, shapes = group[0], group[-1].shapes
    lines = [("name", _short(first.name)), ("kind", _short(first.kind) + _window_text(first))]
    lines += [("minor", f"{_short(node.kind)} {_short(node.name)}") for node in group[1:]]
    lines += [("shape", shape_text(shape)) for shape in shapes[:_MOST_SHAPES]]
    lines += [("shape", f"and {len(shapes) - _MOST_SHAPES} more")] * (len(shapes) > _MOST_SHAPES)
    lines += [("shape", f"at each of {first.steps} time steps")] * (first.steps > 1)
    parameters = sum(node.parameters for node in group)
    return lines + [("minor", f"{parameters:,} parameters")] * (parameters > 0)


def _short(name: str) -> str:
    return shortened(printable(name), _LONGEST_NAME)


def _window_text(node: Node) -> str:
    if not (window := getattr(node.layer, "window", None)):
        return ""
    strides = "x".join(map(str, window.stride if len(set(window.stride)) > 1 else window.stride[:1]))
    pool = f" {node.layer.conf.pool.lower()}" if node.layer.conf_field == "pooling_conf" else ""
    return f"{pool} {'x'.join(map(str, window.kernel))}" + f", stride {strides}" * (strides != "1")


def _width(text: str) -> float:
    return _LETTER * sum(2 if letter >= "\u2e80" else 1 for letter in text)  # from there on, most letters are wide


def _box(lines: Sequence[tuple[str, str]]) -> Spot:
    return Spot(max(_width(text) for _, text in lines) + 2 * _PADDING, _LINE * len(lines) + _PADDING)


class _Canvas:
    def __init__(self, rows: Sequence[Sequence[Spot]], heading: str) -> None:
        self._top: dict[int, float] = {}
        self._bottom: dict[int, float] = {}
        y = 2.0 * _MARGIN
        for row in rows:
            self._top[row[0].row], self._bottom[row[0].row] = y, y + max(spot.height for spot in row)
            y = self._bottom[row[0].row] + _ROW_GAP + min(3 * len(row), _ROW_GAP)  # wide rows have flat edges
        left = min(spot.x - spot.width / 2 for row in rows for spot in row) - _MARGIN - _LOOP
        right = max(spot.x + spot.width / 2 for row in rows for spot in row) + _MARGIN + _LOOP
        size = {"width": round(max(right - left, _width(heading) + 2 * _MARGIN)), "height": round(y)}
        view = f"{left:.0f} 0 {size['width']} {size['height']}"
        self.svg = Element("svg", _texts(xmlns="http://www.w3.org/2000/svg", viewBox=view, **size))
        _add(self.svg, "style", text=_STYLE)
        head = _add(self.svg, "marker", id="head", viewBox="0 0 10 10", refX=10, refY=5, markerWidth=6, markerHeight=6)
        head.set("orient", "auto")
        _add(head, "path", d="M0 1L9 5L0 9z")
        _add(self.svg, "rect", "paper", x=round(left), y=0, width="100%", height="100%")
        _add(self.svg, "text", "name heading", heading, x=left + _MARGIN, y=_MARGIN)

    def draw_edges_to(self, reader: Spot) -> None:
        end = self._top[reader.row]
        for source, x in _landings(reader):
            start, turn = self._top[source.row] + source.height, self._bottom[source.row]
            middle, straight = (turn + end) / 2 - 3, end - 7
            curve = f"C{source.x:.1f} {middle} {x:.1f} {middle - 4} {x:.1f} {straight}V{end}"
            _add(self.svg, "path", "arrow" if reader.width else "line", d=f"M{source.x:.1f} {start}V{turn}{curve}")

    def draw_loop(self, source: Spot, reader: Spot) -> None:
        """Round the left, where the fewest columns are."""
        (x1, y1), (x2, y2) = (
            (box.x - box.width / 2, self._top[box.row] + box.height * share)
            for box, share in ((source, 0.75), (reader, 0.25))
        )
        out = min(x1, x2) - 1.5 * _LOOP
        loop = _add(self.svg, "path", "arrow loop", d=f"M{x1:.1f} {y1}C{out:.1f} {y1} {out:.1f} {y2} {x2:.1f} {y2}")
        _add(loop, "title", text="from an earlier time step")

    def draw_box(self, box: Spot, group: Sequence[Node], lines: Sequence[tuple[str, str]]) -> None:
        whole, top = _add(self.svg, "g"), self._top[box.row]
        _add(whole, "title", text="\n".join(f"{printable(node.name)}: {printable(node.kind)}" for node in group))
        _add(whole, "rect", _colour(group[0]), x=box.x - box.width / 2, y=top, width=box.width, height=box.height, rx=5)
        for i, (style, text) in enumerate(lines, 1):
            _add(whole, "text", style, text, x=box.x, y=top + _LINE * i)


def _landings(reader: Spot) -> list[tuple[Spot, float]]:
    """Where each source's arrow ends: apart from the others, and straight if it comes from straight above."""
    sources = sorted(reader.above, key=lambda source: source.x)
    centre = min(range(len(sources)), key=lambda i: abs(sources[i].x - reader.x), default=0)
    return [
        (each, reader.x + (i - centre) * min(20, reader.width / 2 / len(sources))) for i, each in enumerate(sources)
    ]


def _texts(**values: object) -> dict[str, str]:
    return {name: f"{value:.1f}" if isinstance(value, float) else str(value) for name, value in values.items()}


def _add(parent: Element, tag: str, style: str = "", text: str | None = None, **attributes: object) -> Element:
    child = SubElement(parent, tag, _texts(**attributes) | ({"class": style} if style else {}))
    child.text = text
    return child
