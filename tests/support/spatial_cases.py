"""Rows of the layer table for windows, normalisation, regions and recurrence."""

import itertools
import math

import numpy as np

from tests.support.draws import any_shape, normal, per_axis, pick, uniform
from tests.support.jobs import fields
from tests.support.layer_cases import Case, along_channels, pooled, row


def draw_window(rng, rank):
    options = {"kernel": (1, 2, 3, 4), "stride": (1, 2, 2, 3), "pad": (0, 0, 1, 2), "dilation": (1, 1, 2)}
    window = {name: per_axis(rng, rank, *each) for name, each in options.items()}
    return window, [d * (k - 1) + 1 for k, d in zip(window["kernel"], window["dilation"])]


def under_tap(tap, counts, window):
    """Where one tap of every window lies in the padded planes."""
    spans = zip(tap, counts, window["stride"], window["dilation"])
    return ..., *(slice(t * d, t * d + s * (count - 1) + 1, s) for t, count, s, d in spans)


@row("kDeconvolution")
def deconvolution(rng, type):
    (batch, channels, *sizes), filters, group = any_shape(rng, (1, 2, 2, 3)), pick(rng, 1, 3, 17), pick(rng, 1, 1, 2)
    window, reach = draw_window(rng, len(sizes))
    sizes = [max(n, 2 * p + 1) for n, p in zip(sizes, window["pad"])]
    x, b = normal(rng, (batch, group, channels, *sizes)), normal(rng, group * filters)
    w = normal(rng, (group, channels, filters, *window["kernel"]), channels**-0.5)
    full = np.zeros((batch, group, filters, *(s * (n - 1) + r for s, n, r in zip(window["stride"], sizes, reach))))
    for tap in np.ndindex(window["kernel"]):
        full[under_tap(tap, sizes, window)] += np.einsum("ngc...,gcf->ngf...", x, w[..., *tap])
    x, w, y = x.reshape(batch, -1, *sizes), np.concatenate(w), full[..., *(slice(p, -p or None) for p in window["pad"])]
    y = y.reshape(batch, -1, *y.shape[3:])
    conf = fields(convolution_conf={"num_filters": len(b), "group": group, "flat_weight": False} | window)
    return Case([x], y + along_channels(b, y), conf, [w, b])


