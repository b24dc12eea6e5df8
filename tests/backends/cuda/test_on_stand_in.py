"""The real back end against the stand-in device."""

import logging

import numpy as np
import pytest

import netconf
from netconf.api.models import model_path
from netconf.backends.cuda import convolution, lowering
from netconf.backends.cuda.blas import Blas
from netconf.backends.cuda.inlet import Inlet
from netconf.plan.expr import points
from netconf.plan.ops import Map
from netconf.plan.tensor import Tensor
from netconf.train.learner import TrainingPass
from tests.support import gpu_checks
from tests.support.jobs import open_layer, open_trainer
from tests.support.numpy_layer import wave_case
from tests.support.stand_in import stand_in_backend
from tests.support.stand_in.runtime import Misuse, Stream
from tools.bench.workload import NETS

CHECKS = gpu_checks.all_checks(seeds=1) | gpu_checks.team_checks(gpus=3)


@pytest.mark.parametrize("name", CHECKS)
def test_check(name):
    CHECKS[name](stand_in_backend)


def steady_counts(trainer, gpu, steps=5):
    """What some steps ask of the device once they are warm, when nobody reads their metrics."""
    for _ in range(2):
        trainer.step()
    gpu.counts.clear()
    for _ in range(steps):
        trainer._learner.advance({})
    return gpu.counts


@pytest.mark.parametrize("resident", [True, False])
def test_a_step_is_one_graph_and_copies_nothing_back(resident):
    backend = stand_in_backend()
    if not resident:
        backend.holds_data = lambda buffer: False
    counts = steady_counts(netconf.Trainer.from_file(model_path("mlp"), backend), backend.device.cuda)
    assert counts["graph launches"] == counts["copy to the device"] == 5
    assert counts["copy to the host"] == counts["allocation"] == counts["bytes from pages"] == 0
    assert counts["a launch"] == counts["copy to the device"] + counts["copy on the device"]
    assert (counts["bytes from pinned memory"] < 5 * 64 * 28 * 28) == resident


def test_the_whole_update_is_one_kernel():
    trainer = netconf.Trainer.from_file(model_path("resnet"), "reference")
    plan = trainer._learner._compiled().plan
    groups = [group for group in lowering.group_maps(lowering.gpu_ops(plan, "FLOAT32")) if isinstance(group, list)]
    (update,) = [group for group in groups if any(op.origin.part == "update" for op in group)]
    learned = {param.tensor.buffer for param in trainer.net.params.values() if param.trained}
    assert learned <= set().union(*(op.writes for op in update))


@pytest.mark.parametrize("net", ["alexnet", "mobilenet", "resnet20"])
def test_no_thread_is_left_with_a_long_loop(net):
    learner = netconf.Trainer.from_file(NETS[net], "reference")._learner
    plan = TrainingPass(learner.graph, {}, learner.updater).plan
    maps = [op for op in lowering.gpu_ops(plan, "FLOAT32") if isinstance(op, Map)]
    assert max(points(node.args[1:]) for op in maps for node in op.nodes if node.op == "reduce") <= 256


def test_first_values_and_dropout_masks_are_the_cpus():
    x = np.ones((5, 7, 3, 2))
    masks = [open_layer("kDropout", x.shape, device=d).forward({"x0": x})["y"] for d in (stand_in_backend(), "cpu")]
    np.testing.assert_array_equal(*masks)
    nets = [netconf.Net.from_file(model_path("lenet"), device=device) for device in (stand_in_backend(), "cpu")]
    gpu_checks.assert_same_bits(*({name: p.value for name, p in net.params.items()} for net in nets))


@pytest.mark.parametrize("precision", ["TF32", "BF16"])
def test_lower_precision_takes_effect(precision):
    with pytest.raises(AssertionError):
        gpu_checks.check_true_float32(lambda: stand_in_backend(precision=precision))


