"""A Caffe solver's rule and rate policy, as a native updater."""

import itertools

from netconf.config.errors import suggest
from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields

_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")


def updater(solver: Section) -> Fields:
    if solver.clip_gradients == 0:
        raise solver.error("0 would erase every gradient; expected a norm, or -1 for no clipping", "clip_gradients")
    if solver.regularization_type not in ("L1", "L2"):
        raise solver.error(f'expected "L1" or "L2", found {solver.regularization_type!r}', "regularization_type")
    # Caffe clips the sum of a step's gradients, and the native updater their mean.
    clip_norm = solver.clip_gradients / solver.iter_size
    return _rule(solver) | {
        "learning_rate": {"base_lr": solver.base_lr} | _policy(solver),
        "weight_decay": solver.weight_decay or None,
        "decay_norm": "L1" if solver.regularization_type == "L1" else None,
        "share_gradient": "SUM",
        "clip_norm": clip_norm if clip_norm > 0 else None,
        "accumulate": solver.iter_size if solver.iter_size > 1 else None,
    }


def _type(solver: Section) -> str:
    if solver.has("solver_type"):
        if solver.has("type"):
            raise solver.error("expected type or its old spelling solver_type, found both", "solver_type")
        return next(kind for kind in _TYPES if kind.upper() == solver.solver_type)
    if solver.type not in _TYPES:
        raise solver.error(f"unknown solver {solver.type!r}{suggest(solver.type, _TYPES)}", "type")
    return solver.type


def _rule(solver: Section) -> Fields:
    kind, momentum, delta = _type(solver), solver.momentum, solver.delta
    if momentum and kind in ("AdaGrad", "RMSProp"):
        raise solver.error(f"expected 0, since {kind} has no momentum; found {momentum:g}", "momentum")
    root = {"delta": delta, "delta_outside_root": True}
    betas = {"beta1": momentum, "beta2": solver.momentum2}
    settings: dict[str, Fields] = {
        "SGD": {"momentum": momentum or None},
        "Nesterov": {"momentum": momentum or None},
        "AdaGrad": root,
        "RMSProp": {"rmsprop_conf": {"rho": solver.rms_decay}, **root},
        "AdaDelta": {"adadelta_conf": {"rho": momentum}, "delta": delta},
        "Adam": {"adam_conf": betas, "bias_correction": True, **root},
    }
    return {"type": f"k{kind}", **settings[kind]}


def _changes(solver: Section) -> list[int]:
    """The steps at which "multistep" moves its counter, which it does at most once in a step."""
    return list(itertools.accumulate(solver.stepvalue, lambda last, step: max(step, last + 1), initial=-1))[1:]


def _policy(solver: Section) -> Fields:
    gamma, power, policy = solver.gamma, solver.power, solver.lr_policy
    policies: dict[str, Fields] = {
        "fixed": {},
        "step": {"type": "kStep", "step_conf": {"gamma": gamma, "change_freq": solver.stepsize}},
        "multistep": {"type": "kMultiStep", "multistep_conf": {"gamma": gamma, "step": _changes(solver)}},
        "exp": {"type": "kStep", "step_conf": {"gamma": gamma, "change_freq": 1}},
        "inv": {"type": "kInverse", "inverse_conf": {"gamma": gamma, "pow": power}},
        "poly": {"type": "kPolynomial", "polynomial_conf": {"pow": power, "steps": max(solver.max_iter, 1)}},
        "sigmoid": {"type": "kLogistic", "logistic_conf": {"gamma": gamma, "midpoint": solver.stepsize}},
    }
    if policy not in policies:
        found = repr(policy) if solver.has("lr_policy") else "none"
        raise solver.error(f"expected one of {', '.join(policies)}; found {found}", "lr_policy")
    if policy == "step" and solver.stepsize < 1:
        raise solver.error(f'expected at least 1 with lr_policy: "step", found {solver.stepsize}', "stepsize")
    return policies[policy]
