"""Lists the messages of one worker's training step, and estimates from them how a job would scale over GPUs.

The messages are those of the real plan. The times follow from the options' assumptions, with no overlap.
"""

import math
from collections import Counter
from typing import Any

import click

from netconf.api.opening import open_job
from netconf.backends.reference.backend import ReferenceBackend
from netconf.cluster.learner import TeamLearner
from netconf.net.graph import Graph, new_store
from netconf.plan.collectives import Collective
from netconf.plan.prune import prune
from netconf.plan.team import Team

GPUS_IN_A_MACHINE = 8


class Planned(Team):
    """The first worker of a team that never runs."""

    def __init__(self, size: int) -> None:
        self.rank, self.size = 0, size

    def start(self, *_: Any) -> Any:
        raise NotImplementedError

    finish = gather = start


def messages(path: str, workers: int, batch: int, overrides: tuple[str, ...]) -> Counter[str]:
    """How many transfers there are, and the bytes that each worker sends."""
    job = open_job(path, overrides).job.conf
    graph = Graph(job, "train", new_store(job, ReferenceBackend()))
    graph.store.workers = workers
    shapes = {name: (workers * batch, *entry.declared_shape[1:]) for name, entry in graph.entries.items()}
    with graph.reshaped(shapes):
        learner = TeamLearner(graph, Planned(workers))
    plan, totals = learner.record(shapes).plan, Counter[str]()
    for op in prune(plan.ops, plan.results):
        if isinstance(op, Collective) and op.starts:
            whole, passes = max(each.nbytes for each in op.buffers), 1 + (op.pattern == "all_reduce")
            totals.update(transfers=1, bytes=passes * whole * (workers - 1) // workers)
    return totals


@click.command(help=__doc__)
@click.argument("job")
@click.option("--set", "overrides", multiple=True, metavar="PATH=VALUE")
@click.option("--batch", default=64, show_default=True, help="Samples for each GPU.")
@click.option("--step-ms", default=40.0, show_default=True, help="One GPU's time for them.")
@click.option("--within", default=200.0, show_default=True, help="GB/s that a GPU sends within a machine of 8.")
@click.option("--between", default=25.0, show_default=True, help="GB/s, once there are several machines.")
@click.option("--latency-us", default=8.0, show_default=True, help="Of a transfer, for each doubling of the GPUs.")
def main(
    job: str, overrides: tuple[str, ...], batch: int, step_ms: float, within: float, between: float, latency_us: float
) -> None:
    click.echo("| GPUs | Transfers | MB sent by each | Estimated ms | Estimated speed-up |\n" + "| --- " * 5 + "|")
    for workers in (2, 8, 16, 64):
        totals, speed = messages(job, workers, batch, overrides), within if workers <= GPUS_IN_A_MACHINE else between
        ms = step_ms + totals["bytes"] / speed / 1e6 + totals["transfers"] * latency_us * math.log2(workers) / 1e3
        cells = (
            workers,
            totals["transfers"],
            f"{totals['bytes'] / 1e6:.0f}",
            f"{ms:.1f}",
            f"{workers * step_ms / ms:.1f}",
        )
        click.echo(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
