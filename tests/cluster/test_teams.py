"""A team's steps are one process's, whatever the net. The workers are threads here."""

import numpy as np
import pytest

from netconf import InputError
from netconf.api.opening import open_job
from netconf.backends.reference.backend import ReferenceBackend
from netconf.cluster.learner import TeamLearner
from netconf.net.graph import Graph, new_store
from netconf.plan.tensor import MAX_ELEMENTS
from tests.support import checks
from tests.support.draws import normal
from tests.support.jobs import JUDGE, inputs, job, job_file, layer
from tests.support.net_cases import NetCase, draw_net
from tests.support.numpy_layer import wave_case
from tests.support.sequence_cases import WHOLE_NETS
from tests.support.teams import on_team, open_learner, training_results

BY_FEATURES = "neuralnet.partition_dim=1"


def check_team(case, workers, *overrides, device=JUDGE, tolerance=1e-9):
    def results(team):
        return training_results(open_learner(path, device, team, overrides), case.feeds)

    with job_file(case.job) as path:
        expected, everyone = results(None), on_team(workers, results)
    for found in everyone:
        assert found.keys() == expected.keys()
        for name in expected:
            checks.assert_close(found[name], expected[name], f"{case.job}\n{name}", tolerance)


def small_net(*layers, settings="updater { momentum: 0.9 }", batch=7, loss=""):
    rng = np.random.default_rng(0)
    text = job(
        inputs(label=(batch,), x=(batch, 3, 5, 4)),
        *layers,
        layer("scores", "kInnerProduct", conf="innerproduct_conf { num_output: 5 }"),
        layer("loss", "kSoftmaxLoss", ["scores", "label"], loss),
        settings=settings,
    )
    return NetCase(text, [{"x": normal(rng, (batch, 3, 5, 4)), "label": rng.integers(5, size=batch)} for _ in range(3)])


CONV = layer("conv", "kConvolution", conf="convolution_conf { num_filters: 6 kernel: 3 pad: 1 }")
BUSY = (CONV, layer("drop", "kDropout"), layer("norm", "kBatchNorm"), layer("squash", "kTanh"))
WIDE = [layer(f"wide{i}", "kInnerProduct", conf="innerproduct_conf { num_output: 270 }") for i in range(3)]


@pytest.mark.parametrize(
    ("workers", "split"),
    [(3, "neuralnet.partition_dim=0"), (2, BY_FEATURES), (4, BY_FEATURES), (3, "scores.partition_dim=1")],
)
def test_batch_norm_and_dropout_are_those_of_the_whole_batch(workers, split):
    check_team(small_net(*BUSY), workers, split)


def test_the_cpu_transfers_in_its_arena():
    """In two buckets, and round layers that are split by features."""
    check_team(
        small_net(*BUSY, *WIDE), 3, "conv.partition_dim=1", "wide1.partition_dim=1", device="cpu", tolerance=1e-5
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_nets(seed):
    case = draw_net(seed)
    check_team(case, min(len(case.feeds[0]["x"]), 2 + seed % 3), f"neuralnet.partition_dim={seed % 2}")


@pytest.mark.parametrize("name", WHOLE_NETS)
def test_unrolled_nets_and_rbms(name):
    check_team(WHOLE_NETS[name], 2, f"neuralnet.partition_dim={len(name) % 2}")


def test_a_numpy_layer():
    check_team(case := wave_case(), min(2, len(next(iter(case.feeds[0].values())))))


@pytest.mark.parametrize(
    "settings", ["type: kAdamW weight_decay: 0.1", "momentum: 0.9 clip_norm: 0.1", "clip_low: -0.01 clip_high: 0.01"]
)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_updates_of_slices(settings, accumulate):
    updater = f"updater {{ {settings} accumulate: {accumulate} }}"
    check_team(small_net(CONV, settings=updater, batch=10), 3, "conv.partition_dim=1")


def test_workers_that_have_no_slice():
    frozen = "scores.param=[{ lr_scale: 0 }, { }]", "updater.clip_norm=0.1"
    check_team(small_net(), 4, *frozen)


@pytest.mark.parametrize(
    "extra",
    [
        layer("mixed", "kSoftmax", conf="softmax_conf { axis: 0 }"),
        layer("mixed", "kReshape", conf="reshape_conf { shape: [0, -1] }"),
        layer("summed", "kTanh", conf="loss_weight: 0.1"),
        layer("noise", "kDummy", conf="dummy_conf { output: true }"),
        layer("drawn", "kPooling", conf="pooling_conf { pool: STOCHASTIC kernel: 2 }"),
    ],
)
def test_layers_that_need_the_whole_batch(extra):
    check_team(small_net(CONV, layer("positive", "kSigmoid"), extra), 3)


def test_ignored_labels_and_reported_outputs():
    check_team(small_net(CONV, loss="softmaxloss_conf { ignore_label: 2 }"), 3)
    check_team(
        small_net(
            CONV, layer("unread", "kPooling", conf="pooling_conf { global_pool: true }"), layer("on", "kReLU", ["conv"])
        ),
        3,
        "neuralnet.report_outputs=true",
    )


def messages(case, *overrides):
    def step(team):
        open_learner(path, JUDGE, team, overrides).advance(case.feeds[0])
        return team.sent

    with job_file(case.job) as path:
        return on_team(2, step)[0]


def test_buckets_leave_before_the_backward_pass_ends():
    patterns = [pattern for pattern, _ in messages(small_net(*BUSY, *WIDE))]
    forward, backward = ["all_gather", "all_reduce"], [*["reduce_scatter"] * 2, "all_reduce", "reduce_scatter"]
    assert patterns == [*forward, *backward, *["all_gather"] * 3]


def test_weights_that_are_split_by_features_do_not_travel():
    assert sum(size for _, size in messages(small_net(*WIDE), BY_FEATURES)) < 270 * 270 / 4


def test_only_a_workers_part_has_to_fit_a_kernels_index():
    def record(team):
        conf = open_job(path).job.conf
        (store := new_store(conf, ReferenceBackend())).workers = team.size
        return TeamLearner(Graph(conf, "train", store), team).record({})

    with job_file(small_net(layer("drop", "kDropout")).job.replace("7, 3, 5, 4", "7, 400, 1000, 1000")) as path:
        assert max(each.size for op in on_team(2, record)[0].plan.ops for each in op.writes) <= MAX_ELEMENTS
        path.write_text(path.read_text().replace("kDropout", "kSoftmax softmax_conf { axis: 0 }"))
        with pytest.raises(InputError, match="too large"):
            on_team(2, record)


def test_a_batch_that_is_too_small_is_refused():
    with pytest.raises(InputError, match="expected a sample for each of 3 workers, found a batch of 2"):
        check_team(small_net(batch=2), 3)
