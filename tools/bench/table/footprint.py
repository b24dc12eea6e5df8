"""What training costs besides its steps: memory, and the wait for the first one."""

import statistics
import tempfile
import time

from netconf.api.models import model_path
from tools.bench.table.processes import probe
from tools.bench.table.report import Headline, Options, Report, mean_and_worst, table
from tools.bench.workload import Workload, named_workload

_WARM_STARTS = 3


def memory(options: Options) -> Report:
    rows, ratios = [], {"peak": {}, "growth": {}}
    for net in options.chosen(["vgg-bn", "resnet20", "alexnet"]):
        workload = named_workload(net, options.threads)
        with tempfile.TemporaryDirectory() as cache:
            compiling, ours = [probe("netconf_memory", workload, cache=cache) for _ in range(2)]
        forms = [probe("torch_memory", workload, variant) for variant in ("eager", "eager channels-last")]
        theirs, row = min(forms, key=lambda each: each["peak"]), [f"`{net}`"]
        for kind, by_net in ratios.items():
            by_net[net] = ours[kind] / theirs[kind]
            row += [round(ours[kind]), round(theirs[kind]), by_net[net]]
        rows.append([*row, round(compiling["peak"])])
    names = {"peak": "Peak memory in training, whole process", "growth": "The same, over the imported libraries"}
    columns = ["netconf peak", "PyTorch peak", "Ratio", "netconf growth", "PyTorch growth", "Ratio"]
    return Report(
        [Headline(names[kind], "PyTorch", "at most 0.7", mean_and_worst(ratios[kind], True)) for kind in names],
        "The peak resident MiB of a new process over its first steps, and its growth from just after the imports.\n"
        "netconf's kernel cache is warm, but for the last column. PyTorch has its default allocator and the\n"
        "smaller of eager and channels-last; what building its model from the job takes is not counted.",
        table(["Net", *columns, "netconf peak, empty cache"], rows),
    )


def start(options: Options) -> Report:
    (model,), overrides = options.chosen(["resnet50"])[:1], ["checkpoint_path=[]", "data@train.store_conf.batchsize=16"]
    workload = Workload(str(model_path(model)), [*overrides, "train_steps=1000"], threads=options.threads)
    with tempfile.TemporaryDirectory() as cache:
        empty, *later = [_seconds_to_first_step(workload, cache) for _ in range(1 + _WARM_STARTS)]
    measured = f"{empty:.1f} s, {statistics.median(later):.1f} s"
    return Report(
        [
            Headline(
                f"Time to the first step of `{model}`", "", "20 s with an empty cache, 2 s with a warm one", measured
            )
        ],
        "From launching Python to the end of the first `Trainer.step` of the bundled model, with random weights and a\n"
        "batch of 16 in memory.",
        table(["`NETCONF_CACHE`", "Seconds"], [["empty", empty], *(["warm", each] for each in later)]),
    )


def _seconds_to_first_step(workload: Workload, cache: str) -> float:
    launched = time.monotonic()
    return probe("first_step", workload, cache=cache)["done_at"] - launched
