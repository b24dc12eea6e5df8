"""An operation that repeats an earlier one takes over its stages. One that only nearly does must not."""

import numpy as np

from netconf.backends.cpu import lowering
from netconf.backends.cpu.repeats import Repeats
from tests.support.draws import normal
from tests.support.jobs import inputs, job, layer, open_trainer
from tests.support.targets import cpu

SHAPE = (16, 16, 12, 12)
BLOCKS = [("pad: 1", 0.1), ("pad: 1", 0.1), ("pad: 1", 0.2), ("pad: 2 dilation: 2", 0.1), ("pad: 1", 0.1)]


def block(i, window, slope):
    yield layer(f"conv{i}", "kConvolution", conf=f"convolution_conf {{ num_filters: 16 {window} }}")
    yield layer(f"relu{i}", "kReLU", conf=f"relu_conf {{ negative_slope: {slope} }}")


def trained_values():
    layers = [each for i, settings in enumerate(BLOCKS) for each in block(i, *settings)]
    text = job(inputs(y=SHAPE, x=SHAPE), *layers, layer("loss", "kEuclideanLoss", [f"relu{len(BLOCKS) - 1}", "y"]))
    trainer, rng = open_trainer(text, cpu()), np.random.default_rng(0)
    trainer.step({"x": normal(rng, SHAPE), "y": normal(rng, SHAPE)})
    return [param.value for param in trainer.net.params.values()]


def test_repeated_blocks_are_lowered_once_and_give_the_same_bits(monkeypatch):
    lowered, lower_alone = [], lowering._lower_alone
    monkeypatch.setattr(lowering, "_lower_alone", lambda target, op: lowered.append(op) or lower_alone(target, op))
    found, shared = trained_values(), len(lowered)
    monkeypatch.setattr(Repeats, "lower", lambda self, op: list(self._lower(op)))
    for ours, expected in zip(found, trained_values(), strict=True):
        np.testing.assert_array_equal(ours, expected)
    assert shared < 0.7 * (len(lowered) - shared)
