"""Workers read only their own records, and test in turns. They are threads here."""

import numpy as np
import pytest

from netconf.api.models import model_path
from netconf.cluster.evaluator import TeamEvaluator
from netconf.cluster.learner import TeamLearner
from netconf.net.graph import Graph
from netconf.train.evaluator import Evaluator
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
