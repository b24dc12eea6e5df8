"""The race of forward passes between netconf, ONNX Runtime and OpenCV."""

import contextlib
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netconf.interop.onnx.check import TOLERANCE, relative_error
from tools.bench.comparison import describe_host
from tools.bench.contender import Contender, taking_turns
from tools.bench.inference_nets import ALL_NETS, write_stage
from tools.bench.inference_worker import CONTENDERS

Result = Mapping[str, Any]

# Of an output's largest value. OpenCV keeps its Winograd convolutions, which are quick but round coarsely.
PEER_TOLERANCES = {"ONNX Runtime": TOLERANCE, "OpenCV": 1e-3}


def compare_inference(
    nets: Sequence[str], batches: list[int], threads: int, seconds: float, rounds: int, opencv_python: str
) -> dict[str, Any]:
    """Times each net at each batch size, for about `seconds` in each contender."""
    rows, setting = [], describe_host(threads)
    with contextlib.ExitStack() as stack:
        contenders = []
        for name in CONTENDERS:
            python = opencv_python if name == "OpenCV" else sys.executable
            contender = Contender("tools.bench.inference_worker", name, {"threads": threads}, python=python)
            contenders.append(stack.enter_context(contender))
            setting |= contender.call("describe")
        for net in nets:
            print(f"Timing {net}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                stages = [write_stage(stage, batches, Path(folder), threads) for stage in ALL_NETS[net]]
                for each in contenders:
                    each.call("prepare", stages, batches, folder)
                times = _race(contenders, seconds, rounds)
                rows += [_row(net, batch, times[batch], Path(folder)) for batch in batches]
    return {"rows": rows, "mean_speedup": statistics.geometric_mean(row["speedup"] for row in rows), "setting": setting}


def _race(contenders: Sequence[Contender], seconds: float, rounds: int) -> dict[int, dict[str, list[float]]]:
    """For each batch size and contender, the milliseconds in each round."""
    times: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in taking_turns(contenders, rounds):
        for batch, ms in each.call("time_round", seconds / rounds).items():
            times[int(batch)][each.name].append(ms)
    return times


def _row(net: str, batch: int, times: Mapping[str, list[float]], folder: Path) -> dict[str, Any]:
    ms = {name: statistics.median(times[name]) for name in CONTENDERS}
    errors = {peer: _error(folder / f"{peer} {batch}.npz", folder / f"netconf {batch}.npz") for peer in PEER_TOLERANCES}
    return {
        "net": net,
        "batch": batch,
        "ms": ms,
        "speedup": min(ms[peer] for peer in PEER_TOLERANCES) / ms["netconf"],
        "errors": errors,
        "outputs_agree": all(errors[peer] <= allowed for peer, allowed in PEER_TOLERANCES.items()),
    }


def _error(theirs: Path, ours: Path) -> float:
    """The peer stands as the expected side too, so that a NaN on either side agrees with nothing."""
    with np.load(theirs) as found, np.load(ours) as expected:
        pairs = [(found[key], expected[key]) for key in expected]
    return float(np.max([relative_error(*each) for pair in pairs for each in (pair, pair[::-1])]))


def as_markdown(result: Result) -> str:
    heads = ["Net", "Batch", *(f"{name} ms" for name in CONTENDERS), "Speed-up on the faster peer", "Largest error"]
    rows = [heads, ["---", *["---:"] * (len(heads) - 1)]]
    for row in result["rows"]:
        error = f"{np.max(list(row['errors'].values())):.0e}" + ("" if row["outputs_agree"] else " DIFFER")
        rows.append(
            [row["net"], row["batch"], *(f"{ms:.2f}" for ms in row["ms"].values()), f"{row['speedup']:.2f}", error]
        )
    rows.append(["Geometric mean", *[""] * (len(heads) - 3), f"{result['mean_speedup']:.2f}", ""])
    setting = ", ".join(f"{key}: {value}" for key, value in result["setting"].items())
    return "\n".join([setting, "", *(f"| {' | '.join(map(str, row))} |" for row in rows)])
