import numpy as np
import pytest

import netconf
from tests.support import checks
from tests.support.jobs import inputs, job, open_net
from tests.support.numpy_layer import wave_case


def user_net(name, device="reference"):
    return open_net(job(inputs(x=(2, 3, 4, 5)), f'layer {{ name: "y" user_type: "{name}" }}'), device)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_it_sees_arrays_in_the_jobs_axis_order(device):
    x = np.arange(120).reshape(2, 3, 4, 5)
    net = user_net("wave", device)
    net.params["y.gain"].value = gain = np.array([1, 2, 3]).reshape(3, 1, 1)
    checks.assert_close(net.forward({"x": x})["y"], gain * np.sin(x))


def test_it_trains_between_other_layers():
    checks.check_training(wave_case(), "cpu")
    checks.check_net_gradients(wave_case())


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(netconf.InputError, match=r"job:\d+: layer 'y': user_type: .*did you mean 'wave'"):
        user_net("waev")


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x[0], r"forward.*expected shape \(2, 3, 4, 5\), found \(3, 4, 5\)"),
        (lambda self, x: 1 / 0, "forward raised ZeroDivisionError"),
    ],
)
def test_its_faults_name_the_layer(forward, message):
    netconf.register("faulty")(type("Faulty", (netconf.NumpyLayer,), {"forward": forward}))
    with pytest.raises(netconf.Error, match=f"layer 'y'.*{message}"):
        user_net("faulty").forward({"x": np.ones((2, 3, 4, 5))})
