"""Tables in plain text, and those of `netconf check` and `netconf time`."""

from collections.abc import Mapping, Sequence
from typing import Any

from netconf.config.tree import printable
from netconf.plan.ops import PARTS


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = (
        "  ".join(cell.ljust(w) if i < text_columns else cell.rjust(w) for i, (cell, w) in enumerate(zip(row, widths)))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def shortened(text: str, length: int) -> str:
    """Both ends stay, since either may be what tells it from others."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[length // 2 + 1 - length :]}"


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def _scaled(number: float, unit: str = "") -> str:
    number = float(f"{number:.3g}")  # first, since 999,600 rounds up to the next prefix
    power = min((len(str(int(number))) - 1) // 3, 4)
    return f"{number / 1000**power:g} {('', 'k', 'M', 'G', 'T')[power]}{unit}".strip()


def check_table(result: Mapping[str, Any]) -> str:
    rows = [
        (
            printable(layer["name"]),
            layer["type"],
            shape_text(layer["shape"]),
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            _scaled(layer["flops"]) if layer["flops"] else "",
            _scaled(layer["bytes"], "B"),
        )
        for layer in result["layers"]
    ]
    header = "layer", "type", "output", "parameters", "FLOPs", "memory"
    total = "total", "", "", f"{result['parameters']:,}", _scaled(result["flops"]), ""
    step = f"A whole step takes {_scaled(result['step_flops'], 'FLOP')} and about {_scaled(result['step_bytes'], 'B')}."
    return f"{table([header, *rows, total], 3)}\n\n{step}"


def time_table(result: Mapping[str, Any]) -> str:
    def cells(timing: Mapping[str, float]) -> tuple[str, str]:
        return f"{timing['ms']:.3f}" if timing["ms"] else "", f"{timing['gflops']:.0f}" if timing["gflops"] else ""

    rows = [
        (
            printable(layer["name"]),
            layer["type"],
            *cells(layer["forward"]),
            *cells(layer["backward"]),
            cells(layer["update"])[0],
        )
        for layer in result["layers"]
    ]
    forward, backward, update = (f"{sum(layer[part]['ms'] for layer in result['layers']):.3f}" for part in PARTS)
    header = "layer", "type", "forward ms", "GFLOP/s", "backward ms", "GFLOP/s", "update ms"
    layers = table([header, *rows, ("total", "", forward, "", backward, "", update)], 2)
    whole = result["step"]
    step = f"A whole step takes {whole['ms']:.3f} ms ({whole['gflops']:.0f} GFLOP/s) on {result['device']}."
    return f"{layers}\n\n{step}\nWork that is fused counts for the first layer in it."
