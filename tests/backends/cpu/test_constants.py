"""Work that depends on the parameters alone is kept from one pass to the next, but never past a change."""

import gc
import weakref

import numpy as np

from tests.support import checks
from tests.support.jobs import JUDGE, open_net, open_trainer
from tests.support.net_cases import draw_net
from tests.support.targets import cpu


def test_inference_follows_training_and_assignment():
    for seed in range(4):
        case = draw_net(seed)
        found, expected = results = [], []
        for trainer, losses in zip((open_trainer(case.job, device) for device in ("cpu", JUDGE)), results):
            for feed in case.feeds:
                losses += [trainer.test(feed)["loss"], trainer.test(case.feeds[0])["loss"]]
                trainer.step(feed)
                losses.append(trainer.test(feed)["loss"])
                for param in trainer.net.params.values():
                    param.value = param.value * 0.9
        checks.assert_close(found, expected, case.job, checks.NET_TOLERANCE)


def test_plans_for_other_shapes_share_packed_weights_and_follow_changes():
    case = draw_net(1)
    found, judge = open_net(case.job, backend := cpu(), "test"), open_net(case.job, JUDGE, "test")
    feed = case.feeds[0]
    for _ in range(2):
        for copies in (1, 2):
            larger = {name: np.concatenate([array] * copies) for name, array in feed.items()}
            checks.assert_close(found.forward(larger)["loss0"], judge.forward(larger)["loss0"])
        for param in (*found.params.values(), *judge.params.values()):
            param.value = param.value * 0.5
    found.forward(feed)
    found.forward(larger)
    first, second = ({id(array) for array in program.constants.values()} for program in backend.fresh)
    assert first & second


def test_a_net_that_has_run_is_freed():
    case = draw_net(0)
    net = open_net(case.job, backend := cpu())
    net.forward(case.feeds[0])
    reference = weakref.ref(backend)
    del net, backend
    gc.collect()
    assert reference() is None
