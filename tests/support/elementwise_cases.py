"""Rows of the layer table: pointwise functions, broadcasts, rearrangements, and scores along an axis."""

import math

import numpy as np

from tests.support.draws import any_shape, normal, pick, uniform
from tests.support.jobs import fields
from tests.support.layer_cases import Case, row, scores_and_labels

IGNORED = 255


def any_axis(rng, x):
    return pick(rng, 1, *range(-x.ndim, x.ndim))


# Pointwise layers


@row("kAbs")
def absolute(rng, type):
    x = normal(rng, any_shape(rng))
    return Case([x], np.abs(x))


@row("kSoftplus")
def softplus(rng, type):
    x = normal(rng, any_shape(rng), std=pick(rng, 3, 100))
    return Case([x], np.logaddexp(0, x))


@row("kClip")
def clip(rng, type):
    x, (low, high) = normal(rng, any_shape(rng), std=3), pick(rng, (0, 6), (-1, 0.5), (None, 1), (-2, None))
    return Case([x], np.clip(x, low, high), fields(clip_conf={"min": low, "max": high}))


@row("kELU")
def elu(rng, type):
    x, alpha = normal(rng, any_shape(rng), std=3), pick(rng, 1, 0.3, 0, -0.5)
    return Case([x], np.where(x > 0, x, alpha * np.expm1(x)), fields(elu_conf={"alpha": alpha}))


@row("kThreshold")
def threshold(rng, type):
    x, level = normal(rng, any_shape(rng)), pick(rng, 0, 0.5)
    return Case([x], 1.0 * (x > level), fields(threshold_conf={"threshold": level}))


@row("kExp")
def exponential(rng, type):
    x, conf = normal(rng, any_shape(rng)), {"base": pick(rng, None, 2, 0.5), "scale": pick(rng, 1, -0.5), "shift": 0.25}
    return Case([x], (conf["base"] or math.e) ** (conf["scale"] * x + 0.25), fields(exp_conf=conf))


@row("kLog")
def logarithm(rng, type):
    x, base, scale = uniform(rng, any_shape(rng), -1, 1), pick(rng, None, 2, 0.5), pick(rng, 1, -0.5)
    y = np.log(scale * x + 2) / math.log(base or math.e)
    return Case([x], y, fields(log_conf={"base": base, "scale": scale, "shift": 2}))


@row("kPower")
def power(rng, type):
    x, scale = uniform(rng, any_shape(rng), -1, 1), pick(rng, 1, 1, -0.5, 0)
    exponent = pick(rng, 0, 1, 2, 3, 4, -1, -3, 0.5, 1.7)
    shift = 2 if exponent % 1 else pick(rng, 2, -2)
    conf = {"power": exponent, "scale": scale, "shift": shift}
    return Case([x], (scale * x + shift) ** exponent, fields(power_conf=conf))


# Broadcasts


def source_and_span(rng):
    """A source, the shape of an operand, the shape in which NumPy broadcasts that, and the settings."""
    x = normal(rng, any_shape(rng))
    dim = any_axis(rng, x)
    count = pick(rng, 1, -1, *range(len(x.shape[dim:]) + 1))
    span = x.shape[dim:][: None if count < 0 else count]
    return x, span, span + (1,) * (len(x.shape[dim:]) - len(span)), {"axis": dim, "num_axes": count}


@row("kScale")
def scale(rng, type):
    (x, span, lined_up, conf), has_bias = source_and_span(rng), pick(rng, True, False)
    s, b = normal(rng, span), normal(rng, span)
    sources, params = ([x, s], []) if span and rng.random() < 0.5 else ([x], [s])
    y = x * s.reshape(lined_up) + has_bias * b.reshape(lined_up)
    return Case(sources, y, fields(scale_conf=conf | {"bias_term": has_bias}), params + [b] * has_bias)


@row("kBias")
def bias(rng, type):
    x, span, lined_up, conf = source_and_span(rng)
    b = normal(rng, span)
    sources, params = ([x, b], []) if span and rng.random() < 0.5 else ([x], [b])
    return Case(sources, x + b.reshape(lined_up), fields(bias_conf=conf), params)


@row("kAxpy")
def axpy(rng, type):
    x, z = normal(rng, (2, *any_shape(rng)))
    a = normal(rng, x.shape[:2] + (1,) * (x.ndim - 2))
    return Case([pick(rng, a, a.reshape(x.shape[:2])), x, z], a * x + z)


@row("kReduction")
def reduction(rng, type):
    x, coeff = normal(rng, any_shape(rng)), pick(rng, 1, -0.5)
    dim = any_axis(rng, x)
    rows = x.reshape(*x.shape[:dim], -1)
    terms = {"SUM": rows, "ABSOLUTE_SUM": np.abs(rows), "SQUARED_SUM": rows**2, "MEAN": rows / rows.shape[-1]}
    conf = {"operation": pick(rng, *terms), "axis": dim, "coeff": coeff}
    return Case([x], coeff * terms[conf["operation"]].sum(-1), fields(reduction_conf=conf))


