"""What a section is given and what it returns, and the Markdown that is made of that."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Options:
    threads: int
    seconds: float
    rounds: int
    torch_compile: bool
    nets: Sequence[str] | None
    formats: Sequence[str]
    run_seconds: float
    opencv_python: str

    def chosen(self, usual: Iterable[str]) -> list[str]:
        return list(self.nets or usual)


class Headline(NamedTuple):
    what: str
    against: str
    target: str
    measured: str


class Report(NamedTuple):
    headlines: list[Headline]
    method: str  # what exactly was measured
    details: str
    failures: Sequence[str] = ()


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value.replace("|", r"\|")
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.{2 if value >= 0.1 else 3}f}"


def mean_and_worst(ratios: Mapping[str, float], lower_is_better: bool = False) -> str:
    worst = (max if lower_is_better else min)(ratios, key=ratios.__getitem__)
    return f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}, worst {ratios[worst]:.2f} (`{worst}`)"


def as_markdown(command: str, machine: str, reports: Mapping[str, Report]) -> str:
    headlines = [headline for report in reports.values() for headline in report.headlines]
    parts = [f"    {command}", machine]
    if headlines:
        parts.append(table(["What", "Against", "Target", "Measured"], headlines))
    for title, report in reports.items():
        parts += [f"## {title}", report.method, report.details, *(f"**Failed:** {each}" for each in report.failures)]
    return "\n\n".join(filter(None, parts))
