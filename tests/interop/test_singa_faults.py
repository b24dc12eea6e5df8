"""One test for each row of the table of differences in docs/singa.md."""

from pathlib import Path

import numpy as np
import pytest

from netconf.api.evaluation import evaluate_job
from netconf.config.schema import message_class
from tests.interop.singa_files import record, write_file, write_kvfile, write_singa_checkpoint
from tests.jobs import bits, open_net, open_trainer, problems_of, write_job, write_net
from tests.support.checks import assert_close
from tests.support.jobs import JUDGE, fields, inputs, layer, open_layer

TEXT = "abcdcbadbcadacbdd"
EMBEDDING = "embedding_conf { vocab_size: 4 feature_dim: 3 }"


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def dense(name, width, sources=(), conf=""):
    return layer(name, "kInnerProduct", sources, f"innerproduct_conf {{ num_output: {width} }} {conf}")


def output_of(type, *arrays, conf=""):
    net = open_layer(type, *(each.shape for each in arrays), conf=conf, device="cpu")
    return net, net.forward({f"x{i}": each for i, each in enumerate(arrays)}, ["y"])["y"]


def windows(x, kernel, stride, pad, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in pad)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, kernel, (2, 3))[:, :, :: stride[0], :: stride[1]]


def geometry(**settings):
    return {f"{name}_{axis}": size for name, sizes in settings.items() for axis, size in zip("yx", sizes)}


def write_text_job(*hidden, steps=3, alg="kBPTT", settings=""):
    write_file("text", TEXT.encode())
    text = fields(char_rnn_conf={"path": '"text"', "batchsize": 2, "unroll_len": steps})
    layers = [
        *(layer("data", "kCharRNN", conf=f"include: {phase} unroll_len: 1 {text}") for phase in ("kTrain", "kTest")),
        layer("label", "kRNNLabel", ["data"], "unroll_conn_type: kUnrollOneToAll"),
        layer("embed", "kEmbedding", ["data"], f"unroll_conn_type: kUnrollOneToAll {EMBEDDING}"),
        *hidden,
        dense("scores", 4),
        layer("loss", "kSoftmaxLoss", ["scores", "label"]),
    ]
    return write_net(f"unroll_len: {steps} {''.join(layers)}", f"train_one_batch {{ alg: {alg} }} {settings}")


def gru(name):
    return layer(name, "kGRU", conf="gru_conf { dim_hidden: 3 }")


def assert_true_gradients_on_text(steps=3):
    """Each parameter's gradient is the slope of the loss that a step reports."""
    ids, trainer = np.arange(2 * steps) % 4, open_trainer("updater.learning_rate.base_lr=0", device=JUDGE)
    feed, h = {"data": ids[:, None], "label": ids[::-1]}, 1e-6
    for param in trainer.net.params.values():
        start, direction, losses = param.value, normal(*param.shape).astype(float), []
        for distance in (h, -h, 0):
            param.value = start + distance * direction
            losses.append(trainer.step(feed)["loss"])
        slope = (losses[0] - losses[1]) / (2 * h)
        assert np.vdot(param.gradient, direction) == pytest.approx(slope, rel=1e-5, abs=1e-8), param.name


def test_b1_the_last_checkpoint_has_the_last_update():
    write_job()
    stepped = open_trainer()
    for _ in range(6):
        stepped.step()
    saved = bits(open_trainer().run()["checkpoint"])
    assert all(saved[name] == param.value.tobytes() for name, param in stepped.net.params.items())


@pytest.mark.parametrize("name", ["w", "0#w"])
def test_b2_share_from_takes_either_name(name):
    owner, alias = 'param { name: "w" }', f'param {{ name: "alias" share_from: "{name}" }}'
    net = open_net(write_net(inputs(x=(2, 3)) + dense("a", 3, conf=owner) + dense("b", 3, conf=alias)))
    net.params["w"].value = normal(3, 3)
    np.testing.assert_array_equal(net.params["alias"].value, normal(3, 3))


def test_b3_a_gru_has_the_true_gradient_through_time():
    write_text_job(gru("gru"))
    assert_true_gradients_on_text()


