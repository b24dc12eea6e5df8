"""The table of `netconf runs`."""

from collections.abc import Mapping
from typing import Any

from netconf.config.tree import printable
from netconf.report.tables import shortened, table

_DIFFERENCES_SHOWN, _LONGEST_VALUE = 4, 30


def runs_table(listing: Mapping[str, Any]) -> str:
    runs = listing["runs"]
    if not runs:
        return f"There are no runs in {printable(listing['folder'])}."
    columns = list(dict.fromkeys(column for run in runs for column in _headline_metrics(run)))
    header = "run", "state", "step", *(printable(" ".join(column)) for column in columns), "best"
    rows = [
        (
            printable(run["run"]),
            printable(run["state"]),
            "" if run["step"] is None else str(run["step"]),
            *(_number(run.get(phase, {}).get(metric)) for phase, metric in columns),
            _best(run.get("best")),
        )
        for run in runs
    ]
    lines = table([header, *rows], 2).splitlines()
    differences = [_differences(run["differences"]) for run in runs]
    ends = ["differences" * any(differences), *differences]
    return "\n".join(f"{line.ljust(len(lines[0]))}  {end}".rstrip() for line, end in zip(lines, ends))


def _headline_metrics(run: Mapping[str, Any]) -> list[tuple[str, str]]:
    judged = (run.get("best") or {}).get("metric", "loss")
    wanted = [(phase, metric) for phase in ("validation", "test") for metric in ("loss", "accuracy", judged)]
    return [(phase, metric) for phase, metric in [("train", "loss"), *wanted] if metric in run.get(phase, {})]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _best(best: Mapping[str, Any] | None) -> str:
    return f"{printable(best['metric'])} {_number(best['value'])} at {best['step']}" if best else ""


def _differences(differences: Mapping[str, str | None]) -> str:
    """What a run writes comes before what it only lacks."""
    ordered = sorted(differences.items(), key=lambda pair: pair[1] is None)
    texts = [f"{path}={'-' if value is None else shortened(value, _LONGEST_VALUE)}" for path, value in ordered]
    more = f" and {len(texts) - _DIFFERENCES_SHOWN} more" if len(texts) > _DIFFERENCES_SHOWN else ""
    return " ".join(map(printable, texts[:_DIFFERENCES_SHOWN])) + more
