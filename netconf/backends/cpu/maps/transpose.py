"""Copies that change which axis is fastest, done a square of vectors at a time in registers."""

from netconf.backends.cpu.emit.builder import Builder
from netconf.backends.cpu.emit.kernel import Launch, ceil_div, even_block, launch, offsets
from netconf.backends.cpu.emit.values import Pointer, Value
from netconf.plan.expr import linear_form
from netconf.plan.ops import Map

_TASK_SIDE = 128


def transpose(
    k: Builder, task: Value, out: Pointer, out_starts: Pointer, out_step: Value,
    source: Pointer, source_starts: Pointer, source_step: Value,
    rows: Value, row_block: Value, columns: Value, column_block: Value, *, ragged: bool,
) -> None:  # fmt: skip
    """out[column * out_step + row] = source[row * source_step + column], after each pair of starts."""
    row_blocks, column_blocks = (rows + row_block - 1) // row_block, (columns + column_block - 1) // column_block
    left, top = task % column_blocks * column_block, task // column_blocks % row_blocks * row_block
    matrix = task // (column_blocks * row_blocks)
    out, source = out + out_starts[matrix], source + source_starts[matrix]
    half = k.lanes // 2
    low, high = ([start + i // 2 + i % 2 * k.lanes for i in range(k.lanes)] for start in (0, half))

    for row in k.range(top, (top + row_block).at_most(rows), k.lanes):
        mask = k.first_lanes(rows - row) if ragged else None
        for column in k.range(left, (left + column_block).at_most(columns), k.lanes):
            starts = ((row + i).at_most(rows - 1) * source_step + column for i in range(k.lanes))
            square = [(source + start).load(k.lanes) for start in starts]
            for _ in range(half.bit_length()):  # interleaving the halves log2(lanes) times transposes
                square = [a.shuffle(b, picks) for a, b in zip(square[:half], square[half:]) for picks in (low, high)]
            for i, vector in enumerate(square):
                with k.when(column + i < columns):
                    (out + (column + i) * out_step + row).store(vector, mask)


def as_transposition(op: Map, lanes: int) -> Launch | None:
    """The launch for a map that is such a copy and nothing more."""
    target, value, summed = op.stores[0]
    if op.stores[1:] or summed or value.op != "load" or value.args[1:] or value.value.dtype != "float32":
        return None
    (out, out_start), (source, source_start) = linear_form(target.args[0]), linear_form(value.args[0])
    row, column = (next((a for a, stride in form.items() if stride == 1), None) for form in (out, source))
    if row is None or column is None or row is column or source.keys() != out.keys():
        return None
    others = [axis for axis in op.axes if axis not in (row, column)]
    out_starts = offsets(*((axis.size, out[axis]) for axis in others)) + out_start
    source_starts = offsets(*((axis.size, source[axis]) for axis in others)) + source_start
    row_block = even_block(row.size, _TASK_SIDE**2 // min(column.size, _TASK_SIDE), lanes)
    column_block = even_block(column.size, _TASK_SIDE**2 // row_block, lanes)
    tasks = len(out_starts) * ceil_div(row.size, row_block) * ceil_div(column.size, column_block)
    return launch(
        transpose, tasks, target.value, out_starts, out[column], value.value, source_starts, source[row],
        row.size, row_block, column.size, column_block, ragged=row.size % lanes > 0,
    )  # fmt: skip
