"""How finely a step is divided for machines with more cores than this one. It counts tasks, and runs none."""

import contextlib

import numpy as np

import netconf
from netconf.api.models import model_path
from netconf.backends.cpu.backend import CpuBackend
from netconf.backends.cpu.emit.kernel import Stage
from netconf.backends.cpu.lowering import lower_ops
from netconf.backends.cpu.products.epilogue import Joined, join_epilogues
from netconf.plan.expr import points
from netconf.plan.ops import Map
from netconf.plan.plan import Plan
from tools.bench.table.report import Options, Report, table
from tools.bench.workload import ALL_NETS

_PRETRAINED = ["checkpoint_path=[]", "train_steps=1"]
_NETS = {"resnet20": (ALL_NETS["resnet20"], []), "vgg-bn": (ALL_NETS["vgg-bn"], [])}
_NETS["resnet50"] = model_path("resnet50"), _PRETRAINED


class _Counted(Exception):
    pass


class _Counter(CpuBackend):
    def compile(self, plan: Plan) -> None:
        ops = join_epilogues(self.optimised(plan), plan.results).ops
        self.products, self.maps, self.stages = [], [], []
        for op, stages in lower_ops(self.target, ops):
            self.stages += map(_tasks, stages)
            if isinstance(op, Map):
                self.maps.append((_tasks(stages[0]), points(op.axes)))
            elif multiplying := [stage for stage in stages if _multiplies(stage)]:
                self.products.append(
                    (min(map(_tasks, multiplying)), (op.product if isinstance(op, Joined) else op).flops)
                )
        raise _Counted


def _tasks(stage: Stage) -> int:
    return sum(work.tasks for work in stage)


def _multiplies(stage: Stage) -> bool:
    return any(step.launch.variant.emit.__name__ == "multiply" for work in stage for step in work.steps)


def _summary(counts: list[tuple[int, int]], cores: int) -> list[str | int]:
    tasks, work = np.array(counts).T
    median = np.quantile(tasks, 0.5, weights=work, method="inverted_cdf")
    return [int(median), f"{work[tasks >= cores].sum() / work.sum():.0%}"]


def division(options: Options) -> Report:
    rows = []
    for name in options.chosen(_NETS):
        for batch, cores in ((1, 16), (1, 64), (64, 16), (64, 64)):
            path, overrides = _NETS[name]
            trainer = netconf.Trainer.from_file(path, device=(counter := _Counter(cores)), overrides=overrides)
            feed = {"data": np.zeros((batch, *trainer.net.shapes["data"][1:]), np.float32), "label": np.zeros(batch)}
            with contextlib.suppress(_Counted):
                trainer.step(feed)
            totals = len(counter.stages), sum(counter.stages)
            rows.append(
                [f"`{name}`", batch, cores, *totals, *_summary(counter.products, cores), *_summary(counter.maps, cores)]
            )
    header = ["Net", "Batch", "Cores", "Stages", "Tasks", "Products: tasks", "Fed", "Maps: tasks", "Fed"]
    return Report(
        [],
        "A training step's tasks, counted and not timed. A stage's median is weighted by arithmetic for products\n"
        'and by elements for maps. "Fed" is the share of that work in stages with at least a task for each core.',
        table(header, rows),
    )
