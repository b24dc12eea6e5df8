"""Summing up the results of `compare` for several jobs, and of `compare_pooling`."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]


def mean_speedups(results: Sequence[Result]) -> dict[str, float]:
    """The geometric mean over the jobs, for each peer."""
    return {
        peer: statistics.geometric_mean(result["peers"][peer]["speedup"] for result in results)
        for peer in results[0]["peers"]
    }


def as_text(results: Sequence[Result]) -> str:
    first, means = results[0], mean_speedups(results)
    setting = {"device": first["device"], "precision": first["precision"], **first["setting"]}
    rows = [
        [
            "job",
            "netconf ms",
            *(cell for peer in means for cell in (f"{peer} PyTorch ms", "variant", "speed-up")),
            "losses",
        ],
        *map(_row, results),
        ["geometric mean", "", *(cell for mean in means.values() for cell in ("", "", f"{mean:.2f}")), ""],
    ]
    notes = [
        f"Left out of {result['job']}: {name}, as {reason}"
        for result in results
        for name, reason in result["left_out"].items()
    ]
    disagreements = [
        f"Losses of {result['job']} in {name}: {' '.join(f'{loss:.6g}' for loss in losses)}"
        for result in results
        if not result["losses_agree"]
        for name, losses in result["losses"].items()
    ]
    return "\n".join([_table(setting, rows), *notes, *disagreements])


def pooling_as_text(result: Result) -> str:
    rows = [
        ["case", "netconf ms", "PyTorch ms", "format", "speed-up", "values"],
        *map(_pooling_row, result["cases"]),
        ["geometric mean", "", "", "", f"{result['mean_speedup']:.2f}", ""],
        [f"worst: {result['worst']['case']}", "", "", "", f"{result['worst']['speedup']:.2f}", ""],
    ]
    return _table(result["setting"], rows)


def _table(setting: Mapping[str, Any], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in rows]
    return "\n".join([", ".join(f"{key}: {value}" for key, value in setting.items()), "", *lines])


def _pooling_row(case: Result) -> list[str]:
    times = [f"{ms:.3f}" for ms in (case["netconf_ms"], case["forms_ms"][case["form"]])]
    return [case["case"], *times, case["form"], f"{case['speedup']:.2f}", "agree" if case["values_agree"] else "DIFFER"]


def _row(result: Result) -> list[str]:
    cells = [result["job"], f"{result['netconf_ms']:.2f}"]
    for peer in result["peers"].values():
        cells += [f"{peer['ms']:.2f}", peer["variant"], f"{peer['speedup']:.2f}"]
    return [*cells, "agree" if result["losses_agree"] else "DIFFER"]