@row("kIm2col")
def im2col(rng, type):
    batch, channels, *sizes = any_shape(rng, (1, 2, 2, 3))
    (window, reach), outer = draw_window(rng, len(sizes)), pick(rng, (batch,), (batch,), (2, batch))
    x = normal(rng, (*outer, channels, *np.maximum(sizes, reach)))
    padded = np.pad(x, [(0, 0)] * (len(outer) + 1) + [(p, p) for p in window["pad"]])
    counts = [(n - r) // s + 1 for n, r, s in zip(padded.shape[-len(sizes) :], reach, window["stride"])]
    y = np.stack([padded[under_tap(tap, counts, window)] for tap in np.ndindex(window["kernel"])], len(outer) + 1)
    return Case([x], y.reshape(*outer, -1, *counts), fields(convolution_conf=window | {"axis": len(outer)}))


@row("kSPP")
def pyramid_pooling(rng, type):
    sizes, height = [pick(rng, 4, 7, 8, 11) for _ in range(pick(rng, 1, 2, 2))], pick(rng, 1, 2, 3)
    x, pool, levels = normal(rng, (*any_shape(rng, [0]), *sizes)), pick(rng, "MAX", "AVG"), []
    for bins in [1, 2, 4][:height]:
        kernel = [math.ceil(n / bins) for n in sizes]
        pad = [math.ceil((k * bins - n) / 2) for k, n in zip(kernel, sizes)]
        levels.append(pooled(x, kernel, kernel, pad, pool, "CEIL_INSIDE", 1, True))
    y = np.hstack([level.reshape(len(x), -1) for level in levels]) if height > 1 else levels[0]
    return Case([x], y, fields(spp_conf={"pyramid_height": height, "pool": pool}))


@row("kMVN")
def mean_variance_norm(rng, type):
    *outer, last = any_shape(rng)
    x, eps = normal(rng, (*outer, last + 5)), pick(rng, 1e-9, 0.3)  # a few values may be nearly equal
    across, divides, rank = x.ndim == 2 or pick(rng, False, True), pick(rng, True, True, False), pick(rng, 1, 4)
    axes = tuple(range(1 if across else 2, x.ndim))
    y = (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + eps if divides else 1)
    conf = fields(mvn_conf={"across_channels": across, "normalize_variance": divides, "eps": eps, "min_axes": rank})
    return Case([x], y.reshape(x.shape + (1,) * (rank - x.ndim)), conf)


@row("kNormalize")
def normalize(rng, type):
    x, across, shared = normal(rng, any_shape(rng)), pick(rng, False, True), pick(rng, False, True)
    scale, eps = normal(rng, () if shared else x.shape[1]), 1e-10 if x.shape[1] > 5 else 0.1
    lengths = np.sqrt((x * x).sum(tuple(range(1, x.ndim)) if across else 1, keepdims=True) + eps)
    conf = fields(normalize_conf={"across_spatial": across, "channel_shared": shared, "eps": eps})
    return Case([x], along_channels(scale, x) * x / lengths, conf, [scale])


@row("kInterp")
def interp(rng, type):
    y, (begin, end) = normal(rng, any_shape(rng, (1, 2, 2, 3))), pick(rng, (0, 0), (0, 0), (1, 0), (1, 2))
    sources = [np.pad(y, [(0, 0)] * 2 + [(begin, end)] * (y.ndim - 2), constant_values=9)]
    sizes, conf = per_axis(rng, y.ndim - 2, 1, 2, 5, 8, 19), {"crop_begin": begin, "crop_end": end}
    match pick(rng, "size", "factors", "source"):
        case "size":
            conf["size"] = sizes
        case "factors":
            conf |= {"zoom": pick(rng, 1, 2, 3), "shrink": pick(rng, 1, 2)}
            sizes = [(n - 1) // conf["shrink"] * conf["zoom"] + 1 for n in y.shape[2:]]
        case "source":
            sources.append(np.zeros((1, 1, *sizes), int))
    for dim, size in enumerate(sizes, 2):
        old = np.arange(y.shape[dim])
        weights = np.array([np.interp(np.linspace(0, old[-1], size), old, unit) for unit in np.eye(len(old))])
        y = np.moveaxis(np.moveaxis(y, dim, -1) @ weights, -1, dim)
    return Case(sources, y, fields(interp_conf=conf))


def bin_slices(first, last, bins):
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * step
    return [slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0)) for a, b in itertools.pairwise(edges)]


@row("kROIPooling")
def roi_pooling(rng, type):
    x = normal(rng, (pick(rng, 1, 2), pick(rng, 1, 3, 17), *per_axis(rng, 2, 1, 4, 9, 21)))
    (height, width), scale, count = per_axis(rng, 2, 1, 2, 3, 7), pick(rng, 1, 0.5, 0.25), pick(rng, 1, 6)
    corners = rng.integers(-4, max(x.shape[2:]) / scale + 8, (count, 2, 2))
    regions = np.column_stack([rng.integers(len(x), size=count), np.sort(corners, 1).reshape(count, 4)])
    y = np.zeros((count, x.shape[1], height, width))
    for out, (sample, *box) in zip(y, regions):
        left, top, right, bottom = (int(each * scale + math.copysign(0.5, each)) for each in box)
        for i, rows in enumerate(bin_slices(top, bottom, height)):
            for j, columns in enumerate(bin_slices(left, right, width)):
                if (values := x[sample, :, rows, columns]).size:
                    out[:, i, j] = values.max((1, 2))
    return Case(
        [x, regions], y, fields(roipooling_conf={"pooled_h": height, "pooled_w": width, "spatial_scale": scale})
    )


