"""Covering a product's result with panels of columns, and those with the tiles that fit in the registers."""

from collections.abc import Sequence

from netconf.backends.cpu.emit.kernel import ceil_div
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.products.tile_kernel import Panel, Tile


def panels_across(target: Target, columns: int, a: int = 0, b: int = 0, c: int = 0) -> list[Panel]:
    """The panels of `columns` that lie side by side in both b and c."""
    return [Panel(a, b + j, c + j, min(target.widest, columns - j)) for j in range(0, columns, target.widest)]


def choose_tile(target: Target, rows: int, width: int, is_even: bool = False) -> Tile:
    """The tallest tile for a panel, unless a lower one wastes much less."""
    vectors = ceil_div(width, target.lanes)
    most = (target.even_tile_rows if is_even else target.tile_rows)[vectors - 1]
    height = min(range(most, 0, -1), key=lambda r: _cost(rows, r, vectors) * (1 + 0.04 * (most - r)) + r / 100)
    return Tile(height, vectors, ragged=width % target.lanes > 0, whole=is_even and rows % height == 0)


def tile_cost(target: Target, rows: int, panels: Sequence[Panel]) -> float:
    """The time of one step of depth, in vector multiplies: idle lanes count, and narrow tiles wait for loads."""
    tiles = (choose_tile(target, rows, panel.width) for panel in panels)
    return sum(_cost(rows, tile.rows, tile.vectors) for tile in tiles)


def _cost(rows: int, tile_rows: int, vectors: int) -> float:
    return ceil_div(rows, tile_rows) * max(tile_rows * max(vectors, 1.3), 8)
