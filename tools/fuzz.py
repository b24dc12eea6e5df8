"""Gives netconf's readers mutated files. Only `netconf.Error` may come out, soon, and with no control codes in it.

    python tools/fuzz.py --seconds 600 caffemodel idx

A trial depends only on the reader, the seed and its own number, so `--first N --trials 1` repeats it.
"""

import argparse
import contextlib
import faulthandler
import io
import itertools
import logging
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1]))

import netconf
from tools.fuzzing.readers import READERS, Sample

MOST_CPU_SECONDS = 10  # for one trial, which may have to compile kernels
MOST_GROWTH_BYTES = 500e6
_MOST_DATA_BYTES = 4 << 30  # so that a runaway trial fails, and spares the machine


class Hang(BaseException):
    pass


def _stop_trial(*_: object) -> None:
    raise Hang(f"more than {MOST_CPU_SECONDS} s of CPU time")


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def attempt(sample: Sample, content: bytes) -> str:
    """Returns "accepted" or "refused". Whatever it raises is a fault."""
    original, peak, outcome = sample.file.read_bytes(), _peak_bytes(), "accepted"
    _rewrite(sample.file, content)
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    try:
        with contextlib.chdir(sample.file.parent), warnings.catch_warnings(action="ignore"):
            sample.use()
    except netconf.Error as error:
        if not str(error).replace("\n", "").isprintable():
            raise AssertionError(f"control codes in {str(error)!r}") from None
        outcome = "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        _rewrite(sample.file, original)
    if (growth := _peak_bytes() - peak) > MOST_GROWTH_BYTES:
        raise MemoryError(f"the process grew by {growth / 1e6:,.0f} MB")
    return outcome


def _rewrite(file: Path, content: bytes) -> None:
    file.unlink()  # an earlier trial may still have it mapped
    file.write_bytes(content)


def fuzz(reader: str, seed: int, trials: Iterable[int], seconds: float, keep: Path | None) -> Counter[str]:
    """Counts the outcomes, and prints the first fault from each line of code."""
    outcomes: Counter[str] = Counter(accepted=0, refused=0, faults=0)
    seen = set()
    with tempfile.TemporaryDirectory(prefix="netconf-fuzz-") as folder:
        with contextlib.redirect_stderr(io.StringIO()):
            samples = list(READERS[reader](Path(folder)))
        end = time.process_time() + seconds
        for trial in itertools.takewhile(lambda _: time.process_time() < end, trials):
            random = Random(f"{reader} {seed} {trial}")
            sample = random.choice(samples)
            content = sample.mutate(sample.file.read_bytes(), random)
            Path(folder, "trial").write_text(str(trial))  # it outlives a crash
            try:
                outcomes[attempt(sample, content)] += 1
            except (Exception, Hang) as fault:
                outcomes["faults"] += 1
                frames = traceback.extract_tb(fault.__traceback__)
                frames = [frame for frame in frames if "netconf" in Path(frame.filename).parts] or frames
                if (kind := (type(fault), frames[-1].filename, frames[-1].lineno)) not in seen:
                    seen.add(kind)
                    print(f"\n{reader}, trial {trial}, from {sample.file.relative_to(folder)}: {fault!r:.300}")
                    print("".join(traceback.format_list(frames[-3:])), end="", flush=True)
                    if keep:
                        keep.mkdir(parents=True, exist_ok=True)
                        (keep / f"{reader}-{seed}-{trial}").write_bytes(content)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("readers", nargs="*", help=f"by default all: {', '.join(READERS)}")
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time, for each reader")
    parser.add_argument("--trials", type=int, default=sys.maxsize, help="the most for each reader")
    parser.add_argument("--first", type=int, default=0, help="the number of the first trial")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the files that cause faults")
    options = parser.parse_args()
    if unknown := set(options.readers) - set(READERS):
        parser.error(f"expected readers among {', '.join(READERS)}; found {', '.join(sorted(unknown))}")
    faulthandler.enable()
    logging.getLogger("netconf").addHandler(logging.NullHandler())
    signal.signal(signal.SIGPROF, _stop_trial)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_DATA_BYTES, _MOST_DATA_BYTES))
    faults = 0
    for reader in options.readers or READERS:
        trials = range(options.first, options.first + options.trials)
        outcomes = fuzz(reader, options.seed, trials, options.seconds, options.keep)
        print(f"{reader}: {', '.join(f'{count} {name}' for name, count in outcomes.items())}", flush=True)
        faults += outcomes["faults"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