@pytest.mark.parametrize(("steps", "alg"), [(3, "kBPTT"), (1, "kBP")])
def test_b4_stacked_grus_have_the_true_gradient_and_keep_none_between_steps(steps, alg):
    write_text_job(gru("lower"), gru("upper"), steps=steps, alg=alg)
    assert_true_gradients_on_text(steps)
    trainer, gradients = open_trainer("updater.learning_rate.base_lr=0"), []
    for _ in range(2):
        trainer.step({"data": np.ones((2 * steps, 1)), "label": np.ones(2 * steps)})
        gradients.append(trainer.net.layers["lower"].params[0].gradient)
    assert gradients[0].any() and np.array_equal(*gradients)


def test_b5_an_unrolled_net_keeps_all_gradients_and_is_tested_and_saved_under_kbp():
    write_text_job(alg="kBP", settings="train_steps: 3 test_freq: 1 test_steps: 1 checkpoint_freq: 1")
    assert_true_gradients_on_text()
    summary = open_trainer().run()
    assert summary["test"]["loss"] > 0 and len(list(Path(summary["run"]).glob("step-*"))) == 4


def test_b5_an_unrolled_convolution_sums_its_gradient_over_time():
    layers = inputs(x=(6, 1, 3, 3)) + layer("conv", "kConvolution", conf="convolution_conf { num_filters: 2 }")
    net = open_net(write_net(f"unroll_len: 3 {layers}"), phase="train")
    x = normal(3 * 6, 1, 3, 3)
    net.backward({"conv": np.ones_like(net.forward({"x": x})["conv"])})
    assert_close(net.params["conv.weight"].gradient[0], x.sum(0).ravel())


def test_b6_a_window_past_the_end_of_the_text_reads_on_from_its_start():
    net = open_net(write_text_job(steps=5), phase="train")
    last = [net.forward(outputs=["data"])["data"] for _ in range(2)][-1].reshape(5, 2)
    assert "".join("abcd"[int(i)] for i in last[:, 1]) == TEXT[13:] + TEXT[0]


def test_b7_convolution_and_pooling_take_unequal_axes_and_padding():
    x, shape = normal(2, 2, 6, 7), {"kernel": (3, 2), "stride": (1, 2), "pad": (1, 0)}
    net, y = output_of("kConvolution", x, conf=fields(convolution_conf={"num_filters": 3} | geometry(**shape)))
    weight = net.layers["y"].params[0].value.reshape(3, 2, 3, 2)
    assert_close(y, np.einsum("nchwij,fcij->nfhw", windows(x, **shape), weight))
    _, y = output_of("kPooling", x, conf=fields(pooling_conf={"pool": "AVG"} | geometry(**shape)))
    assert_close(y, windows(x, **shape).mean((4, 5)))


def test_b8_cpooling_keeps_its_axes_apart():
    x, shape = normal(2, 2, 6, 7), {"kernel": (3, 3), "stride": (1, 2), "pad": (0, 1)}
    net, y = output_of("kCPooling", x, conf=fields(pooling_conf={"pool": "MAX"} | geometry(**shape)))
    assert_close(y, windows(x, **shape, fill=-np.inf).max((4, 5)))
    assert_close(net.backward({"y": np.ones_like(y)})["x0"], (x[..., None] == y.ravel()).sum(-1))


def test_b9_only_the_first_of_tied_maxima_gets_the_gradient():
    net, y = output_of("kPooling", np.ones((1, 1, 2, 2)), conf="pooling_conf { pool: MAX kernel: 2 }")
    assert net.backward({"y": y})["x0"].ravel().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("type", ["kBM", "kCudnnBM"])
def test_b10_batch_normalisation_trains_and_its_statistics_neither_jump_nor_decay(type):
    write_job(layer("bm", type))
    trainers = [open_trainer(f"updater.weight_decay={decay}") for decay in (0, 10)]
    x = 5 + 2 * normal(8, 1, 4, 4)
    for trainer in trainers:
        trainer.step({"data": x, "label": np.arange(8) % 3})
    (scale, _, mean, variance), (_, _, *decayed) = ([p.value for p in t.net.layers["bm"].params] for t in trainers)
    assert scale != 1 and 0 < mean < x.mean() / 2 and [mean, variance] == decayed
    assert_close(output_of(type, x)[1], (x - x.mean()) / np.sqrt(x.var() + 1e-5))


def test_b11_softmax_has_a_gradient():
    net, y = output_of("kSoftmax", normal(2, 5))
    dy = normal(5, 2).T
    assert_close(net.backward({"y": dy})["x0"], y * (dy - (y * dy).sum(1, keepdims=True)))


def test_b12_activation_stanh():
    _, y = output_of("kActivation", x := normal(2, 5), conf="activation_conf { type: STANH }")
    assert_close(y, 1.7159047 * np.tanh(0.66666667 * x))


