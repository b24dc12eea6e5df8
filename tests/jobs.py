"""Tiny jobs and data, written to the working folder, and ways to run them."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import netconf

NETCONF = [sys.executable, "-m", "netconf"]

DATA = """
layer { name: "data" type: kRecordInput include: kTrain store_conf { path: "train.npz" batchsize: 8 } }
layer { name: "data" type: kRecordInput include: kTest store_conf { path: "test.npz" batchsize: 4 } }
"""
CLASSIFIER = """
layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 3 } }
layer { name: "loss" type: kSoftmaxLoss srclayers: ["fc", "data"] }
"""
CONVOLUTION = 'layer { name: "conv" type: kConvolution convolution_conf { num_filters: 2 kernel: 3 } }'
STATEFUL = CONVOLUTION + 'layer { name: "bn" type: kBatchNorm } layer { name: "drop" type: kDropout }'
SETTINGS = "train_steps: 6 updater { momentum: 0.9 learning_rate { base_lr: 0.01 } }"


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_data(path, count, seed=0):
    """Images of 1 x 4 x 4 whose brightness tells which of three classes they are in."""
    label = np.arange(count) % 3
    data = np.random.default_rng(seed).normal(label[:, None, None, None] - 1, 1, (count, 1, 4, 4)).astype(np.float32)
    np.savez(path, data=data, label=label)
    return data, label


def write_net(layers, settings="", path="job.conf"):
    Path(path).write_text(f"{settings} neuralnet {{{layers}}}")
    return path


def write_job(hidden="", settings=SETTINGS, path="job.conf"):
    write_data("train.npz", 20)
    write_data("test.npz", 10, seed=1)
    return write_net(DATA + hidden + CLASSIFIER, settings, path)


def input_layer(name, *shape):
    return f'layer {{ name: "{name}" type: kInput input_conf {{ shape: {list(shape)} }} }}\n'


def open_net(path="job.conf", **options):
    return netconf.Net.from_file(path, **{"device": "reference"} | options)


def open_trainer(*overrides, path="job.conf", **options):
    return netconf.Trainer.from_file(path, overrides=overrides, **{"device": "reference"} | options)


def problems_of(action, *arguments, **options):
    with pytest.raises(netconf.InputError) as raised:
        action(*arguments, **options)
    return raised.value.problems


def bits(checkpoint):
    return {name: array.tobytes() for name, array in safetensors.numpy.load_file(checkpoint).items()}


def curve(folder, tag="loss"):
    """(step, value) for each point that TensorBoard would show."""
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def steps_in(folder):
    return [step for step, _ in curve(folder)]


@contextmanager
def started(*command, **options):
    """A process that does not outlive the test."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes | options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGKILL)


def read_until(stream, text):
    lines = []
    for line in stream:
        if text in line:
            return line
        lines.append(line)
    pytest.fail(f"{text!r} never came:\n{''.join(lines)}")
