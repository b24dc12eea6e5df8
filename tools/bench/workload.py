"""What every contender is asked to do: one job, with the same weights, settings and batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

import netconf
from netconf.api.opening import open_job
from netconf.config.section import Section
from netconf.train.rates import rate_schedule

_FOLDER = Path(__file__).resolve().parent / "nets"
NETS = {
    name: _FOLDER / f"{name}.prototxt"
    for name in ("mlp", "lenet", "cifar10", "vgg-bn", "resnet20", "alexnet", "mobilenet")
}
ALL_NETS = NETS | {name: _FOLDER / f"{name}.prototxt" for name in ("rbm", "gru")}
UNSEEN_NETS = {path.stem: path for path in sorted((_FOLDER / "unseen").glob("*.prototxt"))}  # not for tuning on
NAMED_NETS = ALL_NETS | UNSEEN_NETS
GROUPS = {"all": ALL_NETS, "unseen": UNSEEN_NETS}


@dataclass(frozen=True)
class Workload:
    path: str
    overrides: Sequence[str] = ()
    device: str = "cpu"
    precision: str = "float32"
    threads: int = 1

    @property
    def job(self) -> Section:
        return open_job(self.path, self.overrides).job.conf

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def is_rbm(self) -> bool:
        return self.job.train_one_batch.alg == "kCD"

    def untrained_net(self) -> netconf.Net:
        """The layers and their first weights, which are the same on every device. It starts no threads."""
        return netconf.Trainer.from_file(self.path, device="reference", overrides=self.overrides).net

    def overridden(self, *overrides: str) -> Self:
        return replace(self, overrides=[*self.overrides, *overrides]) if overrides else self

    def at_fixed_rate(self) -> Self:
        """Holds the first step's rate. PyTorch keeps it outside the velocity, so a changing one would part the two."""
        job = self.job
        settings = "type=kFixed", "warmup=0", f"base_lr={rate_schedule(job)(job.step)}"
        return self.overridden(*(f"updater.learning_rate.{each}" for each in settings))

    def with_negligible_delta(self) -> Self:
        """PyTorch's RMSProp and Adam add it elsewhere, so the two take the same steps only where it does not count."""
        return self.overridden("updater.delta=1e-20") if self.job.updater.type in ("kRMSProp", "kAdam") else self

    def without_dropout(self) -> Self:
        """The two draw different masks, so their losses can be compared only without any."""
        positions = [i for i, layer in enumerate(self.job.neuralnet.layer) if layer.type == "kDropout"]
        return self.overridden(*(f"neuralnet.layer[{i}].dropout_conf.dropout_ratio=0" for i in positions))


def named_workload(job: str, threads: int) -> Workload:
    """`job` is a path, or a name in `NAMED_NETS`."""
    return Workload(str(NAMED_NETS.get(job, job)), threads=threads)


def random_batch(net: netconf.Net) -> dict[str, np.ndarray]:
    """An array for each input and each data layer's labels, the same in every process."""
    random, batch = np.random.default_rng(0), {}
    is_rbm = any(layer.type == "kRBMVis" for layer in net.layers.values())
    for entry in (layer.outputs[0] for layer in net.layers.values() if not layer.sources and layer.type != "kFill"):
        for blob in filter(None, (entry, entry.labels)):
            if blob.classifier:
                _, classes = blob.classifier
                batch[blob.name] = random.integers(classes, size=blob.shape)
            elif is_rbm:  # it can reconstruct only values from 0 to 1
                batch[blob.name] = random.random(blob.shape, np.float32)
            else:
                batch[blob.name] = random.standard_normal(blob.shape, np.float32)
    return batch
