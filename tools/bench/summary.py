"""Summing up the results of `compare` for several jobs."""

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
    widths = [max(map(len, column)) for column in zip(*rows)]
    table = ["  ".join([job.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for job, *cells in rows]
    disagreements = [
        f"Losses of {result['job']} in {name}: {' '.join(f'{loss:.6g}' for loss in losses)}"
        for result in results
        if not result["losses_agree"]
        for name, losses in result["losses"].items()
    ]
    return "\n".join([", ".join(f"{key}: {value}" for key, value in setting.items()), "", *table, *disagreements])


def _row(result: Result) -> list[str]:
    cells = [result["job"], f"{result['netconf_ms']:.2f}"]
    for peer in result["peers"].values():
        cells += [f"{peer['ms']:.2f}", peer["variant"], f"{peer['speedup']:.2f}"]
    return [*cells, "agree" if result["losses_agree"] else "DIFFER"]
