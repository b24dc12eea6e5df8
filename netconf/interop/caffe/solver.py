"""Translates a Caffe solver, with the nets that it names, into a job."""

from collections.abc import Sequence
from typing import NamedTuple

from netconf.config.section import Section
from netconf.config.tree import Block, Scalar
from netconf.interop.caffe.fields import to_block
from netconf.interop.caffe.net import translate_net
from netconf.interop.caffe.reading import read_caffe
from netconf.interop.caffe.recognition import NET
from netconf.interop.caffe.registry import Fields
from netconf.interop.caffe.states import State
from netconf.interop.caffe.updating import updater

_NETS_FOR_ALL_PHASES = ("net", "net_param")
_TRAINING_NETS = (*_NETS_FOR_ALL_PHASES, "train_net", "train_net_param")
_LEAST = {"max_iter": 0, "test_interval": 0, "display": 0, "snapshot": 0}
_LEAST |= {"test_iter": 1, "average_loss": 1, "iter_size": 1}
_MOST = {"average_loss": 10_000, "iter_size": 10_000}  # as for the native fields that they become


class _Test(NamedTuple):
    net: Section
    state: State


def translate_solver(solver: Section, level: int, stages: Sequence[str]) -> Block:
    """As with `caffe train`, `level` and `stages` are for the training net alone."""
    _check_counts(solver)
    weights = [
        Scalar(solver.origin_of("weights", i), path, quoted=True)
        for i, paths in enumerate(solver.weights)
        for path in paths.split(",")
    ]
    on_gpu = solver.solver_mode == "GPU"
    fields = {
        "updater": updater(solver),
        "seed": solver.random_seed % 2**32 if solver.random_seed >= 0 else None,
        "checkpoint_path": weights,
        "gpu": solver.device_id if on_gpu and solver.has("solver_mode") else None,
        "prefer_cpu": None if on_gpu else True,
    }
    return to_block(fields | _schedule(solver) | _nets(solver, level, stages), solver.origin)


def _check_counts(solver: Section) -> None:
    for field, least in _LEAST.items():
        written = getattr(solver, field)
        for i, count in enumerate(written if isinstance(written, list) else [written]):
            if count < least:
                raise solver.error(f"expected at least {least}, found {count}", field, i)
            if count > (most := _MOST.get(field, count)):
                raise solver.error(f"expected at most {most:,}, found {count:,}", field, i)


def _schedule(solver: Section) -> Fields:
    schedule = {
        "train_steps": solver.max_iter,
        "disp_freq": solver.display or None,
        "disp_window": solver.average_loss if solver.display else None,
        "checkpoint_freq": solver.snapshot or None,
        "checkpoint_after": solver.snapshot or None,
        "end_on_schedule": True,
    }
    if not solver.test_iter:
        return schedule
    return schedule | {
        "test_steps": _test_steps(solver, 0),
        "test_freq": solver.test_interval,
        "test_after": None if solver.test_initialization else solver.test_interval,
        "test_without_own_data": True,
        "test_resets_state": False,
    }


def _nets(solver: Section, level: int, stages: Sequence[str]) -> Fields:
    if len(written := [field for field in _TRAINING_NETS if solver.has(field)]) != 1:
        text = f"expected exactly one of {', '.join(_TRAINING_NETS)}; found {' and '.join(written) or 'none'}"
        raise solver.error(text, written[-1] if written else None)
    field = written[0]
    net = getattr(solver, field) if field.endswith("_param") else read_caffe(solver.find_file(field), NET)
    merged = _merged("TRAIN", net.state, solver.train_state)
    training = State(merged.phase, level, [*merged.stage, *stages])
    serves_all = field in _NETS_FOR_ALL_PHASES
    tests = _tests(solver, net if serves_all else None)

    if tests and tests[0].net is net:
        whole = translate_net(net, {"train": training, "test": tests[0].state})
    elif serves_all and not tests:  # no run tests it, but the user may
        whole = translate_net(net, {"train": training, "test": _merged("TEST", net.state)}, uses_all=False)
    else:
        whole = translate_net(net, {"train": training})
        for test in tests[:1]:
            whole.entries += [entry for entry in _test_net(test).entries if entry.name == "layer"]
    others = [{"test_steps": _test_steps(solver, i), "neuralnet": _test_net(test)} for i, test in enumerate(tests) if i]
    return {"extra_test": others, "neuralnet": whole}


def _test_steps(solver: Section, index: int) -> Scalar:
    """With its line, for the warning that it does not cover the data."""
    return Scalar(solver.origin_of("test_iter", index), str(solver.test_iter[index]), quoted=False)


def _tests(solver: Section, common_net: Section | None) -> list[_Test]:
    """One for each `test_iter`: the nets written for testing, and then as many of the common net as are missing."""
    count = len(solver.test_iter)
    files = [solver.find_file("test_net", i) for i in range(len(solver.test_net))]
    nets = [*solver.test_net_param, *(read_caffe(file, NET) for file in files)]
    if common_net:
        nets += [common_net] * (count - len(nets))
    if len(nets) != count:
        raise solver.error(f"expected one for each of the {len(nets)} test nets, found {count}", "test_iter")
    if len(solver.test_state) not in (0, count):
        text = f"expected none, or one for each of the {count} test nets; found {len(solver.test_state)}"
        raise solver.error(text, "test_state")
    return [_Test(net, _merged("TEST", net.state, *solver.test_state[i : i + 1])) for i, net in enumerate(nets)]


def _test_net(test: _Test) -> Block:
    return translate_net(test.net, {"test": test.state})


def _merged(phase: str, *states: Section) -> State:
    """A later phase or level replaces an earlier one, and stages add up."""
    level = 0
    for state in states:
        phase = state.phase if state.has("phase") else phase
        level = state.level if state.has("level") else level
    return State(phase, level, [stage for state in states for stage in state.stage])