@row("kPriorBox")
def prior_box(rng, type):
    places, image = per_axis(rng, 2, 1, 3, 10), per_axis(rng, 2, 30, 47)
    flip, clip, larger = (pick(rng, False, True) for _ in range(3))
    step, variance = pick(rng, None, (4, 7)), pick(rng, None, [0.3], [0.1, 0.1, 0.2, 0.3])
    down, across = step or np.divide(image, places)
    shapes = []
    for side, most in [(4, 9), (10, 12)]:
        shapes += [(side, side), *[((side * most) ** 0.5,) * 2] * larger]
        shapes += [(side * ratio**0.5, side / ratio**0.5) for ratio in ([2, 1 / 2, 3, 1 / 3] if flip else [2, 3])]
    centres = [((j + 0.25) * across, (i + 0.25) * down) for i, j in np.ndindex(places)]
    boxes = np.array([(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y in centres for w, h in shapes])
    boxes = (boxes / (image[::-1] * 2)).ravel()
    y = np.array([[boxes.clip(0, 1) if clip else boxes, np.resize(variance or 0.1, boxes.size)]])
    conf = {"min_size": [4, 10], "max_size": [9, 12] if larger else None, "aspect_ratio": [2, 1, 3, 2], "offset": 0.25}
    conf |= {"flip": flip, "clip": clip, "step": step, "variance": variance}
    return Case([normal(rng, (2, 3, *places)), normal(rng, (2, 1, *image))], y, fields(priorbox_conf=conf))


def lstm_step(u, c, keep):
    i, f, o, _ = np.split(1 / (1 + np.exp(-u)), 4, -1)
    c = keep * f * c + i * np.tanh(np.split(u, 4, -1)[3])
    return o * np.tanh(c), c


def recurrent_case(rng, type):
    steps, batch, width, sample = pick(rng, 1, 2, 4), pick(rng, 1, 3), pick(rng, 1, 5, 17), pick(rng, (), (7,), (2, 3))
    gates, static, exposed = width * (4 if type == "kLSTM" else 1), pick(rng, False, True), pick(rng, False, True)
    x, z, keep = normal(rng, (steps, batch, *sample)), normal(rng, (batch, 4)), rng.integers(4, size=(steps, batch)) > 0
    keep[0] &= exposed  # otherwise each pass would start from the one before
    wx, wz, wh = (normal(rng, (gates, n), n**-0.5) for n in (math.prod(sample), 4, width))
    b, wo, bo = normal(rng, gates), normal(rng, (width, width), width**-0.5), normal(rng, width)
    h, c = first = uniform(rng, (2, 1, batch, width), -1, 1)
    y = []
    for given, flags in zip(x, keep[..., None]):
        u = given.reshape(batch, -1) @ wx.T + b + static * z @ wz.T + flags * h @ wh.T
        h, c = lstm_step(u, c, flags) if type == "kLSTM" else (np.tanh(u), c)
        y.append(h if type == "kLSTM" else np.tanh(h @ wo.T + bo))
    sources = [x, keep.astype(int), *[z] * static, *first[: exposed * (2 if type == "kLSTM" else 1)]]
    params = [wx, b, *[wz] * static, wh, *[wo, bo] * (type == "kRNN")]
    return Case(sources, np.vstack(y), fields(recurrent_conf={"num_output": width, "expose_hidden": exposed}), params)


@row("kRNN")
def rnn(rng, type):
    return recurrent_case(rng, type)


@row("kLSTM")
def lstm(rng, type):
    return recurrent_case(rng, type)


@row("kLSTMUnit")
def lstm_unit(rng, type):
    batch, width = any_shape(rng, [0])
    c, u, keep = normal(rng, (1, batch, width)), normal(rng, (1, batch, 4 * width)), rng.integers(2, size=(1, batch))
    return Case([c, u, keep], lstm_step(u, c, keep[..., None])[1])
