"""Times each kind of pooling, forward and backward, beside the better of PyTorch's two memory formats.

Exit status: 0; 1 the values differ or a contender failed; 2 bad input.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from tools.bench.pooling_cases import CASES
from tools.bench.pooling_comparison import compare_pooling
from tools.bench.summary import pooling_as_text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="WORDS", help='the cases with all these in their name, such as "LP 2-d global"')
    add("--threads", type=int, help="for both sides (default: the usable cores)")
    add("--seconds", type=float, default=0.06, help="how long to time each form of a case (default: %(default)s)")
    add("--rounds", type=int, default=3, help="how many turns each side takes (default: %(default)s)")
    add("--json", action="store_true", help="print one JSON object")
    return parser.parse_args()


def chosen_cases(words: str) -> list[str]:
    if names := [name for name in CASES if all(word in name.lower() for word in words.lower().split())]:
        return names
    raise netconf.InputError(f"--only: expected words from a name such as {next(iter(CASES))!r}, found {words!r}")


def main() -> int:
    options = parse_arguments()
    try:
        result = compare_pooling(chosen_cases(options.only), options.threads, options.seconds, options.rounds)
    except netconf.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, netconf.InputError) else 1
    print(json.dumps(result) if options.json else pooling_as_text(result))
    return int(not all(case["values_agree"] for case in result["cases"]))


if __name__ == "__main__":
    sys.exit(main())
