"""One job's race between netconf and PyTorch."""

import contextlib
import dataclasses
import importlib.util
import os
import platform
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import netconf
from netconf.backends.host import usable_cores
from tools.bench.contender import Contender, taking_turns
from tools.bench.variants import peers
from tools.bench.workload import NAMED_NETS, Workload

# Of each precision: how far two losses may differ, as a share of the first one.
TOLERANCES = {"float32": 1e-4, "TF32": 5e-3, "BF16": 3e-2}
_DRIFT = 0.01  # and as a share of the way that the loss has come, since updates magnify rounding
_SAMPLING = 0.03  # the first share for an RBM alone, whose two sides draw different samples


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
    deadline: float | None = None,
) -> dict[str, Any]:
    """Times the step of `job`, a path or a name in `NAMED_NETS`, for about `seconds` in each contender.

    At `deadline`, a time on `time.monotonic`, it kills them and raises RunError. The result has:

    job, device, precision   as given
    netconf_ms               the median step
    peers                    {peer: {"variant", "ms", "speedup"}}: "tuned" on a CPU, "eager" and "graphed" on a GPU
    variants_ms              the median step of every PyTorch variant
    left_out                 {variant: why PyTorch cannot run it}
    losses, losses_agree     each contender's first losses, without dropout, and whether all match netconf's
    setting                  the hardware, threads and versions
    """
    check_request(device, precision, threads, rounds)
    path = os.fspath(NAMED_NETS.get(job, job))
    workload = Workload(path, list(overrides), device, precision, threads or usable_cores())
    variants_of = peers(workload.on_gpu, torch_compile)
    variants = [name for names in variants_of.values() for name in names]
    alike = workload.at_fixed_rate().with_negligible_delta()
    prepared, ms = _race(alike, ["netconf", *variants], seconds, rounds, deadline)
    left_out = {name: prepared.pop(name)["left_out"] for name in variants if name not in ms}
    losses = {name: reply["losses"] for name, reply in prepared.items()}
    for name in (name for name in variants if name in ms and "compiled" in name):
        if not losses_agree(losses["eager"], losses[name], precision, workload.is_rbm):
            left_out[name] = f"its losses differ from PyTorch's own in eager mode; it took {ms.pop(name):.3g} ms"
    variants = [name for name in variants if name in ms]
    agree = all(losses_agree(losses["netconf"], losses[name], precision, workload.is_rbm) for name in variants)
    return {
        "job": os.fspath(job),
        "device": device,
        "precision": precision,
        "netconf_ms": ms["netconf"],
        "peers": {peer: _fastest(names, ms) for peer, names in variants_of.items()},
        "variants_ms": {name: ms[name] for name in variants},
        "left_out": left_out,
        "losses": losses,
        "losses_agree": agree,
        "setting": describe_host(workload.threads) | prepared["netconf"]["setting"] | prepared[variants[0]]["setting"],
    }


def losses_agree(ours: Sequence[float], theirs: Sequence[float], precision: str, sampled: bool = False) -> bool:
    """Whether two runs from the same weights stay together. A NaN agrees with nothing."""
    rounding, travelled = (TOLERANCES[precision] + _SAMPLING * sampled) * abs(ours[0]), 0.0
    for before, our, their in zip([ours[0], *ours], ours, theirs):
        travelled += abs(our - before)
        if not abs(our - their) <= rounding + _DRIFT * travelled < float("inf"):
            return False
    return True


def check_request(device: str, precision: str, threads: int | None, rounds: int) -> None:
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
    workload: Workload, names: Sequence[str], seconds: float, rounds: int, deadline: float | None
) -> tuple[dict[str, dict[str, Any]], dict[str, float]]:
    """Each contender's first reply, and the median milliseconds of those that can run."""
    with contextlib.ExitStack() as stack:
        settings = dataclasses.asdict(workload)
        contenders = [stack.enter_context(Contender("tools.bench.worker", name, settings, deadline)) for name in names]
        prepared = {each.name: each.call("prepare") for each in contenders}  # one at a time, as tuning measures too
        contenders = [each for each in contenders if "left_out" not in prepared[each.name]]
        return prepared, dict(zip((each.name for each in contenders), step_times(contenders, seconds, rounds)))


def step_times(contenders: Sequence[Contender], seconds: float, rounds: int) -> list[float]:
    """The median milliseconds of each prepared contender."""
    times: dict[Contender, list[float]] = {each: [] for each in contenders}
    for each in taking_turns(contenders, rounds):
        times[each].append(each.call("time_round", seconds / rounds)["ms"])
    return list(map(statistics.median, times.values()))


def _fastest(variants: Sequence[str], ms: Mapping[str, float]) -> dict[str, Any]:
    winner = min((name for name in variants if name in ms), key=ms.__getitem__)
    return {"variant": winner, "ms": ms[winner], "speedup": ms[winner] / ms["netconf"]}


def describe_host(threads: int) -> dict[str, Any]:
    return {"cpu": _cpu_model(), "threads": threads, "python": platform.python_version()}


def _cpu_model() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
