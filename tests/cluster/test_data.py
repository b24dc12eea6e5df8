"""Workers read only their own records, and test in turns. They are threads here."""

import numpy as np
import pytest

from netconf.api.models import model_path
from netconf.cluster.evaluator import TeamEvaluator
from netconf.cluster.learner import TeamLearner
from netconf.net.graph import Graph
from netconf.train.best import Judge
from netconf.train.divergence import Diverged
from netconf.train.evaluator import Evaluator
from netconf.train.loop import Loop
from netconf.train.signals import StopRequest
from tests.jobs import CLASSIFIER, DATA, write_data, write_net
from tests.support import gpu_checks
from tests.support.jobs import JUDGE
from tests.support.teams import on_team, open_learner, training_results


def check_own_data(path, *overrides):
    def results(team):
        learner = open_learner(path, JUDGE, team, overrides)
        return training_results(learner, [{}] * 5) | learner.measure().values(), learner

    expected, _ = results(None)
    for found, _ in (everyone := on_team(3, results)):
        gpu_checks.assert_same_params(found, expected, 1e-9)
    return [learner.graph.data_layers[0].batches.next().data for _, learner in everyone]


@pytest.mark.parametrize(("batchsize", "lengths"), [("8", [3, 3, 2]), ("[1, 5, 2]", [1, 5, 2]), ("[4, 3]", [3, 2, 2])])
def test_each_worker_reads_its_share_and_mirrors_it_as_one_process_would(batchsize, lengths):
    with gpu_checks.busy_job() as path:
        batches = check_own_data(path, f"data.store_conf.batchsize={batchsize}", "data.store_conf.mirror=true")
    assert list(map(len, batches)) == lengths


def test_text_is_split_within_each_time_step():
    text = "neuralnet.layer[0].char_rnn_conf"
    sizes = f"{text}.batchsize=5", f"{text}.unroll_len=4", "neuralnet.unroll_len=4", "gru.gru_conf.dim_hidden=6"
    check_own_data(model_path("char-gru"), *sizes, "scores.partition_dim=1")


def test_groups_take_turns_at_the_batches():
    with gpu_checks.busy_job() as path:
        batches = open_learner(path, JUDGE).graph.data_layers[0].batches
        expected = [batches.next().data for _ in range(4)]
        for group in range(2):
            (learner,) = on_team(1, lambda team, g=group: TeamLearner(open_learner(path, JUDGE).graph, team, g, 2))
            learner.advance({})
            np.testing.assert_array_equal(learner.graph.data_layers[0].batches.next().data, expected[2 + group])


def test_gathered_gradients_are_those_of_the_whole_batch():
    def gradients(team):
        learner = open_learner(path, JUDGE, team, ["deep.partition_dim=1"])
        learner.advance({})
        learner.gather_gradients()
        return {name: param.gradient for name, param in learner.graph.params.items()}

    with gpu_checks.busy_job() as path:
        gpu_checks.assert_same_params(on_team(3, gradients)[1], gradients(None), 1e-9)


@pytest.mark.parametrize("overrides", [[], ["test_steps=2"], ["test_steps=5", "test_freq=1"]])
def test_a_test_in_turns_gives_the_whole_tests_metrics(overrides):
    def metrics(team):
        graph = open_learner(path, JUDGE, None, overrides).graph
        tested = Graph(graph.job, "test", graph.store)
        return (TeamEvaluator(tested, None, team, lambda: 0) if team else Evaluator(tested)).evaluate(step=2)

    with gpu_checks.busy_job() as path:
        assert on_team(3, metrics) == [pytest.approx(metrics(None), rel=1e-12)] * 3


@pytest.mark.parametrize(
    ("device", "overrides", "explanation"),
    [
        ("reference", ["data@train.store_conf.scale=1e9"], "'data'"),
        ("reference", ["data@train.store_conf.scale=1e9", "updater.accumulate=2"], "'data'"),
        ("reference", ["updater.learning_rate.base_lr=1e27", "hidden.partition_dim=1"], "'fc'"),
        ("cpu", ["updater.learning_rate.base_lr=1e27"], "'fc'"),
    ],
)
def test_a_team_diverges_as_one_process_does(tmp_path, monkeypatch, device, overrides, explanation):
    def ending(team):
        learner = open_learner("job.conf", device, team, [*overrides, "data@train.store_conf.shuffle=false"])
        with pytest.raises(Diverged) as raised:
            Loop(learner, [], [], Judge(learner.graph.job, []), lambda: None).run(StopRequest())
        assert all(np.isfinite(param.value).all() for param in learner.graph.owners)
        return str(raised.value), learner.step, learner.graph.data_layers[0].batches.position

    monkeypatch.chdir(tmp_path)
    data, label = write_data("train.npz", 64)
    data *= 1e-9 if explanation == "'data'" else 1
    data[47] = 1e38  # in the last worker's share
    np.savez("train.npz", data=data, label=label)
    hidden = 'layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 4 } }'
    write_net(DATA + hidden + CLASSIFIER, "train_steps: 12 disp_freq: 100")
    assert f"the first layer to go wrong is {explanation}" in (expected := ending(None))[0]
    assert on_team(3, ending) == [expected] * 3