def test_b13_share_src_blobs_leaves_the_gradient_alone():
    net, y = output_of("kActivation", normal(2, 5), conf="share_src_blobs: true activation_conf { type: SIGMOID }")
    assert_close(net.backward({"y": np.full_like(y, 3)})["x0"], 3 * y * (1 - y))


def test_b14_bias_term_negative_slope_and_unnamed_params():
    x = normal(2, 1, 3, 3)
    for type, conf in (
        ("kInnerProduct", "innerproduct_conf { num_output"),
        ("kConvolution", "convolution_conf { num_filters"),
    ):
        net, y = output_of(type, x, conf=f"{conf}: 2 bias_term: false }} param {{ }}")
        (weight,) = net.params.values()
        assert_close(y.reshape(2, 2), x.reshape(2, 9) @ weight.value.T)
        assert len(open_layer(type, x.shape, conf=f"{conf}: 2 }} param {{ }} param {{ }}").params) == 2
    assert_close(output_of("kReLU", x, conf="relu_conf { negative_slope: 0.5 }")[1], np.maximum(x, x / 2))


def test_b15_concate_joins_unequal_sizes():
    parts = normal(2, 3), normal(2, 5)
    _, y = output_of("kConcate", *parts, conf="concate_conf { concate_dim: 1 num_concates: 2 }")
    np.testing.assert_array_equal(y, np.hstack(parts))


def test_b16_each_reader_of_a_slice_gets_its_own_part():
    readers = layer("left", "kDummy", ["cut"]) + layer("right", "kDummy", ["cut"])
    write_net(inputs(x=(2, 4)) + layer("cut", "kSlice", conf="slice_conf { slice_dim: 1 num_slices: 2 }") + readers)
    out = open_net().forward({"x": normal(2, 4)})
    np.testing.assert_array_equal(np.hstack([out["left"], out["right"]]), normal(2, 4))


def first_change(*settings):
    write_job(settings="")
    trainer = open_trainer(*(f"updater.{each}" for each in settings), "updater.learning_rate.base_lr=1", device=JUDGE)
    trainer.step()
    bias = trainer.net.params["fc.bias"]
    return -bias.value, bias.gradient


def test_b17_adagrad_reads_delta():
    change, gradient = first_change("type=kAdaGrad", "delta=4")
    assert change == pytest.approx(gradient / np.sqrt(gradient**2 + 4))


@pytest.mark.parametrize("type", ["kAdam", "kAdamMax", "kAdaDelta"])
def test_b18_every_updater_clips(type):
    change, gradient = first_change(f"type={type}", "delta=1", "clip_low=-1e-5", "clip_high=1e-5")
    assert np.abs(gradient).min() > 1e-3 and 0 < np.abs(change).max() <= 1e-5


def test_b19_a_job_is_tested_alone_and_generates():
    write_file("vocabulary", b"abc")
    noise = 'rnn_dummy_conf { shape: 1 integer: true low: 0 high: 1 dynamic_srclayer: "best" }'
    layers = [
        layer("data", "kRNNDummy", conf=noise),
        layer("next", "kEmbedding", conf='embedding_conf { vocab_size: 3 feature_dim: 3 } param { name: "w" }'),
        layer("best", "kArgSort"),
        layer("spell", "kCharRNNOutput", conf='char_rnn_conf { vocab_path: "vocabulary" }'),
    ]
    write_singa_checkpoint("weights", {"0#w": np.roll(np.eye(3), 1, axis=1)})
    write_net("".join(layers), 'test_steps: 7 checkpoint_path: "weights"')
    assert evaluate_job("job.conf", device="cpu")["text"] == "bcabcab"


def test_b20_mirror_without_a_crop_flips_whole_images():
    _, y = output_of("kImagePreprocess", x := normal(32, 2, 3, 3), conf="rgbimage_conf { mirror: true }")
    kept, flipped = ((y == each).all((1, 2, 3)) for each in (x, x[..., ::-1]))
    assert (kept ^ flipped).all() and kept.any() and flipped.any()


def test_b21_klabel_feeds_a_loss_from_a_shards_folder():
    images = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)
    write_kvfile("shard/shard.dat", [message_class("Record")(image=record(x, i)) for i, x in enumerate(images)])
    layers = [
        layer("data", "kShardData", conf='sharddata_conf { path: "shard" batchsize: 2 }'),
        layer("label", "kLabel", ["data"]),
        layer("image", "kMnist", ["data"]),
        layer("loss", "kSoftmaxLoss", ["image", "label"]),
    ]
    expected = np.log(np.exp(np.arange(4)).sum()) - 0.5
    assert open_net(write_net("".join(layers))).forward()["loss"] == pytest.approx(expected)


