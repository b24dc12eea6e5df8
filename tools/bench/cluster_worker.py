"""One rank of a contender in benchmark_cluster.py. The first prints the median milliseconds of a step.

python -m tools.bench.cluster_worker CONTENDER JOB STEPS FOLDER
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tools.bench.worker import netconf_step
from tools.bench.workload import Workload

_STEPS_TO_WARM_UP = 3


def distributed_step(workload: Workload, variant: str, rank: int, ranks: int, folder: str) -> Callable[[], float]:
    """DistributedDataParallel as it is mostly used: each rank normalises by its own samples, which costs it less."""
    import torch.distributed

    from tools.bench import torch_step
    from tools.bench.variants import VARIANTS

    torch_step.configure(workload)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", Path(folder, "meeting").as_uri(), rank=rank, world_size=ranks)
    step = torch_step.make_step(workload, VARIANTS[variant])
    step.inputs = {name: batch.tensor_split(ranks)[rank] for name, batch in step.inputs.items()}

    module = torch.nn.Module()
    module.weights = torch.nn.ParameterList(each for each in step.model.weights.values() if each.requires_grad)
    module.forward = step.model.forward
    step.forward = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    return step


def main(contender: str, path: str, steps: str, folder: str) -> None:
    rank, ranks, workload = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"]), Workload(path)
    is_ours = contender == "netconf"
    step = netconf_step(workload) if is_ours else distributed_step(workload, contender, rank, ranks, folder)
    times = []
    for _ in range(_STEPS_TO_WARM_UP + int(steps)):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(1000 * statistics.median(times[_STEPS_TO_WARM_UP:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
