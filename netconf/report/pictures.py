"""Pictures of batches, filters and confusion matrices."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from netconf.config.tree import printable
from netconf.net.graph import Graph
from netconf.report.tables import shortened

_LETTER, _LINE, _GAP = 8, 15, 4  # pixels
_MOST_NAMED_CLASSES, _LONGEST_NAME, _LARGEST_TILE = 30, 20, 160
_CARD = 340  # TensorBoard shrinks a picture to about 340 x 210 until it is clicked, which breaks up its letters
_WHITE, _BLUE = (255, 255, 255), (23, 78, 166)


def is_bgr(graph: Graph) -> bool:
    return any(layer.spec.store_conf.channel_order == "BGR" for layer in graph.data_layers[:1])


def to_bytes(batch: np.ndarray, bgr: bool, each_alone: bool = False) -> np.ndarray:
    """(N, H, W, RGB), with the values stretched from black to white. Channels that are no colours are averaged."""
    batch = np.nan_to_num(batch.reshape(len(batch), -1, *batch.shape[-2:]), posinf=0, neginf=0)
    stride = max(max(batch.shape[-2:]) // (2 * _LARGEST_TILE), 1)
    batch = batch[:, :: -1 if bgr else 1, ::stride, ::stride]
    batch = batch if batch.shape[1] == 3 else batch.mean(axis=1, keepdims=True)
    axes = (1, 2, 3) if each_alone else None
    low, high = batch.min(axis=axes, keepdims=True) / 2, batch.max(axis=axes, keepdims=True) / 2  # never overflows
    levels = ((batch / 2 - low) / np.maximum(high - low, 1e-30) * 255).round().astype(np.uint8)
    return np.broadcast_to(levels.transpose(0, 2, 3, 1), (len(levels), *levels.shape[2:], 3))


def sheet(tiles: np.ndarray, side: int, captions: Sequence[Sequence[str]] = ()) -> Image.Image:
    """A grid of tiles, each about `side` pixels on its longer side, with its lines of text below it."""
    longest = max(tiles.shape[1:3])
    zoom = side // longest or side / longest  # a whole number keeps small pixels square
    width, height = (max(round(size * zoom), 1) for size in (tiles.shape[2], tiles.shape[1]))
    across = max(width, side * bool(captions)) + _GAP
    down = height + _GAP + _LINE * max(map(len, captions), default=0)
    columns = min((_CARD - _GAP) // across, len(tiles))
    picture = Image.new("RGB", (columns * across + _GAP, math.ceil(len(tiles) / columns) * down + _GAP), _WHITE)
    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    for i, tile in enumerate(tiles):
        x, y = i % columns * across + _GAP, i // columns * down + _GAP
        picture.paste(Image.fromarray(tile).resize((width, height), resampling), (x, y))
        for j, line in enumerate(captions[i] if captions else ()):
            _write(picture, shortened(printable(line), side // 6), x, y + height + j * _LINE)
    return picture


def confusion_picture(matrix: np.ndarray, names: Sequence[str]) -> Image.Image:
    """A cell's shade is its share of the row, brightened so that rare confusions show."""
    count = len(matrix)
    shares = np.sqrt(matrix.astype(np.float32) / np.maximum(matrix.sum(axis=1, keepdims=True), 1))
    cells = Image.fromarray((shares * 255).astype(np.uint8))
    cells.putpalette(np.linspace((244, 247, 252), _BLUE, 256).astype(np.uint8).tobytes())
    is_named = count <= _MOST_NAMED_CLASSES
    across = max(_LETTER * len(str(matrix.max())) + _GAP, 240 // count) if is_named else max(600 // count, 1)
    down = max(_LINE + 1, 160 // count) if is_named else across
    numbered = range(0, count, 1 if is_named else 10 * math.ceil(count / 150))
    labels = {i: str(i) if names[i] == str(i) or not is_named else _named(i, names[i]) for i in numbered}
    left, top = max(_text(label).width for label in labels.values()) + 3 * _GAP, 2 * _LINE + 2 * _GAP
    picture = Image.new("RGB", (max(left + count * across + _GAP, _CARD), top + count * down + _GAP), _WHITE)
    picture.paste(cells.resize((count * across, count * down), Image.Resampling.NEAREST), (left, top))
    _write(picture, "rows: true class, columns: predicted", left, _GAP)
    for i, label in labels.items():
        _write(picture, label, left - _GAP, top + i * down + (down - _LINE) // 2, anchor=1)
        _write(picture, str(i), left + i * across + across // 2, top - _LINE - 1, anchor=0.5)
    for i, j in zip(*np.nonzero(matrix)) if is_named else ():
        x, y = left + j * across + across // 2, top + i * down + (down - _LINE) // 2
        _write(picture, str(matrix[i, j]), x, y, anchor=0.5, colour="white" if shares[i, j] > 0.6 else "black")
    return picture


def _named(number: int, name: str) -> str:
    return f"{shortened(printable(name), _LONGEST_NAME)}  {number}"


def _write(picture: Image.Image, text: str, x: int, y: int, anchor: float = 0, colour: str = "black") -> None:
    mask = _text(text)
    picture.paste(colour, (int(x - anchor * mask.width), int(y)), mask)


@functools.lru_cache(1024)
def _text(text: str) -> Image.Image:
    """Put together from letters, which is many times faster than drawing each text."""
    return Image.fromarray(np.hstack([_letter(letter) for letter in text.replace("…", "..") or " "]))


@functools.cache
def _letter(letter: str) -> np.ndarray:
    font = _font()
    mask = Image.new("L", (max(round(font.getlength(letter)), 3), _LINE))
    ImageDraw.Draw(mask).text((0, 0), letter, 255, font)
    return np.asarray(mask)


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(12)
