"""A user's own layer in NumPy, and a job that puts it between two built-in ones."""

import numpy as np

import netconf
from tests.support.draws import normal
from tests.support.jobs import inputs, job, layer
from tests.support.net_cases import NetCase


@netconf.register("wave")
class Wave(netconf.NumpyLayer):
    """y = gain * sin(x), with a gain for each channel."""

    def setup(self):
        self.add_output(self.x.shape)
        self.add_constant_param("gain", (self.x.shape[1], 1, 1), 1.5)

    def forward(self, x, gain):
        return gain * np.sin(x)

    def backward(self, dy, x, gain):
        return dy * gain * np.cos(x), (dy * np.sin(x)).sum((0, 2, 3)).reshape(gain.shape)


def wave_case():
    rng = np.random.default_rng(0)
    text = job(
        inputs(x=(4, 2, 6, 5), label=(4,)),
        layer("conv", "kConvolution", ["x"], "convolution_conf { num_filters: 3 }"),
        'layer { name: "wave" user_type: "wave" }\n',
        layer("scores", "kInnerProduct", conf="innerproduct_conf { num_output: 3 }"),
        layer("loss", "kSoftmaxLoss", ["scores", "label"]),
    )
    return NetCase(text, [{"x": normal(rng, (4, 2, 6, 5)), "label": rng.integers(3, size=4)} for _ in range(3)])
