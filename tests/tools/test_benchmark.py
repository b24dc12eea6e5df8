"""The benchmark is worth something only if PyTorch is given the same net."""

import math
import time

import numpy as np
import pytest

import netconf
from tools.bench.comparison import compare, losses_agree
from tools.bench.contender import Contender
from tools.bench.summary import as_text
from tools.bench.variants import VARIANTS
from tools.bench.workload import ALL_NETS, NETS, UNSEEN_NETS, Workload, random_batch

EVERY_LAYER = """
updater { momentum: 0.9 weight_decay: 0.05 clip_low: -0.3 clip_high: 0.2 learning_rate { base_lr: 0.1 warmup: 2 } }
neuralnet {
  layer { name: "data" type: kRecordInput store_conf { path: "absent.npz" batchsize: 6 shape: [4, SIZES] } }
  layer { name: "conv" type: kConvolution param { lr_scale: 0.5 } param { lr_scale: 2 wd_scale: 0 }
          convolution_conf { num_filters: 6 kernel: 3 pad: 2 dilation: 2 group: 2 } }
  layer { name: "norm" type: kBatchNorm }
  layer { name: "relu" type: kReLU }
  layer { name: "lrn" type: kLRN lrn_conf { local_size: 3 alpha: 0.5 knorm: 2 } }
  layer { name: "max" type: kPooling pooling_conf { pool: MAX kernel: 3 convention: CEIL_INSIDE } }
  layer { name: "avg" type: kPooling srclayers: "lrn" pooling_conf { pool: AVG kernel: 3 convention: FULL } }
  layer { name: "leaky" type: kReLU srclayers: "max" relu_conf { negative_slope: 0.1 } }
  layer { name: "sum" type: kEltwise srclayers: ["avg", "max", "leaky"] eltwise_conf { coeff: [1, -0.5, 2] } }
  layer { name: "sigmoid" type: kSigmoid }
  layer { name: "lp" type: kPooling srclayers: "relu" pooling_conf { pool: LP kernel: 3 convention: FULL } }
  layer { name: "product" type: kEltwise srclayers: ["sigmoid", "lp"] eltwise_conf { operation: PROD } }
  layer { name: "joined" type: kConcate srclayers: ["product", "max"] concate_conf { concate_dim: 1 } }
  layer { name: "padded" type: kCudnnPool pooling_conf { pool: AVG kernel: 3 pad: 1 stride: 1 } }
  layer { name: "fixed" type: kBatchNorm frozen: true }
  layer { name: "encode" type: kInnerProduct innerproduct_conf { num_output: 12 } }
  layer { name: "tanh" type: kTanh }
  layer { name: "drop" type: kDropout }
  layer { name: "first" type: kInnerProduct innerproduct_conf { num_output: 12 } param { name: "w" } }
  layer { name: "stanh" type: kSTanh }
  layer { name: "second" type: kInnerProduct innerproduct_conf { num_output: 12 transpose: true }
          param { share_from: "w" } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["second", "data"] }
  layer { name: "accuracy" type: kAccuracy srclayers: ["second", "data"] }
  layer { name: "global" type: kPooling srclayers: "joined" pooling_conf { pool: AVG global_pool: true } }
  layer { name: "named" type: kActivation activation_conf { type: TANH } }
  layer { name: "softmax" type: kSoftmax }
  layer { name: "side" type: kSoftmaxLoss srclayers: ["softmax", "data"] softmaxloss_conf { scale: 0.3 } }
  layer { name: "prelu" type: kPReLU srclayers: "conv" }
  layer { name: "prelu_last" type: kPReLU prelu_conf { format: "NHWC" } }
  layer { name: "prelu_shared" type: kPReLU prelu_conf { channel_shared: true } }
  layer { name: "gelu" type: kGELU }
  layer { name: "total" type: kPooling pooling_conf { pool: SUM kernel: 2 } }
  layer { name: "layer_norm" type: kLayerNorm layernorm_conf { axis: 2 } }
  layer { name: "silu" type: kSiLU }
  layer { name: "length" type: kPooling pooling_conf { pool: LP global_pool: true } }
  layer { name: "leakier" type: kLeakyReLU }
  layer { name: "flat" type: kFlatten }
  layer { name: "distance" type: kMSELoss srclayers: ["flat", "guess"] }
  layer { name: "guess" type: kInnerProduct srclayers: "stanh" innerproduct_conf { num_output: 6 } }
}
"""

