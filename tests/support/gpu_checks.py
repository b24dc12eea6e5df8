"""Every check of the CUDA back end that needs a device. The tests run them on a stand-in, and gpu_check.py on a GPU.

`make(**options)` gives a new CudaBackend.
"""

import contextlib
import io
import tempfile
from functools import partial

import numpy as np

import netconf
from netconf.api.models import model_path
from netconf.backends.reference.backend import ReferenceBackend
from tests.support import checks
from tests.support.draws import normal
from tests.support.jobs import JUDGE, MODELS_WITH_DATA, job_file, open_layer
from tests.support.layer_cases import LARGE_CASES, draw_large, draw_layer, layer_seeds
from tests.support.net_cases import draw_net
from tests.support.numpy_layer import wave_case
from tests.support.random_plans import RandomPlan
from tests.support.sequence_cases import WHOLE_NETS
from tests.support.teams import on_team, open_learner, training_results
from tests.support.updater_cases import UPDATERS, draw_updater

# Each step differs in all that a graph could freeze: the batch, the dropout mask, the rate and the metrics' row.
BUSY_JOB = """
train_steps: 8
updater { momentum: 0.9 weight_decay: 0.01 learning_rate { type: kCosine base_lr: 0.05 cosine_conf { steps: 8 } } }
neuralnet {
  layer { name: "data" type: kRecordInput store_conf { path: "data.npz" batchsize: 8 mean_value: 128 std_value: 64 } }
  layer { name: "conv" type: kConvolution convolution_conf { num_filters: 8 pad: 1 bias_term: false } }
  layer { name: "norm" type: kBatchNorm }
  layer { name: "squash" type: kTanh }
  layer { name: "deep" type: kConvolution convolution_conf { num_filters: 8 stride: 2 } }
  layer { name: "drop" type: kDropout }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 5 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }
}
"""
_BUSY_DATA = {
    "data": np.random.default_rng(0).integers(256, size=(30, 3, 9, 7), dtype=np.uint8),
    "label": np.arange(30) % 5,
}
_MANTISSA_BITS = {"TF32": 10, "BF16": 7}


def busy_job():
    return job_file(BUSY_JOB, {"data.npz": _BUSY_DATA})


def trained(path, device, steps=8, **options):
    """The parameters after a whole run, in which the host gets ahead of the device."""
    with contextlib.redirect_stderr(io.StringIO()):
        overrides = [f"train_steps={steps}", "disp_freq=100", *options.pop("overrides", ())]
        trainer = netconf.Trainer.from_file(
            path, device, options.pop("workspace", path.parent), overrides=overrides, **options
        )
        trainer.run()
    return {name: param.value for name, param in trainer.net.params.items()}


def assert_same_bits(found, expected):
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name)


def assert_same_params(found, expected, tolerance=checks.NET_TOLERANCE):
    for name in expected:
        checks.assert_close(found[name], expected[name], name, tolerance)


def check_layer(type, seed, make):
    case = draw_layer(type, seed)
    checks.check_expected(case, make())
    checks.check_agreement(case, make())


def check_formulas(seed, make):
    plan = RandomPlan(np.random.default_rng(seed))
    for found, expected in zip(plan.results_on(make()), plan.results_on(ReferenceBackend())):
        np.testing.assert_array_equal(found, expected)


def check_long_reductions(make):
    """Sums and maxima that are spread over several kernels."""
    rng = np.random.default_rng(0)
    for type, shape, conf in [
        ("kSoftmax", (3, 1001), ""),
        ("kBatchNorm", (7, 3, 33, 31), ""),
        ("kPooling", (2, 3, 17, 19), "pooling_conf { pool: MAX global_pool: true }"),
        ("kPooling", (2, 5, 25, 27), "pooling_conf { pool: MAX global_pool: true }"),
        ("kPooling", (2, 3, 301), "pooling_conf { pool: AVG global_pool: true }"),
    ]:
        x, dy, results = normal(rng, shape), None, []
        for device in (make(), JUDGE):
            net = open_layer(type, shape, conf=conf, device=device)
            y = net.forward({"x0": x})["y"]
            dy = normal(rng, y.shape) if dy is None else dy
            results.append({"y": y, **net.backward({"y": dy})})
        assert_same_params(*results, checks.TOLERANCE)


def check_run(make, replay, resident=True):
    """A whole run, dropout and shuffling included, gives the reference's parameters."""
    backend = make(replay=replay)
    if not resident:
        backend.holds_data = lambda buffer: False
    with busy_job() as path:
        assert_same_params(trained(path, backend), trained(path, JUDGE))


def check_replay_matches_eager(make):
    with busy_job() as path:
        assert_same_bits(*(trained(path, make(replay=replay, deterministic=True)) for replay in (True, False)))


def check_determinism(make):
    with busy_job() as path:
        assert_same_bits(*(trained(path, make(deterministic=True)) for _ in range(2)))