def test_a_numpy_layers_copy_is_reported_once(caplog):
    case = wave_case()
    trainer = open_trainer(case.job, stand_in_backend())
    with caplog.at_level(logging.INFO, "netconf"):
        trainer.step(case.feeds[0])
        trainer.net.forward(case.feeds[0])
    assert caplog.text.count("'wave' runs in NumPy") == 1


def test_the_choice_of_a_convolutions_plan_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("NETCONF_CACHE", str(tmp_path))
    timed, seconds = [], convolution.Convolver._seconds
    monkeypatch.setattr(convolution.Convolver, "_seconds", lambda *args: timed.append(1) or seconds(*args))
    for _ in range(2):
        net = open_layer(
            "kConvolution", (1, 2, 5, 5), conf="convolution_conf { num_filters: 3 }", device=stand_in_backend()
        )
        net.forward({"x0": np.ones((1, 2, 5, 5))})
        assert len(timed) == 2  # the stand-in's plans for true float32


def test_running_out_of_memory_names_a_batch_that_fits():
    def step(batch):
        overrides = [f"data@train.store_conf.batchsize={batch}"]
        return netconf.Trainer.from_file(
            model_path("lenet"), stand_in_backend(memory=6 * 10**7), overrides=overrides
        ).step()

    with pytest.raises(
        netconf.InputError, match=r"needs [\d.]+ GB of GPU memory.*batch size of (\d+) would fit"
    ) as caught:
        step(4000)
    assert np.isfinite(step(int(str(caught.value).split("size of ")[1].split()[0]))["loss"])


class TestTheChecksCatch:
    """Each of these breaks the back end on purpose."""

    def fails(self, **options):
        with pytest.raises((AssertionError, netconf.RunError)):
            gpu_checks.check_run(stand_in_backend, replay=True, **options)

    def test_a_swapped_pointer_in_a_product(self, monkeypatch):
        def swapped(self, op, lower=Blas.lower):
            launch = lower(self, op)
            return launch._replace(buffers=[launch.buffers[i] for i in (0, 2, 1)])

        monkeypatch.setattr(Blas, "lower", swapped)
        self.fails()

    def test_a_swapped_pointer_in_a_kernel(self, monkeypatch):
        def swapped(maps, write_kernel=lowering.write_kernel):
            kernel = write_kernel(maps)
            alike = [
                i for i, buffer in enumerate(kernel.buffers) if buffer.size == 8 * 8 * 9 * 7
            ]  # so nothing overruns
            if len(alike) == 2:
                kernel.buffers[alike[0]], kernel.buffers[alike[1]] = kernel.buffers[alike[1]], kernel.buffers[alike[0]]
            return kernel

        monkeypatch.setattr(lowering, "write_kernel", swapped)
        self.fails()

    def test_a_wrong_stride(self, monkeypatch):
        monkeypatch.setattr(convolution, "Tensor", type("ChannelsFirst", (), {"new": Tensor.row_major}))
        self.fails()

    def test_a_frozen_learning_rate(self, monkeypatch):
        def frozen(self, tensor, values, write=Inlet.write, first={}):  # noqa: B006
            is_rate = tensor.shape == () and tensor.buffer.dtype == "float32"
            write(self, tensor, first.setdefault(tensor, values) if is_rate else values)

        monkeypatch.setattr(Inlet, "write", frozen)
        self.fails()

    def test_a_missing_wait_for_the_batch(self, monkeypatch):
        monkeypatch.setattr(Stream, "wait_event", lambda self, event: None)
        self.fails(resident=False)

    @pytest.mark.parametrize("misuse", [lambda device: device.allocate(4), lambda device: device.stream.synchronize()])
    def test_an_allocation_or_wait_inside_a_capture(self, monkeypatch, misuse):
        def misusing(self, *args, enqueue=lowering.Lowerer._enqueue_kernel):
            misuse(self._device)
            enqueue(self, *args)

        monkeypatch.setattr(lowering.Lowerer, "_enqueue_kernel", misusing)
        with pytest.raises(Misuse, match="inside a capture"):
            gpu_checks.check_run(stand_in_backend, replay=True)
