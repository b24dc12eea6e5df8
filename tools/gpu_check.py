"""Checks the CUDA back end on a GPU, times it beside PyTorch, and writes one report. It ends within ten minutes.

python tools/gpu_check.py [--report gpu-report.md]

It names any packages that are missing, and also looks for them in the checkout's .gpu-packages folder.
"""

import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tools.bench import packages

if __name__ == "__main__":  # before any of them is imported
    packages.use_carried_packages()
    packages.exit_if_any_is_missing(on_gpu=not {"--stand-in", "--help"} & {*sys.argv})

import click

import netconf
from netconf.backends.cuda.backend import CudaBackend
from netconf.backends.host import usable_cores
from netconf.cluster.launch import has_mpi
from tests.support import gpu_checks
from tests.support.jobs import JUDGE
from tools.bench.comparison import compare
from tools.bench.summary import as_text, mean_speedups
from tools.bench.workload import NETS

ROOT = Path(__file__).resolve().parent.parent
CHECK_SECONDS, TOTAL_SECONDS, SECONDS_FOR_ONE, SECONDS_FOR_A_NET = 210, 540, 90, 150
TARGETS = {"eager": 2.0, "graphed": 1.0}
NOT_TIMED = "Nothing was timed."


def check_nothing_is_copied_back(make: Callable[..., CudaBackend]) -> None:
    """PyTorch's profiler sees all that this process asks of the GPU."""
    import torch.profiler

    with gpu_checks.busy_job() as path:
        trainer = netconf.Trainer.from_file(path, backend := make())
        for _ in range(3):
            trainer.step()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(4):
                trainer._learner.advance({})
            backend.device.stream.synchronize()
    names = [event.name for event in profile.events()]
    assert any("HtoD" in name for name in names), f"the profile does not even show the batches: {set(names)}"
    assert not any("DtoH" in name for name in names), "a step copies to the host"


def check_ranks(make: Callable[..., CudaBackend]) -> None:
    """The whole command, with a GPU for each of two ranks if there are two."""
    with gpu_checks.busy_job() as path:
        command = [sys.executable, "-m", "netconf", "train", path, "--ranks", "2", "--device", "cuda"]
        done = subprocess.run([*command, "--workspace", path.parent], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        found = gpu_checks.trained(path, JUDGE, resume=True)
        gpu_checks.assert_same_params(found, gpu_checks.trained(path, JUDGE))


def list_checks(seeds: int, stand_in: bool, gpus: int) -> dict[str, Callable]:
    on_hardware = {"no copy to the host": check_nothing_is_copied_back} | ({"ranks": check_ranks} if has_mpi() else {})
    return ({} if stand_in else on_hardware) | gpu_checks.team_checks(gpus) | gpu_checks.all_checks(seeds)


def describe_machine(stand_in: bool) -> tuple[str, int]:
    """Also gives the number of GPUs."""
    if stand_in:
        return "A stand-in on the host, which says nothing of a real GPU.", 2
    gpus = (device := CudaBackend().device).cuda.runtime.getDeviceCount()
    gaps = ["NCCL is not checked: it needs two GPUs."] * (gpus < 2)
    gaps += ["--ranks is not checked: it needs the mpi extra."] * (not has_mpi())
    return " ".join([f"{gpus} x {device.name}.", *gaps]), gpus


def serve(connection: Connection, seeds: int, stand_in: bool, gpus: int) -> None:
    """Runs the checks that it is sent, and answers each with its traceback or nothing."""
    from tests.support.stand_in import stand_in_backend

    checks, backend = list_checks(seeds, stand_in, gpus), stand_in_backend if stand_in else CudaBackend
    while True:
        check = checks[connection.recv()]
        try:
            check(lambda **options: backend(**{"replay": True} | options))
            connection.send("")
        except Exception:
            connection.send(traceback.format_exc())


def work_through(names: deque[str], outcomes: dict[str, str], deadline: float, *settings: object) -> None:
    """A failure may leave CUDA unusable, so the checks run in a process that is replaced after each."""
    context = multiprocessing.get_context("spawn")
    while names and time.monotonic() < deadline:
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, *settings))
        process.start()
        theirs.close()
        failure = ""
        while not failure and time.monotonic() < deadline:
            try:
                name = names.popleft()
                ours.send(name)
                failure = ours.recv() if ours.poll(SECONDS_FOR_ONE) else f"no answer in {SECONDS_FOR_ONE} s"
            except IndexError:
                break
            except (EOFError, OSError):
                failure = "the process crashed"
            outcomes[name] = failure
            click.echo(f"{'FAILED' if failure else 'ok    '} {name}", err=True)
        process.kill()
        process.join()


