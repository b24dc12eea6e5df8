"""The race of pooling layers between netconf and PyTorch."""

import contextlib
import itertools
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netconf.backends.host import usable_cores
from tools.bench.comparison import TOLERANCES, check_request, describe_host
from tools.bench.contender import Contender, taking_turns
from tools.bench.pooling_cases import CASES


def compare_pooling(names: Sequence[str], threads: int | None, seconds: float, rounds: int) -> dict[str, Any]:
    """Times the forward and backward pass of each named case, for about `seconds` in each form."""
    check_request("cpu", "float32", threads, rounds)
    threads = threads or usable_cores()
    cases, setting = [], describe_host(threads)
    with contextlib.ExitStack() as stack:
        contenders = [
            stack.enter_context(Contender("tools.bench.pooling_worker", name, {"threads": threads}))
            for name in ("netconf", "PyTorch")
        ]
        # A shape at a time: all at once would fill the memory, and one case at a time would be mostly pauses.
        for group in (list(each) for _, each in itertools.groupby(names, lambda name: CASES[name].shape)):
            with tempfile.TemporaryDirectory() as folder:
                for each in contenders:
                    setting |= each.call("prepare", group, folder)
                times = _race(contenders, seconds, rounds)
                cases += [_result(name, times[name], Path(folder)) for name in group]
    worst = min(cases, key=lambda case: case["speedup"])
    return {
        "cases": cases,
        "mean_speedup": statistics.geometric_mean(case["speedup"] for case in cases),
        "worst": {"case": worst["case"], "speedup": worst["speedup"]},
        "setting": setting,
    }


def _race(contenders: Sequence[Contender], seconds: float, rounds: int) -> dict[str, dict[str, list[float]]]:
    """For each case and form, the milliseconds in each round."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in taking_turns(contenders, rounds):
        for name, forms in each.call("time_round", seconds / rounds).items():
            for form, ms in forms.items():
                times[name][form].append(ms)
    return times


def _result(name: str, times: dict[str, list[float]], folder: Path) -> dict[str, Any]:
    theirs = {form: statistics.median(each) for form, each in times.items()}
    ours = theirs.pop("netconf")
    best = min(theirs, key=theirs.__getitem__)
    expected, *found = (_load(folder / f"{name} {form}.npz") for form in ("netconf", *theirs))
    return {
        "case": name,
        "netconf_ms": ours,
        "forms_ms": theirs,
        "form": best,
        "speedup": theirs[best] / ours,
        "values_agree": all(values_agree(expected, each) for each in found),
    }


def _load(path: Path) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return list(arrays.values())


def values_agree(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
    """Shapes aside, since PyTorch may have pooled a row as an image. A NaN agrees with nothing."""
    return all(
        a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=TOLERANCES["float32"], atol=0)
        for a, b in zip(ours, theirs, strict=True)
    )