# Rearrangements


@row("kReshape")
def reshape(rng, type):
    x = normal(rng, any_shape(rng))
    conf, y = pick(
        rng,
        ({"shape": (0, -1)}, x.reshape(len(x), -1)),
        ({"shape": x.shape[::-1]}, x.reshape(x.shape[::-1])),
        ({"shape": (-1, x.shape[1]), "axis": 1}, x.reshape(len(x), -1, x.shape[1])),
        ({"shape": (-1,), "num_axes": 2}, x.reshape(-1, *x.shape[2:])),
        ({"shape": (1,), "axis": -1}, x[..., None]),
        ({"shape": (1,), "num_axes": 0}, x[None]),
    )
    return Case([x], y, fields(reshape_conf=conf))


@row("kPermute")
def permute(rng, type):
    x = normal(rng, any_shape(rng))
    order = rng.permutation(x.ndim).tolist()[: pick(rng, None, None, 1)]
    return Case([x], np.moveaxis(x, order, range(len(order))), fields(permute_conf={"order": order}))


@row("kTile")
def tile(rng, type):
    x, tiles = normal(rng, any_shape(rng)), pick(rng, 1, 2, 3)
    dim = any_axis(rng, x)
    return Case([x], np.concatenate([x] * tiles, dim), fields(tile_conf={"axis": dim, "tiles": tiles}))


@row("kCrop")
def crop(rng, type):
    like = normal(rng, any_shape(rng))
    dim = any_axis(rng, like)
    sizes = like.shape[dim:]
    offset = pick(rng, None, [1], rng.integers(3, size=len(sizes)).tolist())
    x = normal(rng, (*like.shape[:dim], *(size + 2 for size in sizes)))
    y = x[..., *(slice(start, start + size) for start, size in zip((offset or [0]) * len(sizes), sizes))]
    return Case([x, like], y, fields(crop_conf={"axis": dim, "offset": offset}))


@row("kShuffleChannel")
def shuffle_channel(rng, type):
    (batch, width, *sizes), group = any_shape(rng), pick(rng, 1, 2, 3)
    x = normal(rng, (batch, group * width, *sizes))
    y = x[:, [g * width + i for i in range(width) for g in range(group)]]
    return Case([x], y, fields(shuffle_conf={"group": group}))


@row("kBatchReindex")
def batch_reindex(rng, type):
    x = normal(rng, any_shape(rng))
    index = rng.integers(len(x), size=pick(rng, 1, 4, 9))
    return Case([x, index], x[index])


# Scores


@row("kArgMax")
def arg_max(rng, type):
    x, values = normal(rng, any_shape(rng)), pick(rng, False, True)
    dim = pick(rng, None, any_axis(rng, x))
    scores, along = (x.reshape(len(x), 1, -1), 2) if dim is None else (x, dim)
    topk = min(pick(rng, 1, 1, 3), scores.shape[along])
    best = np.argsort(-scores, along).take(range(topk), along)
    parts = [best, np.take_along_axis(scores, best, along)][: 1 + values]
    y = np.concatenate(parts, 1)[..., *[None] * (x.ndim - 3)] if dim is None else parts[-1]
    return Case([x], y, fields(argmax_conf={"topk": topk, "axis": dim, "values": values}))


def averaged(rng, losses, counts, samples):
    """One way to average the losses at the positions that count, and its name."""
    divisors = {"OVER_COUNTED": counts.sum(), "OVER_POSITIONS": counts.size, "OVER_SAMPLES": samples, "NO_AVERAGING": 1}
    averaging = pick(rng, *divisors)
    return losses[counts].sum() / max(divisors[averaging], 1), averaging


def labelled_positions(rng):
    """Scores, the same with the classes last, labels of which some are to be ignored, and the settings for them."""
    x = normal(rng, any_shape(rng), std=3)
    dim = any_axis(rng, x)
    scores = np.moveaxis(x, dim, -1)
    labels = rng.integers(scores.shape[-1], size=scores.shape[:-1])
    labels[rng.random(labels.shape) < pick(rng, 0, 0.3, 0.3, 1)] = IGNORED
    return x, scores, labels, {"axis": dim, "ignore_label": IGNORED if IGNORED in labels else None}


def cross_entropy_along_an_axis(rng, gains):
    """The sources, the loss, the settings, and the matrix that `gains` makes for the number of classes."""
    x, scores, labels, conf = labelled_positions(rng)
    matrix, counts = gains(scores.shape[-1]), labels != IGNORED
    surprise = np.log(np.exp(scores).sum(-1, keepdims=True)) - scores
    losses = (matrix[labels * counts] * surprise).sum(-1)
    loss, averaging = averaged(rng, losses, counts, math.prod(x.shape[: conf["axis"]]))
    return [x, labels], loss, conf | {"averaging": averaging}, matrix


