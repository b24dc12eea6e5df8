"""The learning rate at each step."""

import bisect
import math
from collections.abc import Callable

from netconf.config.section import Section

_CONF_FIELDS = {
    "kFixedStep": "fixedstep_conf",
    "kStep": "step_conf",
    "kLinear": "linear_conf",
    "kExponential": "exponential_conf",
    "kInverse": "inverse_conf",
    "kInverseT": "inverset_conf",
    "kCosine": "cosine_conf",
    "kMultiStep": "multistep_conf",
    "kPolynomial": "polynomial_conf",
    "kLogistic": "logistic_conf",
}
_SPANNING_THE_RUN = ("kCosine", "kPolynomial")


def rate_schedule(job: Section) -> Callable[[int], float]:
    rate = job.updater.learning_rate
    conf, base, warmup = _settings(rate), rate.base_lr, max(rate.warmup, 1)

    def progress(step: int) -> float:
        if not (conf.steps or job.has("train_steps")):
            raise job.error(f"{rate.type} cannot span epochs without the training data; write train_steps", "epochs")
        return min(step / (conf.steps or job.train_steps or 1), 1)

    def cosine(step: int) -> float:
        return conf.final_lr + (base - conf.final_lr) * (1 + math.cos(math.pi * progress(step))) / 2

    def logistic(step: int) -> float:
        exponent = conf.gamma * (step - conf.midpoint)
        return base * math.exp(min(exponent, 0)) / (1 + math.exp(-abs(exponent)))  # neither side overflows

    if rate.type in _SPANNING_THE_RUN and not (conf.steps or job.train_steps or job.has("epochs")):
        text = f"{rate.type} needs train_steps, epochs or {_CONF_FIELDS[rate.type]} {{ steps: ... }}, found none"
        raise rate.error(text, "type")
    schedules: dict[str, Callable[[int], float]] = {
        "kFixed": lambda step: base,
        "kFixedStep": lambda step: conf.step_lr[max(bisect.bisect(conf.step, step) - 1, 0)],
        "kStep": lambda step: base * conf.gamma ** (step // conf.change_freq),
        "kLinear": lambda step: base + (conf.final_lr - base) * step / conf.change_freq,
        "kExponential": lambda step: base * 2 ** (-step / conf.change_freq),
        "kInverse": lambda step: base * (1 + conf.gamma * step) ** -conf.pow,
        "kInverseT": lambda step: base / (1 + step / conf.final_lr),
        "kCosine": cosine,
        "kMultiStep": lambda step: base * conf.gamma ** sum(change <= step for change in conf.step),
        "kPolynomial": lambda step: base * (1 - progress(step)) ** conf.pow,
        "kLogistic": logistic,
    }
    schedule = schedules[rate.type]

    def rate_at(step: int) -> float:
        try:
            return schedule(step) * min((step + 1) / warmup, 1)
        except OverflowError:
            raise conf.error(f"the rate overflows at step {step}") from None

    return rate_at


def _settings(rate: Section) -> Section:
    """The message that belongs to the schedule's type."""
    if not rate.has("type"):
        for kind, field in _CONF_FIELDS.items():
            if rate.has(field):
                raise rate.error(f"expected type: {kind} with it, found no type, which means kFixed", field)
    if rate.type == "kFixed":
        return rate
    conf = getattr(rate, field := _CONF_FIELDS[rate.type])
    if rate.type not in _SPANNING_THE_RUN and not rate.has(field):
        raise rate.error(f"{rate.type} needs {field} {{ ... }}, found none", "type")
    if rate.type == "kFixedStep" and (len(conf.step) != len(conf.step_lr) or conf.step != sorted(conf.step)):
        raise conf.error(f"expected a rising step for each of the {len(conf.step_lr)} rates, found {conf.step}", "step")
    return conf
