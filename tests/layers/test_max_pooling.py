import numpy as np
import pytest

from tests.support.jobs import open_layer


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("shape", [(2, 3, 511), (2, 1, 512), (3, 20, 31, 23)])
def test_the_first_largest_of_a_long_plane_wins(shape, device):
    x = np.random.default_rng(0).integers(300, size=shape).astype(np.float32)  # with ties
    x[0, 0].flat[-1] = 301
    net = open_layer("kPooling", shape, conf="pooling_conf { global_pool: true }", device=device)
    y, planes = net.forward({"x0": x})["y"], x.reshape(*shape[:2], -1)
    np.testing.assert_array_equal(y.reshape(shape[:2]), planes.max(2))
    expected = np.arange(planes.shape[2]) == planes.argmax(2)[..., None]
    np.testing.assert_array_equal(net.backward({"y": np.ones_like(y)})["x0"], expected.reshape(shape))
