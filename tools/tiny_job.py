"""A job whose steps take almost no time, yet which has every kind of state: the tools that test runs train it."""

from pathlib import Path

import numpy as np

_JOB = """
updater { type: kAdam learning_rate { base_lr: 0.001 } }
neuralnet {
  layer { name: "data" type: kRecordInput store_conf { path: "data.npz" batchsize: 8 holdout: 0.2 mirror: true } }
  layer { name: "conv" type: kConvolution convolution_conf { num_filters: 4 kernel: 3 } }
  layer { name: "norm" type: kBatchNorm }
  layer { name: "relu" type: kReLU }
  layer { name: "drop" type: kDropout }
  layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 3 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["fc", "data"] }
}
"""


def write_tiny_job(folder: Path, settings: str) -> Path:
    labels = np.arange(125) % 3
    images = np.random.default_rng(0).normal(labels[:, None, None, None], 4, (len(labels), 1, 6, 6))
    np.savez(folder / "data.npz", data=images.astype(np.float32), label=labels)
    (job := folder / "job.prototxt").write_text(settings + _JOB)
    return job