def check_resume(make):
    with busy_job() as path:
        whole = trained(path, make(deterministic=True))
        trained(path, make(deterministic=True), steps=3)
        assert_same_bits(trained(path, make(deterministic=True), resume=True), whole)


def check_checkpoint_moves(make):
    with busy_job() as path:
        whole = trained(path, JUDGE)
        trained(path, "cpu", steps=2)
        trained(path, make(), steps=5, resume=True)
        assert_same_params(trained(path, "cpu", resume=True), whole)


def check_precision(precision, make):
    """Products round as that format does, and the master weights keep all their bits."""
    with busy_job() as path:
        found, exact = trained(path, make(precision=precision), steps=3), trained(path, JUDGE, steps=3)
    assert_same_params(found, exact, 8 * 2.0 ** -_MANTISSA_BITS[precision])
    assert (found["conv.weight"].view(np.uint32) & 0xFFF).any()


def check_true_float32(make):
    """TF32 would lose the low bits of these inputs, and be wrong in the fourth digit."""
    x = np.full((32, 64, 8, 8), 1 + 2.0**-12, np.float32)
    for type, conf in [
        ("kConvolution", "convolution_conf { num_filters: 64 kernel: 1 }"),
        ("kInnerProduct", "innerproduct_conf { num_output: 64 }"),
    ]:
        net = open_layer(type, x.shape, conf=conf, device=make())
        weight = net.params["y.weight"]
        weight.value = 1 / weight.shape[1]
        checks.assert_close(y := net.forward({"x0": x})["y"], np.full(y.shape, x.flat[0]), type)


def check_model(name, make, steps=4):
    """A bundled model's first steps give the reference's losses."""
    with tempfile.TemporaryDirectory() as folder:
        overrides = ["data@train.store_conf.batchsize=8"] if "kRecordInput" in model_path(name).read_text() else []
        trainers = [
            netconf.Trainer.from_file(model_path(name), d, folder, overrides=overrides) for d in (make(), JUDGE)
        ]
        found, expected = ([trainer.step()["loss"] for _ in range(steps)] for trainer in trainers)
    checks.assert_close(found, expected, name, checks.NET_TOLERANCE)


def check_team(make, cards, replay=True, overrides=()):
    """Workers on these GPUs take one process's steps. They are threads, so this needs no MPI."""
    rng = np.random.default_rng(0)
    feeds = [{"data": normal(rng, (8, 3, 9, 7)), "data.label": np.arange(8) % 5} for _ in range(4)]

    def results(team):
        backend = make(number=cards[team.rank], replay=replay)
        return training_results(open_learner(path, backend, team, overrides), feeds), team.sent

    with busy_job() as path:
        expected = training_results(open_learner(path, JUDGE), feeds)
        for found, sent_by_host in on_team(len(cards), results):
            assert_same_params(found, expected)
            assert bool(sent_by_host) == (len(set(cards)) < len(cards))


def team_checks(gpus):
    placings = {"one GPU": [0, 0]} | ({"GPUs through NCCL": list(range(min(gpus, 3)))} if gpus > 1 else {})
    ways = {"eager": {"replay": False}, "replayed": {}, "hybrid": {"overrides": ["deep.partition_dim=1"]}}
    return {
        f"team on {placing}, {way}": partial(check_team, cards=cards, **options)
        for placing, cards in placings.items()
        for way, options in ways.items()
    }


def all_checks(seeds):
    """Functions of `make`, by name. The layers, updaters and nets come from the tables of the tests."""

    def on_new_backend(check, draw, *key):
        return lambda make: check(draw(*key), make())

    return {
        "eager run": partial(check_run, replay=False),
        "replayed run": partial(check_run, replay=True),
        "replayed run, streamed data": partial(check_run, replay=True, resident=False),
        "replay against eager launches": check_replay_matches_eager,
        "determinism": check_determinism,
        "resume": check_resume,
        "checkpoint between CPU and GPU": check_checkpoint_moves,
        "true float32": check_true_float32,
        "long reductions": check_long_reductions,
        "NumPy layer": on_new_backend(checks.check_training, wave_case),
        **{f"precision {each}": partial(check_precision, each) for each in _MANTISSA_BITS},
        **{f"model {name}": partial(check_model, name) for name in MODELS_WITH_DATA},
        **{f"layer {type} {seed}": partial(check_layer, type, seed) for type, seed in layer_seeds(seeds)},
        **{
            f"updater {t} {s}": on_new_backend(checks.check_updater, draw_updater, t, s)
            for t in UPDATERS
            for s in range(seeds)
        },
        **{name: on_new_backend(checks.check_agreement, draw_large, name) for name in LARGE_CASES},
        **{name: on_new_backend(checks.check_training, WHOLE_NETS.get, name) for name in WHOLE_NETS},
        **{f"formulas {seed}": partial(check_formulas, seed) for seed in range(5 * seeds)},
        **{f"net {seed}": on_new_backend(checks.check_training, draw_net, seed) for seed in range(2 * seeds)},
    }
