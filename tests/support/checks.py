"""The checks that every back end must pass. `device` is a name or a Backend; a failure is an AssertionError."""

import contextlib
from collections import defaultdict

import numpy as np

import netconf
from netconf.testing import check_gradients
from tests.support.draws import normal
from tests.support.jobs import JUDGE, job_file, open_net, open_trainer

# Adding n terms in float32 errs by about sqrt(n) / 3 roundings of the sum's size. No case adds more than 2**14 in a
# row, so this allows six deviations. Terms are near 1, so a result that is smaller has cancelled, and errs as 1 does.
TOLERANCE = 256 * 2.0**-24
# Errors add as a random walk over the layers of a net, forward and back: some 25 stages.
NET_TOLERANCE = 5 * TOLERANCE


def assert_close(found, expected, what="", tolerance=TOLERANCE):
    """Each error must be small beside the largest expected value."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape, f"{what}: expected shape {expected.shape}, found {found.shape}"
    errors, allowed = np.abs(found - expected), tolerance * max(np.abs(expected).max(), 1)
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    assert errors[at] <= allowed, f"{what}: expected {expected[at]} ± {allowed:.2g} at {at}, found {found[at]}"


def _assert_all_close(found, expected, job, tolerance=TOLERANCE):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name], f"{job}\n{name}", tolerance)


@contextlib.contextmanager
def opened(case, device):
    """The net of a layer's case, with its parameters set."""
    with job_file(case.job, case.files) as path:
        net = netconf.Net.from_file(path, case.phase, device=device)
        for param, value in zip(net.layers["y"].params, case.params, strict=True):
            param.value = value
        yield net


def check_expected(case, device):
    """A layer's forward pass gives what its row in the table says."""
    with opened(case, device) as net:
        y = net.forward(case.feed, ["y"])["y"]
    tolerance = 1e-12 if device == JUDGE else TOLERANCE
    assert_close(y, case.expected(y) if callable(case.expected) else case.expected, case.job, tolerance)
    for param, value in zip(net.layers["y"].params, case.params_after or case.params):
        assert_close(param.value, value, f"{case.job}\n{param.name}", tolerance)


def _param_results(net):
    values = {name: param.value for name, param in net.params.items()}
    return values | {f"the gradient of {name}": param.gradient for name, param in net.params.items()}


def _pass_results(net, feed, outputs=None):
    results = net.forward(feed, outputs)
    rng = np.random.default_rng(0)
    gradients = net.backward({name: normal(rng, y.shape) for name, y in results.items()})
    return results | {f"the gradient of {name}": dx for name, dx in gradients.items()} | _param_results(net)


def layer_results(case, device):
    """The output, the running statistics and all gradients, by name."""
    with opened(case, device) as net:
        return _pass_results(net, case.feed, ["y"])


def check_agreement(case, device):
    """A layer's results on `device` are those of the float64 reference."""
    _assert_all_close(layer_results(case, device), layer_results(case, JUDGE), case.job)


def training_results(case, device):
    """The losses of each step of a whole net, and then its parameters and their gradients, by name."""
    trainer, results = open_trainer(case.job, device), {}
    for step, feed in enumerate(case.feeds):
        metrics = trainer.step(feed)
        results |= {f"{name} at step {step}": value for name, value in metrics.items() if name.endswith("loss")}
    return results | _param_results(trainer.net)


def check_training(case, device):
    """A few steps of a whole net on `device` are those of the float64 reference."""
    _assert_all_close(training_results(case, device), training_results(case, JUDGE), case.job, NET_TOLERANCE)


def check_passes(case, device):
    """Likewise for `forward` and `backward`, with every third blob read and given a gradient."""
    nets = [open_net(case.job, each) for each in (device, JUDGE)]
    found, expected = (_pass_results(net, case.feeds[0], list(net.shapes)[2::3]) for net in nets)
    _assert_all_close(found, expected, case.job, NET_TOLERANCE)


def check_updater(case, device, steps=4):
    """Training steps on `device` follow the naive rule, applied to the float64 reference's gradients."""
    trainer, judge = open_trainer(case.job, device), open_net(case.job, JUDGE)
    states = {name: defaultdict(float) for name in case.scales}
    for step in range(steps):
        trainer.step(case.feed)
        judge.forward(case.feed)
        judge.backward()
        for name, state in states.items():
            param = judge.params[name]
            param.value = case.updated(name, param.value, param.gradient, step, state)
            assert_close(trainer.net.params[name].value, param.value, f"{case.job}\n{name} after step {step}")


def check_layer_gradients(case):
    """A layer's gradients are the slopes of its forward pass."""
    with opened(case, JUDGE) as net, job_file(case.job, case.files) as path:
        feed = case.feed or net.forward()
        check_gradients(path, feed, {name: param.value for name, param in net.params.items()}, phase=case.phase)


def check_net_gradients(case):
    with job_file(case.job) as path:
        check_gradients(path, case.feeds[0])