RECURRENT = """
train_one_batch { alg: kBPTT }
updater { type: kRMSProp rmsprop_conf { rho: 0.9 } weight_decay: 0.01 clip_low: -0.1 clip_high: 0.1
          learning_rate { base_lr: 0.01 } }
neuralnet {
  unroll_len: 4
  layer { name: "label" type: kInput input_conf { shape: 3 } }
  layer { name: "data" type: kInput input_conf { shape: [3, 1] } }
  layer { name: "coded" CODING }
  layer { name: "lower" type: kGRU gru_conf { dim_hidden: 6 } }
  layer { name: "upper" type: kGRU gru_conf { dim_hidden: 5 bias_term: false } }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 7 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "label"] }
}
"""

LSTMS = """
updater { UPDATER weight_decay: 0.1 learning_rate { base_lr: 0.01 } }
neuralnet {
  layer { name: "label" type: kInput input_conf { shape: 12 } }
  layer { name: "keep" type: kFill fill_conf { shape: [4, 3] value: 1 } }
  layer { name: "data" type: kInput input_conf { shape: [4, 3] } }
  layer { name: "coded" type: kEmbedding embedding_conf { vocab_size: 7 feature_dim: 4 keep_shape: true } }
  layer { name: "lower" type: kLSTM srclayers: ["coded", "keep"] recurrent_conf { num_output: 6 } }
  layer { name: "upper" type: kLSTM srclayers: ["lower", "keep"] recurrent_conf { num_output: 5 } }
  layer { name: "rows" type: kReshape reshape_conf { shape: [12, 5] } }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 7 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "label"] }
}
"""

DECONVOLUTION = """
updater { momentum: 0.9 learning_rate { base_lr: 0.01 } }
neuralnet {
  layer { name: "label" type: kInput input_conf { shape: 3 } }
  layer { name: "data" type: kInput input_conf { shape: [3, 2, SIZES] } }
  layer { name: "conv" type: kConvolution convolution_conf { num_filters: 4 kernel: 1 } }
  layer { name: "spread" type: kDeconvolution
          convolution_conf { num_filters: 6 kernel: 3 stride: 2 pad: 1 dilation: 2 group: 2 } }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 7 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "label"] }
}
"""


@pytest.fixture
def torch_step():
    pytest.importorskip("torch")
    from tools.bench import torch_step

    return torch_step


def assert_trains_alike(torch_step, workload, variant="eager"):
    from tools.bench.torch_recurrent import StackedLSTM

    workload = workload.at_fixed_rate().with_negligible_delta().without_dropout()
    trainer = netconf.Trainer.from_file(workload.path, device="reference", overrides=workload.overrides)
    step, batch = torch_step.make_step(workload, VARIANTS[variant]), random_batch(trainer.net)

    for _ in range(3):
        assert step() == pytest.approx(trainer.step(batch)["loss"], rel=1e-4)
    for owners, weight in step.model.weights.items():
        stack = StackedLSTM.stack if owners[0].layer.type == "kLSTM" else np.concatenate
        ours = stack([trainer.net.params[owner.name].value for owner in owners])
        np.testing.assert_allclose(weight.detach().numpy().reshape(ours.shape), ours, atol=1e-4, err_msg=owners[0].name)


@pytest.mark.parametrize("variant", ["eager", "eager channels-last"])
@pytest.mark.parametrize("sizes", ["8", "8, 7", "7, 8, 7"])
def test_pytorch_trains_every_layer_type_as_netconf_does(torch_step, tmp_path, sizes, variant):
    (path := tmp_path / "job").write_text(EVERY_LAYER.replace("SIZES", sizes))
    assert_trains_alike(torch_step, Workload(str(path)), variant)


@pytest.mark.parametrize(
    "coding",
    ["type: kOneHot onehot_conf { vocab_size: 7 }", "type: kEmbedding embedding_conf { vocab_size: 7 feature_dim: 4 }"],
)
def test_pytorch_trains_a_recurrent_net_as_netconf_does(torch_step, tmp_path, coding):
    (path := tmp_path / "job").write_text(RECURRENT.replace("CODING", coding))
    assert_trains_alike(torch_step, Workload(str(path)))


