"""The benchmark is worth something only if PyTorch is given the same net."""

import math

import numpy as np
import pytest

import netconf
from tools.bench.comparison import losses_agree
from tools.bench.variants import VARIANTS
from tools.bench.workload import NETS, Workload, random_batch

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
}
"""


@pytest.fixture
def torch_step():
    pytest.importorskip("torch")
    from tools.bench import torch_step

    return torch_step


@pytest.mark.parametrize("variant", ["eager", "eager channels-last"])
@pytest.mark.parametrize("sizes", ["8", "8, 7", "7, 8, 7"])
def test_pytorch_trains_every_layer_type_as_netconf_does(torch_step, tmp_path, sizes, variant):
    (path := tmp_path / "job").write_text(EVERY_LAYER.replace("SIZES", sizes))
    workload = Workload(str(path)).at_fixed_rate().without_dropout()
    trainer = netconf.Trainer.from_file(path, device="reference", overrides=workload.overrides)
    step, batch = torch_step.make_step(workload, VARIANTS[variant]), random_batch(trainer.net)

    for _ in range(3):
        assert step() == pytest.approx(trainer.step(batch)["loss"], rel=1e-4)
    for param, weight in step.model.weights.items():
        theirs = weight.detach().numpy().reshape(param.shape)
        np.testing.assert_allclose(theirs, trainer.net.params[param.name].value, atol=1e-4, err_msg=param.name)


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
