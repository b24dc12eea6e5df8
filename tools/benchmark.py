"""Times a job's training step beside tuned PyTorch, and checks that both compute the same loss.

An RBM's two sides draw different samples, so its losses may differ by 3% of the first.

Exit status: 0; 1 the losses differ or a contender failed; 2 bad input.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from tools.bench.comparison import TOLERANCES, compare
from tools.bench.summary import as_text, mean_speedups
from tools.bench.workload import ALL_NETS, GROUPS, NETS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = f"{', '.join(ALL_NETS)} or all (default: the first {len(NETS)}); or unseen, ten nets not tuned on"
    add("jobs", nargs="*", default=list(NETS), metavar="JOB", help=f"a path, {names}")
    add("--set", dest="overrides", action="append", default=[], metavar="PATH=VALUE", help="change a field of each job")
    add("--device", default="cpu", help="cpu (default) or cuda[:N]")
    add("--precision", default="float32", choices=TOLERANCES)
    add("--threads", type=int, help="for both sides (default: the usable cores)")
    add("--seconds", type=float, default=2.0, help="how long to time each contender (default: %(default)s)")
    add("--rounds", type=int, default=5, help="how many turns each contender takes (default: %(default)s)")
    add("--no-compile", dest="torch_compile", action="store_false", help="skip torch.compile, which is slow to start")
    add("--json", action="store_true", help="print one JSON object")
    return parser.parse_args()


def main() -> int:
    options = vars(parse_arguments())
    jobs, as_json = options.pop("jobs"), options.pop("json")
    results, status = [], 0
    for job in [each for name in jobs for each in GROUPS.get(name, [name])]:
        print(f"Timing {job}", file=sys.stderr)
        try:
            results.append(compare(job, **options))
        except netconf.Error as error:
            print(f"error: {error}", file=sys.stderr)
            status = max(status, 2 if isinstance(error, netconf.InputError) else 1)
    if results:
        print(json.dumps({"jobs": results, "speedups": mean_speedups(results)}) if as_json else as_text(results))
    return status or int(not all(result["losses_agree"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