@row("kInfogainLoss")
def infogain_loss(rng, type):
    sources, loss, conf, matrix = cross_entropy_along_an_axis(rng, lambda n: uniform(rng, (n, n), 0, 2 / n))
    if matrix.size < 100:
        return Case(sources, loss, fields(infogain_conf=conf | {"gain": matrix.ravel().tolist()}))
    return Case([*sources, matrix], loss, fields(infogain_conf=conf))


@row("kLogLoss")
def log_loss(rng, type):
    _, rows, labels = scores_and_labels(rng)
    x = uniform(rng, rows.shape, 0.1, 1)
    return Case([x, labels], np.mean([-np.log(p[label]) for p, label in zip(x, labels)]))


@row("kHingeLoss")
def hinge_loss(rng, type):
    (x, rows, labels), squared = scores_and_labels(rng), pick(rng, False, True)
    gaps = np.maximum(0, 1 - np.where(np.arange(rows.shape[1]) == labels[:, None], rows, -rows))
    return Case([x, labels], (gaps ** (1 + squared)).sum() / len(x), fields(hinge_conf={"squared": squared}))


@row("kSigmoidLoss")
def sigmoid_loss(rng, type):
    x, ignores = normal(rng, any_shape(rng), std=3), pick(rng, False, True)
    t = rng.integers(-1, 2, x.shape) if ignores else uniform(rng, x.shape, 0, 1)
    loss, averaging = averaged(rng, np.logaddexp(0, x) - t * x, t != -1, len(x))
    conf = {"ignore_label": -1 if ignores else None, "averaging": averaging}
    return Case([x, pick(rng, t, t.reshape(len(t), -1))], loss, fields(sigmoidloss_conf=conf))


@row("kContrastiveLoss")
def contrastive_loss(rng, type):
    (a, b), squared = normal(rng, (2, *any_shape(rng))), pick(rng, False, True)
    alike, distance = rng.integers(2, size=len(a)), np.linalg.norm((a - b).reshape(len(a), -1), axis=1)
    margin = 1.1 * float(distance.mean()) ** (1 + squared)
    apart = np.maximum(margin - distance**2, 0) if squared else np.maximum(margin - distance, 0) ** 2
    conf = fields(contrastive_conf={"margin": margin, "squared_distance": squared})
    return Case([a, b, alike], np.where(alike, distance**2, apart).mean() / 2, conf)


# Options of layers whose rows are in the other files.


def softmax_along_an_axis(rng):
    x = normal(rng, any_shape(rng), std=3)
    dim = any_axis(rng, x)
    y = np.exp(x) / np.exp(x).sum(dim, keepdims=True)
    return Case([x], y, fields(softmax_conf={"axis": dim}), type="kSoftmax")


def softmax_loss_along_an_axis(rng):
    sources, loss, conf, _ = cross_entropy_along_an_axis(rng, np.eye)
    return Case(sources, loss, fields(softmaxloss_conf=conf), type="kSoftmaxLoss")


def accuracy_along_an_axis(rng):
    x, scores, labels, conf = labelled_positions(rng)
    share = np.sum(scores.argmax(-1) == labels) / max(np.sum(labels != IGNORED), 1)
    return Case([x, labels], share, fields(argsort_conf=conf), type="kAccuracy")


def largest_of_several(rng):
    xs = normal(rng, (pick(rng, 2, 3, 18), *any_shape(rng)))
    return Case(xs, xs.max(0), fields(eltwise_conf={"operation": "MAX"}), type="kEltwise")


def flatten_some_axes(rng):
    x = normal(rng, any_shape(rng))
    first, last = sorted(rng.integers(x.ndim, size=2).tolist())
    conf = fields(flatten_conf={"axis": first, "end_axis": pick(rng, last, last - x.ndim)})
    return Case([x], x.reshape(*x.shape[:first], -1, *x.shape[last + 1 :]), conf, type="kFlatten")


def embedding_of_any_shape(rng):
    ids, table, b = rng.integers(7, size=any_shape(rng, (0, 1))), normal(rng, (7, 9)), normal(rng, 9)
    conf = fields(embedding_conf={"vocab_size": 7, "feature_dim": 9, "bias_term": True, "keep_shape": True})
    return Case([ids], table[ids] + b, conf, [table, b], type="kEmbedding")


def steep_silu(rng):
    x = normal(rng, any_shape(rng))
    return Case([x], x / (1 + np.exp(-2.5 * x)), fields(silu_conf={"beta": 2.5}), type="kSiLU")


OPTION_CASES = (
    softmax_along_an_axis, softmax_loss_along_an_axis, accuracy_along_an_axis, largest_of_several, flatten_some_axes,
    embedding_of_any_shape, steep_silu,
)  # fmt: skip
