"""Times a training step on one rank, on several, and in PyTorch's DistributedDataParallel on Gloo.

Each rank has one thread, and the global batch is the same throughout. Run it on a quiet machine with a core for each.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import click  # noqa: E402

from netconf.cluster.launch import mpiexec  # noqa: E402
from tools.bench.contender import KEEP_FREED_MEMORY  # noqa: E402
from tools.bench.workload import NETS  # noqa: E402

TORCH_VARIANTS = ("eager", "eager channels-last")


def step_ms(contender: str, ranks: int, net: str, steps: int) -> float:
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | (KEEP_FREED_MEMORY if contender != "netconf" else {})
    with tempfile.TemporaryDirectory() as folder:
        worker = [sys.executable, "-m", "tools.bench.cluster_worker", contender, NETS[net], str(steps), folder]
        return float(subprocess.check_output([mpiexec(), "-n", str(ranks), *worker], cwd=ROOT, env=environment))


@click.command(help=__doc__)
@click.option("--net", type=click.Choice(list(NETS)), default="resnet20")
@click.option("--ranks", type=click.IntRange(2), default=2)
@click.option("--steps", type=click.IntRange(1), default=30, help="Timed in each round.")
@click.option("--rounds", type=click.IntRange(1), default=3)
def main(net: str, ranks: int, steps: int, rounds: int) -> None:
    contenders = [("netconf", 1), ("netconf", ranks), *((variant, ranks) for variant in TORCH_VARIANTS)]
    each_round = [[step_ms(*contender, net, steps) for contender in contenders] for _ in range(rounds)]
    alone, together, *torch = map(statistics.median, zip(*each_round))
    click.echo(f"netconf, 1 rank   {alone:8.1f} ms")
    click.echo(f"netconf, {ranks} ranks  {together:8.1f} ms, {alone / together:.2f} times as fast as 1 rank")
    click.echo(f"PyTorch, {ranks} ranks  {min(torch):8.1f} ms; netconf is {min(torch) / together:.2f} times as fast")


if __name__ == "__main__":
    main()
