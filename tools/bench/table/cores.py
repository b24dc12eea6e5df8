"""What a second core gives, and what another process on it takes away."""

import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

import netconf
from tools.bench.comparison import step_times
from tools.bench.table.processes import stepping
from tools.bench.table.report import Headline, Options, Report, mean_and_worst, table
from tools.bench.workload import ALL_NETS, named_workload

# It ends by itself if this process is killed.
_SPIN = "import os; parent = os.getppid(); print(flush=True)\nwhile os.getppid() == parent: sum(range(100_000))"


def threads(options: Options) -> Report:
    times = {}
    for net in options.chosen(ALL_NETS):
        with stepping(named_workload(net, 1)) as one, stepping(named_workload(net, 2)) as two:
            times[net] = step_times([one, two], options.seconds, options.rounds)
    gains = {net: one / two for net, (one, two) in times.items()}
    return Report(
        [Headline("Two threads", "one thread", "1.8", mean_and_worst(gains))],
        "The median `Trainer.step` of two processes, in alternating rounds.",
        table(["Net", "One thread ms", "Two ms", "Speed-up"], [[f"`{n}`", *times[n], gains[n]] for n in times]),
    )


def busy(options: Options) -> Report:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise netconf.RunError("expected two usable cores, found one")
    with _confined_to(cores):
        times = {net: _quiet_and_busy_ms(net, cores[1], options) for net in options.chosen(ALL_NETS)}
    losses = {net: disturbed / quiet for net, (quiet, disturbed) in times.items()}
    what, measured = "With another process busy on one of two cores", mean_and_worst(losses, lower_is_better=True)
    return Report(
        [Headline(what, "a quiet machine", "at most 2.3 times slower", measured)],
        "Two threads confined to two cores, in rounds with and without a process that spins on the second.\n"
        "These are mean steps, since a median would hide the stalls.",
        table(["Net", "Quiet ms", "Busy ms", "Times slower"], [[f"`{n}`", *times[n], losses[n]] for n in times]),
    )


def _quiet_and_busy_ms(net: str, core: int, options: Options) -> tuple[float, float]:
    quiet, disturbed, seconds = [], [], options.seconds / options.rounds
    with stepping(named_workload(net, 2)) as contender:
        for _ in range(options.rounds):
            quiet.append(contender.call("time_round", seconds)["mean_ms"])
            with _spinning_on(core):
                disturbed.append(contender.call("time_round", seconds)["mean_ms"])
    return statistics.fmean(quiet), statistics.fmean(disturbed)


@contextlib.contextmanager
def _confined_to(cores: list[int]) -> Iterator[None]:
    """Children that start meanwhile stay so."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def _spinning_on(core: int) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-S", "-c", _SPIN], stdout=subprocess.PIPE) as process:
        try:
            os.sched_setaffinity(process.pid, [core])
            process.stdout.readline()
            yield
        finally:
            process.kill()
