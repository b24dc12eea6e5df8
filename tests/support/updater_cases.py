"""The table of updaters: for each type, how to draw its settings, and its rule in naive NumPy.

To add one, write a function under `@row("kItsType")`. It returns the settings and a function of (w, g, rate, state)
that gives the new w; `state` is a dict for each parameter, whose entries start at 0. Rules that divide by the size of
the gradient draw a large delta: with a tiny one, a gradient near 0 would turn its rounding error into a whole step.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.draws import normal, pick
from tests.support.jobs import fields, inputs, job, layer

UPDATERS = {}


def row(type):
    return lambda function: UPDATERS.setdefault(type, function)


@row("kSGD")
def sgd(rng):
    momentum = pick(rng, 0, 0.9)

    def rule(w, g, rate, state):
        state["h"] = momentum * state["h"] - rate * g
        return w + state["h"]

    return {"momentum": momentum}, rule


@row("kNesterov")
def nesterov(rng):
    momentum = pick(rng, 0, 0.9, 0.5)

    def rule(w, g, rate, state):
        old, state["h"] = state["h"], momentum * state["h"] + rate * g
        return w - ((1 + momentum) * state["h"] - momentum * old)

    return {"momentum": momentum}, rule


def _root(rng, delta):
    """Where delta goes, as settings and as a function."""
    if pick(rng, False, True):
        return {"delta": delta, "delta_outside_root": True}, lambda x: np.sqrt(x) + delta
    return {"delta": delta}, lambda x: np.sqrt(x + delta)


@row("kAdaGrad")
def adagrad(rng):
    settings, root = _root(rng, pick(rng, 0.01, 0.1))

    def rule(w, g, rate, state):
        state["h"] += g**2
        return w - rate * g / root(state["h"])

    return settings, rule


@row("kRMSProp")
def rmsprop(rng):
    rho, (settings, root) = pick(rng, 0, 0.9), _root(rng, pick(rng, 0.01, 0.1))

    def rule(w, g, rate, state):
        state["h"] = rho * state["h"] + (1 - rho) * g**2
        return w - rate * g / root(state["h"])

    return {"rmsprop_conf": {"rho": rho}} | settings, rule


@row("kAdaDelta")
def adadelta(rng):
    rho, delta = pick(rng, 0.5, 0.9), pick(rng, 1e-3, 0.1)

    def rule(w, g, rate, state):
        state["h"] = rho * state["h"] + (1 - rho) * g**2
        d = g * np.sqrt(state["u"] + delta) / np.sqrt(state["h"] + delta)
        state["u"] = rho * state["u"] + (1 - rho) * d**2
        return w - rate * d

    return {"adadelta_conf": {"rho": rho}, "delta": delta}, rule


def _adam_settings(rng):
    return pick(rng, 0, 0.9, 0.5), pick(rng, 0.8, 0.999), pick(rng, 0.01, 0.1)


@row("kAdam")
def adam(rng):
    beta1, beta2, delta = _adam_settings(rng)
    corrected, (settings, root) = pick(rng, False, True), _root(rng, delta)

    def rule(w, g, rate, state):
        state["t"] += 1
        if corrected:
            rate *= np.sqrt(1 - beta2 ** state["t"]) / (1 - beta1 ** state["t"])
        state["h"] = beta1 * state["h"] + (1 - beta1) * g
        state["u"] = beta2 * state["u"] + (1 - beta2) * g**2
        return w - rate * state["h"] / root(state["u"])

    return {"adam_conf": {"beta1": beta1, "beta2": beta2}, "bias_correction": corrected} | settings, rule


@row("kAdamW")
def adamw(rng):
    beta1, beta2, delta = _adam_settings(rng)

    def rule(w, g, rate, state):
        state["t"] += 1
        state["h"] = beta1 * state["h"] + (1 - beta1) * g
        state["u"] = beta2 * state["u"] + (1 - beta2) * g**2
        mean, square = state["h"] / (1 - beta1 ** state["t"]), state["u"] / (1 - beta2 ** state["t"])
        return w - rate * mean / (np.sqrt(square) + delta)

    return {"adam_conf": {"beta1": beta1, "beta2": beta2}, "delta": delta}, rule


@row("kAdamMax")
def adammax(rng):
    beta1, beta2, delta = _adam_settings(rng)

    def rule(w, g, rate, state):
        state["h"] = beta1 * state["h"] + (1 - beta1) * g
        state["u"] = np.maximum(beta2 * state["u"], np.abs(g)) + delta
        return w - rate * state["h"] / state["u"]

    return {"adammax_conf": {"beta1": beta1, "beta2": beta2}, "delta": delta}, rule


@dataclass(frozen=True)
class UpdaterCase:
    """A rule, and the settings that all updaters share, on a net whose weight "w" is used twice."""

    type: str
    conf: dict
    rule: Callable
    clip: tuple[float, float]
    weight_decay: float
    share_gradient: str
    scales: dict[str, tuple[float, float]]  # lr_scale and wd_scale, for each parameter that owns its values
    feed: dict[str, np.ndarray]
    accumulate: int  # the feed is cut into parts, which changes nothing
    decay_norm: str

    @property
    def job(self):
        # The rate changes, to show whether it is inside the velocity.
        rate = {"type": "kStep", "base_lr": 0.2, "step_conf": {"gamma": 0.5, "change_freq": 2}}
        shared = {"weight_decay": self.weight_decay, "share_gradient": self.share_gradient, "learning_rate": rate}
        updater = {"type": self.type, "clip_low": self.clip[0], "clip_high": self.clip[1]} | shared | self.conf
        updater |= {"accumulate": self.accumulate, "decay_norm": self.decay_norm}
        w, b, c = (
            fields(param={"name": f'"{n}"', "lr_scale": lr, "wd_scale": wd}) for n, (lr, wd) in self.scales.items()
        )
        alias = 'param { name: "alias" share_from: "w" lr_scale: 7 wd_scale: 7 }'  # only the owner's scales count
        return job(
            inputs(**{name: array.shape for name, array in self.feed.items()}),
            layer("encode", "kInnerProduct", ["x"], f"innerproduct_conf {{ num_output: 5 }} {w} {b}"),
            layer("squash", "kTanh"),
            layer(
                "decode", "kInnerProduct", conf=f"innerproduct_conf {{ num_output: 19 transpose: true }} {alias} {c}"
            ),
            layer("loss", "kSoftmaxLoss", ["decode", "label"]),
            settings=fields(updater=updater),
        )

    def updated(self, name, w, g, step, state):
        (low, high), (lr_scale, wd_scale) = self.clip, self.scales[name]
        if high > low:
            g = np.clip(g, low, high)
        if name == "w" and self.share_gradient == "MEAN":
            g = g / 2
        rate, decay = 0.2 * 0.5 ** (step // 2) * lr_scale, self.weight_decay * wd_scale
        slope = np.sign(w) if self.decay_norm == "L1" else w
        if self.type == "kAdamW":
            return self.rule(w - rate * decay * slope, g, rate, state)
        return self.rule(w, g + decay * slope, rate, state)


def draw_updater(type, seed):
    rng = np.random.default_rng([seed, zlib.crc32(type.encode())])
    return UpdaterCase(
        type,
        *UPDATERS[type](rng),
        clip=pick(rng, (0, 0), (-0.02, 0.05)),
        weight_decay=pick(rng, 0, 0.1),
        share_gradient=pick(rng, "MEAN", "SUM"),
        scales={name: (pick(rng, 1, 1, 2, 0.5, 0), pick(rng, 1, 0, 3)) for name in "wbc"},
        feed={"x": normal(rng, (4, 19)), "label": rng.integers(19, size=4)},
        accumulate=pick(rng, 1, 1, 2),
        decay_norm=pick(rng, "L2", "L1"),
    )
