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
}


def rate_schedule(job: Section) -> Callable[[int], float]:
    rate = job.updater.learning_rate
    conf, base, warmup = _settings(rate), rate.base_lr, max(rate.warmup, 1)

    def cosine(step: int) -> float:
        progress = min(step / max(conf.steps or job.train_steps, 1), 1)
        return conf.final_lr + (base - conf.final_lr) * (1 + math.cos(math.pi * progress)) / 2

    if rate.type == "kCosine" and not (conf.steps or job.train_steps):
        raise rate.error("kCosine needs train_steps or cosine_conf { steps: ... }, found neither", "type")
    schedules: dict[str, Callable[[int], float]] = {
        "kFixed": lambda step: base,
        "kFixedStep": lambda step: conf.step_lr[max(bisect.bisect(conf.step, step) - 1, 0)],
        "kStep": lambda step: base * conf.gamma ** (step // conf.change_freq),
        "kLinear": lambda step: base + (conf.final_lr - base) * step / conf.change_freq,
        "kExponential": lambda step: base * 2 ** (-step / conf.change_freq),
        "kInverse": lambda step: base * (1 + conf.gamma * step) ** -conf.pow,
        "kInverseT": lambda step: base / (1 + step / conf.final_lr),
        "kCosine": cosine,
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
    if rate.type != "kCosine" and not rate.has(field):
        raise rate.error(f"{rate.type} needs {field} {{ ... }}, found none", "type")
    if rate.type == "kFixedStep" and (len(conf.step) != len(conf.step_lr) or conf.step != sorted(conf.step)):
        raise conf.error(f"expected a rising step for each of the {len(conf.step_lr)} rates, found {conf.step}", "step")
    return conf
