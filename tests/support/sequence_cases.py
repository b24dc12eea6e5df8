"""Rows of the layer table for ids and recurrence, and whole nets that are unrolled in time or trained by sampling."""

import numpy as np

from tests.support.draws import normal, pick
from tests.support.jobs import fields, inputs, job, layer
from tests.support.layer_cases import Case, row
from tests.support.net_cases import NetCase


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru_step(x, h, wz, wr, wc, uz, ur, uc, bz=0, br=0, bc=0):
    z, r = sigmoid(x @ wz.T + h @ uz.T + bz), sigmoid(x @ wr.T + h @ ur.T + br)
    return z * h + (1 - z) * np.tanh(x @ wc.T + r * (h @ uc.T) + bc)


@row("kGRU")
def gru(rng, type):
    batch, size, width, bias = pick(rng, 1, 5), pick(rng, 1, 7, 20), pick(rng, 1, 6, 17, 70), pick(rng, True, False)
    shapes = [(width, size)] * 3 + [(width, width)] * 3 + [(width,)] * 3 * bias
    params = [normal(rng, shape) / 4 for shape in shapes]
    x, *first = [normal(rng, (batch, size)), normal(rng, (batch, width))][: pick(rng, 1, 2)]
    y = gru_step(x.astype(float), first[0].astype(float) if first else np.zeros((batch, width)), *params)
    return Case([x, *first], y, fields(gru_conf={"dim_hidden": width, "bias_term": bias}), params)


@row("kOneHot")
def one_hot(rng, type):
    ids = rng.integers(size := pick(rng, 1, 5, 70), size=(pick(rng, 1, 9), 1))
    return Case([ids], np.eye(size)[ids[:, 0]], fields(onehot_conf={"vocab_size": size}))


@row("kEmbedding")
def embedding(rng, type):
    table = normal(rng, (pick(rng, 1, 5, 300), pick(rng, 1, 7, 33)))
    ids = rng.integers(len(table), size=pick(rng, 1, 9, 257))
    conf = fields(embedding_conf={"vocab_size": table.shape[0], "feature_dim": table.shape[1]})
    return Case([ids], table[ids], conf, [table])


def dense(name, source, width, more=""):
    return layer(name, "kInnerProduct", [source], f"innerproduct_conf {{ num_output: {width} }} {more}")


def unrolled(steps, *layers, settings=""):
    return job(f"unroll_len: {steps}\n", *layers, settings=settings)


STEPS, BATCH = 4, 3
_SEQUENCES = inputs(x=(BATCH, 5), label=(BATCH,))
_LOSS = dense("scores", "top", 3), layer("loss", "kSoftmaxLoss", ["scores", "label"])
_ONE_LOSS = (
    layer("answer", "kInput", conf=f"unroll_len: 1 input_conf {{ shape: {BATCH} }}"),
    dense("scores", "top", 3, "unroll_len: 1"),
    layer("loss", "kSoftmaxLoss", ["scores", "answer"], "unroll_len: 1"),
)
_GRU = "gru_conf { dim_hidden: 6 }"
_TO_LAST = "unroll_conn_type: [kUnrollOneToOne, kUnrollFirstToLast]"

SEQUENCE_NETS = {
    "stacked GRUs": (
        layer("low", "kGRU", ["x"], _GRU),
        layer("drop", "kDropout"),
        layer("top", "kGRU", conf=_GRU),
        *_LOSS,
    ),
    "encoder and decoder": (
        layer("low", "kGRU", ["x"], _GRU),
        layer("top", "kGRU", ["x", "low"], f"{_GRU} {_TO_LAST}"),
        *_LOSS,
    ),
    "last step": (
        layer("low", "kGRU", ["x"], _GRU),
        layer("top", "kTanh", conf="unroll_len: 1 unroll_conn_type: kUnrollFirstToLast"),
        *_ONE_LOSS,
    ),
    "all steps": (
        dense("low", "x", 2),
        layer(
            "top", "kConcate", conf="unroll_len: 1 unroll_conn_type: kUnrollOneToAll concate_conf { concate_dim: 1 }"
        ),
        *_ONE_LOSS,
    ),
    "one for every step": (
        dense("first", "x", 5, "unroll_len: 1"),
        layer("top", "kEltwise", ["x", "first"], "unroll_conn_type: [kUnrollOneToOne, kUnrollOneToAll]"),
        *_LOSS,
    ),
    "shift": (dense("low", "x", 5), layer("top", "kEltwise", ["x", "low"], "shift: [0, 2]"), *_LOSS),
    "loop": (
        layer("both", "kConcate", ["x", "top"], "shift: [0, 1] concate_conf { concate_dim: 1 }"),
        dense("mixed", "both", 4),
        layer("top", "kTanh"),
        *_LOSS,
    ),
    "GRU on a loop": (
        dense("back", "top", 5, "shift: 1"),
        layer("sum", "kEltwise", ["x", "back"]),
        layer("top", "kGRU", conf=_GRU),
        *_LOSS,
    ),
    "batch norm": (dense("low", "x", 4), layer("top", "kBatchNorm"), *_LOSS),
    "slices": (
        dense("low", "x", 6),
        layer("parts", "kSlice", conf="slice_conf { slice_dim: 1 num_slices: 3 }"),
        layer("gate", "kSigmoid", ["parts"]),
        layer("top", "kEltwise", ["gate", "parts"], "eltwise_conf { operation: PROD }"),
        *_LOSS,
    ),
}


def sequence_net(name):
    rng, layers = np.random.default_rng(0), SEQUENCE_NETS[name]
    labels = {"label": STEPS * BATCH} | ({"answer": BATCH} if _ONE_LOSS[0] in layers else {})
    feeds = [
        {"x": normal(rng, (STEPS * BATCH, 5))} | {key: rng.integers(3, size=size) for key, size in labels.items()}
        for _ in range(3)
    ]
    return NetCase(unrolled(STEPS, _SEQUENCES, *layers, settings="updater { momentum: 0.9 }"), feeds)


def rbm_job(visible, hidden, batch, k=1, gaussian=False, below=""):
    first_values = "init { type: kGaussian std: 0.3 }"
    return job(
        inputs(x=(batch, visible)),
        below,
        layer("v", "kRBMVis", conf=f'rbm_conf {{ hdim: {hidden} }} param {{ name: "w" {first_values} }}'),
        layer(
            "h", "kRBMHid", conf=fields(rbm_conf={"hdim": hidden, "gaussian": gaussian}, param={"share_from": '"w"'})
        ),
        settings=f"train_one_batch {{ alg: kCD cd_conf {{ cd_k: {k} }} }} updater {{ weight_decay: 0.1 }}",
    )


def rbm_net(k, gaussian):
    rng = np.random.default_rng(k)
    return NetCase(rbm_job(19, 7, 5, k, gaussian), [{"x": rng.random((5, 19), np.float32)} for _ in range(3)])


WHOLE_NETS = {name: sequence_net(name) for name in SEQUENCE_NETS} | {
    "RBM": rbm_net(1, gaussian=False),
    "Gaussian RBM, CD-3": rbm_net(3, gaussian=True),
}