@pytest.mark.parametrize("draws", [1, 2])
def test_pytorch_trains_an_rbm_as_netconf_does_given_the_same_samples(torch_step, monkeypatch, draws):
    monkeypatch.setattr("netconf.plan.random.RandomStream.uniform", lambda *_: 0.5)
    monkeypatch.setattr("torch.rand_like", lambda like: like.new_full(like.shape, 0.5))
    small = ["neuralnet.layer[0].input_conf.shape=[5, 12]", *(f"neuralnet.layer[{i}].rbm_conf.hdim=9" for i in (1, 2))]
    settings = [f"train_one_batch.cd_conf.cd_k={draws}", "updater.weight_decay=0.1"]
    assert_trains_alike(torch_step, Workload(str(ALL_NETS["rbm"]), [*small, *settings]))


def test_a_variant_that_does_not_compile_is_left_out_with_a_note(torch_step, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    result = compare("rbm", seconds=0, rounds=1)
    assert result["losses_agree"] and list(result["variants_ms"]) == ["eager", "eager channels-last"]
    assert "Left out of rbm: compiled channels-last, as torch.compile failed" in as_text([result])


def test_a_contender_that_hangs_is_killed_at_the_deadline(monkeypatch, tmp_path):
    (tmp_path / "hanging.py").write_text("import time; time.sleep(60)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    start = time.monotonic()
    with (
        pytest.raises(netconf.RunError, match="in time"),
        Contender("hanging", "it", {"threads": 1}, start + 0.2) as it,
    ):
        it.call("prepare")
    assert time.monotonic() < start + 30


def test_a_layer_type_without_a_pytorch_form_is_refused_by_name(torch_step, monkeypatch):
    from tools.bench.torch_layers import TRANSLATORS

    monkeypatch.delitem(TRANSLATORS, "kReLU")
    with pytest.raises(netconf.InputError, match=r"relu1.*no PyTorch form of kReLU"):
        torch_step.make_step(Workload(str(NETS["lenet"])), VARIANTS["eager"])


@pytest.mark.parametrize("name", NETS)
def test_each_net_is_fed_data_and_labels(name):
    assert random_batch(Workload(str(NETS[name])).untrained_net()).keys() == {"data", "label"}


@pytest.mark.parametrize(
    ("theirs", "agree"),
    [([2.30001, 2.201], True), ([2.31, 2.2], False), ([2.3, 2.3], False), ([2.3, math.nan], False)],
)
def test_losses_must_start_and_stay_together(theirs, agree):
    assert losses_agree([2.3, 2.2], theirs, "float32") == agree


@pytest.mark.parametrize("updater", ["type: kAdam bias_correction: true delta_outside_root: true", "type: kAdamW"])
def test_pytorch_trains_lstms_with_adam_as_netconf_does(torch_step, tmp_path, updater):
    (path := tmp_path / "job").write_text(LSTMS.replace("UPDATER", updater))
    assert_trains_alike(torch_step, Workload(str(path)))


def test_an_lstm_that_resets_its_state_is_refused(torch_step, tmp_path):
    (path := tmp_path / "job").write_text(LSTMS.replace("UPDATER", ""))
    with pytest.raises(netconf.InputError, match="kFill of 1"):
        torch_step.make_step(Workload(str(path), ["keep.fill_conf.value=0"]), VARIANTS["eager"])


@pytest.mark.parametrize("name", UNSEEN_NETS)
def test_each_unseen_net_has_a_pytorch_form(torch_step, name):
    assert torch_step.make_step(Workload(str(UNSEEN_NETS[name])), VARIANTS["eager"]).model.weights


@pytest.mark.parametrize("sizes", ["3", "3, 2", "2, 3, 2"])
def test_pytorch_trains_a_deconvolution_as_netconf_does(torch_step, tmp_path, sizes):
    (path := tmp_path / "job").write_text(DECONVOLUTION.replace("SIZES", sizes))
    assert_trains_alike(torch_step, Workload(str(path)), "eager channels-last")
