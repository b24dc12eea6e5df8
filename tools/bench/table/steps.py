"""The training step beside tuned PyTorch."""

import sys

import netconf
from tools.bench.comparison import compare
from tools.bench.table.machine import vector_extension
from tools.bench.table.report import Headline, Options, Report, mean_and_worst, table
from tools.bench.workload import ALL_NETS, UNSEEN_NETS


def training(options: Options) -> Report:
    mean, least = (2.0, 1.5) if vector_extension() == "AVX-512" else (1.8, 1.4)
    return _race("Training step", options.chosen(ALL_NETS), mean, least, options)


def unseen(options: Options) -> Report:
    mean = 1.7 if vector_extension() == "AVX-512" else 1.5
    return _race("The same on nets not tuned on", options.chosen(UNSEEN_NETS), mean, 1.0, options)


def _race(what: str, nets: list[str], mean: float, least: float, options: Options) -> Report:
    settings = {key: getattr(options, key) for key in ("threads", "seconds", "rounds", "torch_compile")}
    rows, speedups, notes, failures = [], {}, [], []
    for net in nets:
        print(f"  {net}", file=sys.stderr)
        try:
            result = compare(net, **settings)
        except netconf.Error as error:
            failures.append(f"`{net}`: {error}")
            continue
        peer = result["peers"]["tuned"]
        speedups[net] = peer["speedup"]
        rows.append([f"`{net}`", result["netconf_ms"], peer["ms"], peer["variant"], peer["speedup"]])
        notes += [f"Left out of `{net}`: {name}, as {reason}" for name, reason in result["left_out"].items()]
        if not result["losses_agree"]:
            failures.append(f"`{net}`: the losses differ: {result['losses']}")
    target = f"geometric mean {mean}, none below {least}"
    measured = mean_and_worst(speedups) if speedups and not failures else "failed"
    forms = "eager, channels-last and `torch.compile`" if options.torch_compile else "eager and channels-last only"
    return Report(
        [Headline(f"{what} ({len(nets)} nets)", "tuned PyTorch", target, measured)],
        f"The median `Trainer.step`, in alternating rounds beside the fastest of PyTorch's {forms}.\n"
        "Both sides start from the same weights, and must give the same first losses.",
        "\n\n".join([table(["Net", "netconf ms", "PyTorch ms", "Its fastest form", "Speed-up"], rows), *notes]),
        failures,
    )
