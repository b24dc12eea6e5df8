"""Random whole nets, which exercise what no single layer does: fusion, reuse in place, and the placing of memory.

To let a layer take part, add a method to `_Draft` and list it in `_MOVES`.
"""

import math
from typing import NamedTuple

import numpy as np

from tests.support.draws import normal, pick
from tests.support.jobs import fields, inputs, job, layer


class NetCase(NamedTuple):
    job: str
    feeds: list[dict[str, np.ndarray]]  # one for each training step


class _Draft:
    """A net that grows by random moves. Each reads the blob that it is given, and perhaps others."""

    def __init__(self, rng, shape):
        self.rng, self.shapes, self.layers, self.unread = rng, {"x": shape}, [], ["x"]

    def pick(self, *options):
        return pick(self.rng, *options)

    def add(self, type, sources, shape=None, **conf):
        name = f"l{len(self.layers)}"
        self.layers.append(layer(name, type, sources, fields(**conf)))
        self.shapes[name] = shape or self.shapes[sources[0]]
        self.unread = [each for each in self.unread if each not in sources] + [name]
        return name

    def alike(self, x, start=0):
        """Some blobs, `x` perhaps among them, whose shapes equal its own from axis `start` on."""
        fitting = [name for name, shape in self.shapes.items() if shape[start:] == self.shapes[x][start:]]
        return [self.pick(*fitting) for _ in range(self.pick(1, 1, 2))]

    def activation(self, x):
        self.add(self.pick("kReLU", "kReLU", "kTanh", "kSigmoid"), [x])

    def dropout(self, x):
        self.add("kDropout", [x], dropout_conf={"dropout_ratio": self.pick(0, 0.3, 0.3)})

    def normalisation(self, x):
        if self.rng.random() < 0.25:
            self.add("kLRN", [x], lrn_conf={"local_size": 3})
        else:  # a large eps, since a channel may be nearly constant
            self.add("kBatchNorm", [x], batchnorm_conf={"eps": 0.1}, frozen=self.pick(False, False, False, True))

    def eltwise(self, x):
        sources = [x, *self.alike(x)]
        repeats = len(set(sources)) < len(sources)  # doubling again and again would saturate the loss
        self.add("kEltwise", sources, eltwise_conf={"coeff": [1, 0.25, -0.5][: len(sources)] if repeats else None})

    def gate(self, x):
        self.add("kEltwise", [x, self.add("kTanh", self.alike(x)[:1])], eltwise_conf={"operation": "PROD"})

    def concate(self, x):
        sources, (batch, _, *sizes) = [x, *self.alike(x, start=2)], self.shapes[x]
        shape = (batch, sum(self.shapes[source][1] for source in sources), *sizes)
        self.add("kConcate", sources, shape, concate_conf={"concate_dim": 1})

    def softmax(self, x):
        self.add("kSoftmax", [x], (self.shapes[x][0], math.prod(self.shapes[x][1:])))

    def inner_product(self, x, outputs=None, transpose=False, **more):
        conf = {
            "num_output": outputs or self.pick(3, 8, 17),
            "transpose": transpose,
            "bias_term": self.pick(True, False),
        }
        return self.add("kInnerProduct", [x], (self.shapes[x][0], conf["num_output"]), innerproduct_conf=conf, **more)

    def convolution(self, x, **more):
        batch, channels, *sizes = self.shapes[x]
        if not sizes:
            return self.inner_product(x, frozen=self.pick(False, False, True))
        kernel, stride = self.pick((3, 1), (3, 1), (1, 1), (3, 2))
        filters, group = self.pick((channels, 1), (channels, channels), (self.pick(4, 9, 16), 1))
        conf = {"num_filters": filters, "group": group, "kernel": kernel, "stride": stride, "pad": kernel // 2}
        shape = (batch, filters, *(-(-n // stride) for n in sizes))
        return self.add(
            "kConvolution", [x], shape, convolution_conf=conf | {"bias_term": self.pick(True, False)}, **more
        )

    def pooling(self, x):
        batch, channels, *sizes = self.shapes[x]
        if sizes:
            kernel, stride, pad = self.pick((3, 1, 1), (3, 2, 1), (2, 2, 0) if min(sizes) > 1 else (1, 1, 0))
            conf = {"pool": self.pick("MAX", "AVG"), "kernel": kernel, "stride": stride, "pad": pad}
            shape = (batch, channels, *((n + 2 * pad - kernel) // stride + 1 for n in sizes))
            self.add("kPooling", [x], shape, pooling_conf=conf)

    def tied_pair(self, x):
        """An encoder, and a second layer that sees its weight in the same layout or in another."""
        (batch, _, *sizes), weight = self.shapes[x], f'"w{len(self.layers)}"'
        code, tied = self.inner_product(x, 4, param={"name": weight}), {"share_from": weight}
        match self.pick("same", "decoder", "convolution" if sizes else "same"):
            case "same":
                self.inner_product(self.alike(x)[0], 4, param=tied)
            case "decoder":
                self.inner_product(code, math.prod(self.shapes[x][1:]), transpose=True, param=tied)
            case "convolution":
                conf = {"num_filters": 4, "kernel": sizes}
                self.add("kConvolution", [x], (batch, 4, *[1] * len(sizes)), convolution_conf=conf, param=tied)


_MOVES = (
    *[_Draft.activation, _Draft.convolution, _Draft.normalisation, _Draft.eltwise] * 2,
    *(_Draft.dropout, _Draft.gate, _Draft.concate, _Draft.softmax, _Draft.pooling, _Draft.tied_pair),
)


def draw_net(seed, steps=3):
    rng = np.random.default_rng(seed)
    batch, sizes = pick(rng, 1, 3, 4, 8), pick(rng, (), (9,), (1, 1), (5, 4), (6, 6), (2, 3, 3))
    draft = _Draft(rng, shape := (batch, pick(rng, 1, 3, 8, 16, 19), *sizes))
    draft.convolution("x")
    for _ in range(rng.integers(4, 11)):
        pick(rng, *_MOVES)(draft, pick(rng, *[draft.unread[-1]] * 2, pick(rng, *draft.shapes)))

    losses = []
    for end in draft.unread[-3:]:  # any others lead nowhere
        scores = end if math.prod(draft.shapes[end][1:]) >= 3 and rng.random() < 0.3 else draft.inner_product(end, 3)
        conf = fields(softmaxloss_conf={"scale": pick(rng, 1, 0.5)})
        losses.append(layer(f"loss{len(losses)}", "kSoftmaxLoss", [scores, "label"], conf))
    updater = {"momentum": pick(rng, 0, 0.9), "weight_decay": pick(rng, 0, 0.01), "learning_rate": {"base_lr": 0.01}}
    text = job(inputs(x=shape, label=(batch,)), *draft.layers, *losses, settings=fields(seed=seed, updater=updater))
    return NetCase(text, [{"x": normal(rng, shape), "label": rng.integers(3, size=batch)} for _ in range(steps)])
