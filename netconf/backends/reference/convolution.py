"""A convolution and its gradients in NumPy, as one matrix product for each group and each place in the kernel."""

import itertools

import numpy as np

from netconf.plan.ops import Convolution


def convolve(op: Convolution, x: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    kernel, stride, pad, dilation = op.window
    padded = np.zeros((*x.shape[:2], *(n + 2 * p for n, p in zip(x.shape[2:], pad))), x.dtype)
    interior = padded[:, :, *(slice(p, p + n) for n, p in zip(x.shape[2:], pad))]
    if op.result != "x":
        interior[...] = x
    if op.result == "y":
        y[...] = 0

    channels, filters = w.shape[1], w.shape[0] // op.groups
    for group, tap in itertools.product(range(op.groups), np.ndindex(*kernel)):
        under_tap = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilation, y.shape[2:], stride))
        x_part = padded[:, group * channels : (group + 1) * channels, *under_tap]
        w_part = w[group * filters : (group + 1) * filters, :, *tap]
        y_part = y[:, group * filters : (group + 1) * filters]
        if op.result == "y":
            y_part += np.moveaxis(np.tensordot(x_part, w_part, (1, 1)), -1, 1)
        elif op.result == "x":
            x_part += np.moveaxis(np.tensordot(y_part, w_part, (1, 0)), -1, 1)
        else:
            pixels = (0, *range(2, x.ndim))
            w_part[...] = np.tensordot(y_part, x_part, (pixels, pixels))

    if op.result == "x":
        x[...] = interior
