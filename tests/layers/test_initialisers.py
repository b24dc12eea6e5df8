import numpy as np
import pytest

from tests.support.jobs import inputs, job, layer, open_layer, open_net

ROWS, COLUMNS = 200, 300
UNIFORM_STD = 3**-0.5  # between -1 and 1


def inner_product(params="", more=""):
    conf = f"innerproduct_conf {{ num_output: {ROWS} {more} }} {params}"
    return open_layer("kInnerProduct", (1, COLUMNS), conf=conf).layers["y"].params


@pytest.mark.parametrize(
    ("init", "mean", "std"),
    [
        ("", 0, (2 / COLUMNS) ** 0.5),
        ("value: 3", 0, 3 * (2 / COLUMNS) ** 0.5),
        ("type: kHe", 0, (2 / COLUMNS) ** 0.5),
        ("type: kConstant", 1, 0),
        ("type: kConstant value: -0.25", -0.25, 0),
        ("type: kGaussian", 0, 1),
        ("type: kGaussian mean: 1 std: 0.1 value: 2", 2, 0.2),
        ("type: kUniform", 0, UNIFORM_STD),
        ("type: kUniform low: 1 high: 5 value: 0.5", 1.5, UNIFORM_STD),
        ("type: kGaussianSqrtFanIn mean: 1 std: 2", COLUMNS**-0.5, 2 * COLUMNS**-0.5),
        ("type: kUniformSqrtFanIn", 0, UNIFORM_STD * (3 / COLUMNS) ** 0.5),
        ("type: kUniformSqrtFanInOut value: 2", 0, 2 * UNIFORM_STD * (ROWS + COLUMNS) ** -0.5),
    ],
)
def test_statistics(init, mean, std):
    values = inner_product(f"param {{ init {{ {init} }} }}")[0].value.astype(np.float64)
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=4 * std / values.size**0.5)
    if std:
        is_bounded = np.abs(values - mean).max() < 1.001 * std / UNIFORM_STD
        assert is_bounded == ("Uniform" in init)


def test_only_he_counts_the_true_inputs_of_a_transposed_weight():
    he, singa = (
        inner_product(f"param {{ init {{ type: {method} }} }}", "transpose: true")[0].value.std()
        for method in ("kHe", "kGaussianSqrtFanIn")
    )
    assert (he, singa) == pytest.approx(((2 / COLUMNS) ** 0.5, ROWS**-0.5), rel=0.02)


def test_he_counts_the_inputs_of_one_group():
    net = open_layer("kConvolution", (1, 64, 5, 5), conf="convolution_conf { num_filters: 400 group: 4 }")
    assert net.params["y.weight"].value.std() == pytest.approx((2 / (16 * 9)) ** 0.5, rel=0.02)


def test_defaults_of_biases_and_batch_norm():
    assert not inner_product()[1].value.any()
    assert (inner_product("param {} param { init { value: 0.5 } }")[1].value == 0.5).all()
    assert [set(param.value) for param in open_layer("kBatchNorm", (2, 3)).params.values()] == [{1}, {0}, {0}, {1}]


def test_values_depend_on_the_seed_and_the_name_alone():
    def weight(names, seed=0, shape=(1, 12), device="reference"):
        layers = [layer(name, "kInnerProduct", ["x"], "innerproduct_conf { num_output: 4 }") for name in names]
        net = open_net(job(inputs(x=shape), *layers, settings=f"seed: {seed}"), device)
        return net.layers[names[-1]].params[0].value

    np.testing.assert_array_equal(weight("a"), weight("ba", shape=(1, 3, 2, 2), device="cpu"))
    assert (weight("a") != weight("b")).all()
    assert (weight("a") != weight("a", seed=1)).all()
