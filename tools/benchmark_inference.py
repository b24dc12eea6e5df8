"""Times `Net.forward` beside ONNX Runtime and OpenCV 4, which both run netconf's export, and checks the outputs.

The ResNets are bundled. The other nets come from corpus/caffe/deploy/ in the folder that NETCONF_SHARED names.
All have seeded weights.

Exit status: 0; 1 the outputs differ or a contender failed; 2 bad input.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from netconf.backends.host import usable_cores
from netconf.config.errors import suggest
from tools.bench.inference_comparison import as_markdown, compare_inference
from tools.bench.inference_nets import ALL_NETS, NETS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "nets",
        nargs="*",
        default=list(NETS),
        metavar="NET",
        help=f"{', '.join(ALL_NETS)} (default: the first {len(NETS)})",
    )
    add("--batch", dest="batches", type=int, action="append", metavar="N", help="repeatable (default: 1 and 16)")
    add("--opencv-python", default=sys.executable, metavar="PATH", help="a Python with opencv-python-headless<5")
    add("--threads", type=int, default=usable_cores(), help="for all sides (default: the usable cores)")
    add("--seconds", type=float, default=0.6, help="how long to time each cell of the table (default: %(default)s)")
    add("--rounds", type=int, default=3, help="how many turns each side takes (default: %(default)s)")
    add("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    options.batches = sorted(set(options.batches or [1, 16]))
    for name in (name for name in options.nets if name not in ALL_NETS):
        parser.error(f"no net is named {name!r}{suggest(name, ALL_NETS)}")
    if min(options.threads, options.rounds, *options.batches) < 1:
        parser.error("expected at least 1 for --threads, --rounds and --batch")
    if not shutil.which(options.opencv_python):
        parser.error(f"--opencv-python: cannot run {options.opencv_python!r}")
    return options


def main() -> int:
    options = vars(parse_arguments())
    as_json = options.pop("json")
    try:
        result = compare_inference(**options)
    except netconf.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, netconf.InputError) else 1
    print(json.dumps(result) if as_json else as_markdown(result))
    return int(not all(row["outputs_agree"] for row in result["rows"]))


if __name__ == "__main__":
    sys.exit(main())
