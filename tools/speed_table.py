"""Remakes the tables of docs/performance.md, as Markdown on standard output. It needs Linux and a quiet machine.

Exit status: 0; 1 a measurement failed or losses differ; 2 bad usage. A missed target is no failure.
"""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from netconf.backends.host import usable_cores
from tools.bench.table import commands, cores, division, footprint, inference, steps, whole_run
from tools.bench.table.machine import describe_machine
from tools.bench.table.report import Options, Report, as_markdown

SECTIONS = {
    "training": ("A training step", steps.training),
    "unseen": ("Nets not tuned on", steps.unseen),
    "inference": ("Inference", inference.inference),
    "run": ("A whole run", whole_run.whole_run),
    "memory": ("Memory", footprint.memory),
    "start": ("The first step", footprint.start),
    "threads": ("Two threads", cores.threads),
    "busy": ("A busy core", cores.busy),
    "division": ("Many cores", division.division),
    "commands": ("Commands and calls", commands.commands),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, forms = parser.add_argument, list(whole_run.WRITERS)
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all of them)")
    add("--nets", nargs="+", metavar="NET", help="in place of a section's own; for start and commands, bundled models")
    add("--formats", nargs="+", default=forms, choices=forms, help="the data of the whole run (default: each)")
    add("--run-seconds", type=float, default=60.0, help="the whole run's bare steps take this (default: %(default)s)")
    add("--opencv-python", default=sys.executable, metavar="PATH", help="a Python with opencv-python-headless<5")
    add("--threads", type=int, default=usable_cores(), help="(default: the usable cores)")
    add("--seconds", type=float, default=2.0, help="how long to time each contender (default: %(default)s)")
    add("--rounds", type=int, default=5, help="how many turns each contender takes (default: %(default)s)")
    add("--no-compile", dest="torch_compile", action="store_false", help="skip torch.compile, which is slow to start")
    arguments = parser.parse_args()
    for name in set(arguments.sections).difference(SECTIONS):
        parser.error(f"expected sections among {', '.join(SECTIONS)}, found {name!r}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("expected --threads and --rounds of at least 1")
    if not shutil.which(arguments.opencv_python):
        parser.error(f"--opencv-python: cannot run {arguments.opencv_python!r}")
    return arguments


def main() -> int:
    arguments = vars(parse_arguments())
    names, options = arguments.pop("sections") or SECTIONS, Options(**arguments)
    machine, reports = describe_machine(options.threads), {}
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        title, measure = SECTIONS[name]
        try:
            reports[title] = measure(options)
        except netconf.Error as error:  # the other sections are still worth having
            reports[title] = Report([], "", "", [str(error)])
    print(as_markdown(shlex.join(["python", "tools/speed_table.py", *sys.argv[1:]]), machine, reports))
    return int(any(report.failures for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