def run_checks(only: str, deadline: float, *settings: object) -> dict[str, str]:
    """Each check's failure, or an empty text if it passed."""
    names = deque(name for name in list_checks(*settings) if only in name)
    outcomes = dict.fromkeys(names, "not reached in time")
    with ThreadPoolExecutor(workers := min(usable_cores(), 8)) as pool:
        for future in [pool.submit(work_through, names, outcomes, deadline, *settings) for _ in range(workers)]:
            future.result()
    return outcomes


def run_timings(precision: str, deadline: float, outcomes: dict[str, str]) -> Iterator[str]:
    """Gives the table at first and after each net, with `outcomes` brought up to date."""
    os.environ["NETCONF_CUDA_GRAPHS"] = "1"
    outcomes |= {f"timing {net}": "not reached in time" for net in NETS}
    results = []
    yield NOT_TIMED
    for net in NETS:
        if (now := time.monotonic()) >= deadline:
            return
        end = min(deadline, now + SECONDS_FOR_A_NET)  # one that hangs leaves time for the others
        try:
            results.append(result := compare(net, "cuda", precision, seconds=0.3, rounds=3, deadline=end))
            outcomes[f"timing {net}"] = "" if result["losses_agree"] else f"the losses differ: {result['losses']}"
        except Exception:
            outcomes[f"timing {net}"] = traceback.format_exc()
        for peer, mean in mean_speedups(results).items() if results else ():
            shortfall = "" if mean >= TARGETS[peer] else f"{mean:.2f}, below {TARGETS[peer]}"
            outcomes[f"speed against {peer} PyTorch"] = shortfall
        yield as_text(results) if results else NOT_TIMED


def as_report(device: str, outcomes: dict[str, str], timings: str) -> str:
    failures = {name: failure for name, failure in outcomes.items() if failure}
    parts = [
        f"# GPU check\n\n{device}\n\n{len(outcomes) - len(failures)} passed, {len(failures)} failed",
        f"## Timings\n\n```\n{timings}\n```",
        *(f"## Failed: {name}\n\n```\n{failure.strip()}\n```" for name, failure in failures.items()),
        "## Passed\n\n" + ", ".join(name for name in outcomes if name not in failures),
    ]
    return "\n\n".join(parts) + "\n"


@click.command(help=__doc__)
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), default="gpu-report.md")
@click.option("--only", default="", metavar="TEXT", help="Run only the checks with this in their name; time nothing.")
@click.option("--seeds", default=4, help="Random cases for each layer and updater.")
@click.option("--precision", type=click.Choice(["float32", "TF32", "BF16"]), default="float32", help="For the timings.")
@click.option("--stand-in", is_flag=True, help="Rehearse on the host's stand-in for a GPU; time nothing.")
def main(report: Path, only: str, seeds: int, precision: str, stand_in: bool) -> None:
    start = time.monotonic()
    try:
        device, gpus = describe_machine(stand_in)
    except netconf.Error as error:
        raise click.UsageError(str(error)) from None
    outcomes = run_checks(only, start + CHECK_SECONDS, seeds, stand_in, gpus)
    for timings in [NOT_TIMED] if only or stand_in else run_timings(precision, start + TOTAL_SECONDS, outcomes):
        report.write_text(as_report(device, outcomes, timings))
    failed = sum(map(bool, outcomes.values()))
    click.echo(f"{len(outcomes) - failed} passed, {failed} failed; see {report}")
    sys.exit(bool(failed) or not outcomes)


if __name__ == "__main__":
    main()
