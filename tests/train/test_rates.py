from pathlib import Path

import pytest

from netconf.config.job import parse_job
from netconf.train.rates import rate_schedule
from tests.jobs import problems_of


def schedule(rate):
    job = parse_job(f"train_steps: 100 updater {{ learning_rate {{ base_lr: 8 {rate} }} }}", Path("job.conf"))
    return rate_schedule(job.conf)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("", {0: 8, 1000: 8}),
        ("warmup: 4", {0: 2, 2: 6, 3: 8, 9: 8}),
        ("type: kStep step_conf { gamma: 0.5 change_freq: 10 }", {9: 8, 10: 4, 25: 2}),
        ("type: kLinear linear_conf { change_freq: 4 final_lr: 4 }", {0: 8, 1: 7, 4: 4, 10: -2}),
        ("type: kExponential exponential_conf { change_freq: 2 }", {0: 8, 1: 32**0.5, 4: 2}),
        ("type: kInverse inverse_conf { gamma: 0.5 pow: 2 }", {0: 8, 2: 2, 6: 0.5}),
        ("type: kInverseT inverset_conf { final_lr: 10 }", {0: 8, 10: 4, 30: 2}),
        ("type: kFixedStep fixedstep_conf { step: [2, 5] step_lr: [3, 1] }", {0: 3, 4: 3, 5: 1, 99: 1}),
        ("type: kCosine", {0: 8, 50: 4, 100: 0, 150: 0}),
        ("type: kCosine warmup: 2 cosine_conf { steps: 3 final_lr: 4 }", {0: 4, 1: 7, 2: 5, 3: 4, 9: 4}),
        ("type: kMultiStep multistep_conf { gamma: 0.5 step: [2, 5] }", {1: 8, 2: 4, 4: 4, 5: 2}),
        ("type: kPolynomial", {0: 8, 25: 6, 100: 0, 150: 0}),
        ("type: kPolynomial polynomial_conf { pow: 2 steps: 4 }", {1: 4.5, 2: 2}),
        ("type: kLogistic logistic_conf { gamma: -1 midpoint: 1000 }", {0: 8, 999: 5.8484686, 1000: 4, 9999: 0}),
    ],
)
def test_rates(rate, expected):
    assert {step: schedule(rate)(step) for step in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        ("type: kStep", "kStep needs step_conf"),
        ("step_conf { change_freq: 1 }", "expected type: kStep"),
        ("type: kFixedStep fixedstep_conf { step: [5, 2] step_lr: [3, 1] }", "expected a rising step"),
        ("type: kStep step_conf { gamma: 10 change_freq: 1 }", "overflows at step 1000"),
    ],
)
def test_faults(rate, message):
    assert message in problems_of(lambda: schedule(rate)(1000))[0]
