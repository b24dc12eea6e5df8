"""Work that depends on the parameters alone is kept from one pass to the next, but never past a change."""

from tests.support import checks
from tests.support.jobs import JUDGE, open_trainer
from tests.support.net_cases import draw_net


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