def test_b22_accuracy_ignores_the_losss_scale():
    write_job()
    plain, scaled = (open_trainer(f"loss.softmaxloss_conf.scale={scale}").step() for scale in (1, 3))
    assert scaled == pytest.approx({"loss": 3 * plain["loss"], "accuracy": plain["accuracy"]}) and plain["accuracy"]


@pytest.mark.parametrize("k", [1, 3])
def test_b22_an_rbms_squared_error_is_not_divided(k):
    conf = "rbm_conf { hdim: 2 }"
    visible = layer("vis", "kRBMVis", ["x", "hid"], f'{conf} param {{ name: "w" init {{ type: kConstant value: 0 }} }}')
    hidden = layer("hid", "kRBMHid", ["vis"], f'{conf} param {{ name: "alias" share_from: "w" }}')
    write_net(inputs(x=(3, 4)) + visible + hidden, f"train_one_batch {{ alg: kCD cd_conf {{ cd_k: {k} }} }}")
    assert open_trainer().step({"x": np.ones((3, 4))})["loss"] == pytest.approx(4 * 0.5**2)


def test_b23_csv_output_with_a_backend_writes_text():
    write_file("in.csv", b"1,0.5,2\n0,3,4\n")
    source = layer("data", "kCSVInput", conf='store_conf { backend: "textfile" path: "in.csv" batchsize: 2 shape: 2 }')
    write_net(source + layer("out", "kCSVOutput", conf='store_conf { backend: "textfile" path: "out.csv" }'))
    assert evaluate_job("job.conf", device="cpu")["test"] == {}
    assert Path("out.csv").read_text() == "1,0.500000,2.000000\n0,3.000000,4.000000\n"


def test_b24_a_shifted_source_is_zero_at_first():
    write_text_job(layer("late", "kDummy", ["embed"], "unroll_conn_type: kUnrollOneToOne shift: 1"))
    out = open_net().forward(outputs=["embed", "late"])
    np.testing.assert_array_equal(out["late"], np.vstack([np.zeros((2, 3)), out["embed"][:-2]]))


def test_b25_a_step_0_checkpoint_loads():
    write_singa_checkpoint("start", {"0#fc.bias": [1, 2, 3]}, version=0)
    assert open_net(write_job(), weights="start").params["fc.bias"].value.tolist() == [1, 2, 3]


def assert_runs_as_one_process(capsys, *settings, named):
    write_job()
    alone = bits(open_trainer().run()["checkpoint"])
    assert "one process" not in capsys.readouterr().err
    assert bits(open_trainer(*settings).run()["checkpoint"]) == alone
    note = f"The job asks for a cluster ({named}); it runs as one process, on the same global batch."
    assert capsys.readouterr().err.count(note) == 1


def test_b26_several_workers_run_as_one_on_the_global_batch(capsys):
    settings = "cluster.nworkers_per_group=2", "data@train.store_conf.batchsize=[5, 3]"
    assert_runs_as_one_process(capsys, *settings, named="nworkers_per_group: 2")


def test_b27_partition_dim_changes_no_value(capsys):
    assert_runs_as_one_process(capsys, "fc.partition_dim=1", named="partition_dim: 1")


def test_b28_a_misspelt_source_is_an_error():
    write_job()
    assert "did you mean 'fc'?" in problems_of(open_trainer, "loss.srclayers=[fcc, data]")[0]


@pytest.mark.parametrize(
    "first", [layer("relu", "kReLU"), layer("pool", "kPooling", conf="pooling_conf { kernel: 2 }")]
)
def test_b29_a_layer_without_parameters_may_follow_the_input(first):
    write_job(first)
    trainer = open_trainer("train_steps=30")
    assert trainer.test()["loss"] > trainer.run()["test"]["loss"]


def test_b30_lrn_takes_fewer_channels_than_its_window():
    _, y = output_of("kLRN", x := normal(2, 2, 3, 3), conf="lrn_conf { local_size: 5 alpha: 2 beta: 0.75 knorm: 1 }")
    assert_close(y, x * (1 + 2 / 5 * (x**2).sum(1, keepdims=True)) ** -0.75)
