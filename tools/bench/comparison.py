"""One job's race between netconf and PyTorch."""

import contextlib
import importlib.util
import os
import platform
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import netconf
from netconf.backends.host import usable_cores
from tools.bench.contender import Contender
from tools.bench.variants import peers
from tools.bench.workload import NETS, Workload

# Of each precision: how far two losses may differ, as a share of the first one.
TOLERANCES = {"float32": 1e-4, "TF32": 5e-3, "BF16": 3e-2}
_DRIFT = 0.01  # and as a share of the way that the loss has come, since updates magnify rounding
_PAUSE_SECONDS = 0.25  # idle threads spin for up to 0.2 s before they sleep


def compare(
    job: str | os.PathLike[str],
    device: str = "cpu",
    precision: str = "float32",
    *,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    seconds: float = 2.0,
    rounds: int = 5,
    torch_compile: bool = True,
) -> dict[str, Any]:
    """Times the step of `job`, a path or a name in `NETS`, for about `seconds` in each contender. The result has:

    job, device, precision   as given
    netconf_ms               the median step
    peers                    {peer: {"variant", "ms", "speedup"}}: "tuned" on a CPU, "eager" and "graphed" on a GPU
    variants_ms              the median step of every PyTorch variant
    losses, losses_agree     each contender's first losses, without dropout, and whether all match netconf's
    setting                  the hardware, threads and versions
    """
    _check_request(device, precision, threads, rounds)
    path = os.fspath(NETS.get(job, job))
    workload = Workload(path, list(overrides), device, precision, threads or usable_cores())
    variants_of = peers(workload.on_gpu, torch_compile)
    variants = [name for names in variants_of.values() for name in names]
    prepared, ms = _race(workload.at_fixed_rate(), ["netconf", *variants], seconds, rounds)
    losses = {name: reply["losses"] for name, reply in prepared.items()}
    setting = {"cpu": _cpu_model(), "threads": workload.threads, "python": platform.python_version()}
    return {
        "job": os.fspath(job),
        "device": device,
        "precision": precision,
        "netconf_ms": ms["netconf"],
        "peers": {peer: _fastest(names, ms) for peer, names in variants_of.items()},
        "variants_ms": {name: ms[name] for name in variants},
        "losses": losses,
        "losses_agree": all(losses_agree(losses["netconf"], losses[name], precision) for name in variants),
        "setting": setting | prepared["netconf"]["setting"] | prepared[variants[0]]["setting"],
    }


def losses_agree(ours: Sequence[float], theirs: Sequence[float], precision: str) -> bool:
    """Whether two runs from the same weights stay together. A NaN agrees with nothing."""
    rounding, travelled = TOLERANCES[precision] * abs(ours[0]), 0.0
    for before, our, their in zip([ours[0], *ours], ours, theirs):
        travelled += abs(our - before)
        if not abs(our - their) <= rounding + _DRIFT * travelled < float("inf"):
            return False
    return True


def _check_request(device: str, precision: str, threads: int | None, rounds: int) -> None:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise netconf.InputError(f"device: expected cpu or cuda[:N], found {device!r}")
    if precision not in TOLERANCES:
        raise netconf.InputError(f"precision: expected one of {', '.join(TOLERANCES)}, found {precision!r}")
    for name, count in {"threads": threads, "rounds": rounds}.items():
        if count is not None and count < 1:
            raise netconf.InputError(f"{name}: expected at least 1, found {count}")
    if not importlib.util.find_spec("torch"):
        raise netconf.InputError("the benchmark needs PyTorch: pip install torch")


def _race(
    workload: Workload, names: Sequence[str], seconds: float, rounds: int
) -> tuple[dict[str, dict[str, Any]], dict[str, float]]:
    """Each contender's first reply and median milliseconds. They take turns, so that a noisy spell hits them all."""
    with contextlib.ExitStack() as stack:
        contenders = [stack.enter_context(contextlib.closing(Contender(name, workload))) for name in names]
        prepared = {each.name: each.call("prepare") for each in contenders}  # one at a time, as tuning measures too
        times: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(rounds):
            for each in contenders:
                time.sleep(_PAUSE_SECONDS)
                times[each.name].append(each.call("time_round", seconds / rounds)["ms"])
            contenders.append(contenders.pop(0))
    return prepared, {name: statistics.median(each) for name, each in times.items()}


def _fastest(variants: Sequence[str], ms: Mapping[str, float]) -> dict[str, Any]:
    winner = min(variants, key=ms.__getitem__)
    return {"variant": winner, "ms": ms[winner], "speedup": ms[winner] / ms["netconf"]}


def _cpu_model() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
