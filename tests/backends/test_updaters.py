import pytest

from netconf.train.updaters import UPDATERS as BUILT
from tests.support.checks import check_updater
from tests.support.updater_cases import UPDATERS, draw_updater


def test_every_updater_has_a_row():
    assert UPDATERS.keys() == BUILT.keys()


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("type", UPDATERS)
def test_updater(type, seed, device):
    check_updater(draw_updater(type, seed), device)
