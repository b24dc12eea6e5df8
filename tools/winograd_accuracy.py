"""Trains the bundled residual net for 2,000 steps with and without Winograd's method, on several seeds."""

import argparse
import statistics
import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from netconf.api.models import model_path
from netconf.backends.cpu.winograd import tiling

_STEPS = 2000


def accuracy(seed: int, threads: int | None) -> float:
    overrides = [f"seed={seed}", f"updater.learning_rate.cosine_conf.steps={_STEPS}"]
    trainer = netconf.Trainer.from_file(model_path("resnet"), device="cpu", overrides=overrides, threads=threads)
    for _ in range(_STEPS):
        trainer.step()
    return 100 * trainer.test()["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    for name, planes in (("Winograd", tiling._MOST_PLANES), ("direct", 0)):
        with mock.patch.object(tiling, "_MOST_PLANES", planes):
            found = [accuracy(seed, options.threads) for seed in range(options.seeds)]
        print(f"{name:9}mean {statistics.fmean(found):.2f}%  ", *(f"{each:.2f}" for each in found), flush=True)


if __name__ == "__main__":
    main()
