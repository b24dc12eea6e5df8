"""What NVIDIA's own libraries can tell without a GPU: that the kernels compile, and the convolutions have plans."""

import json
import re
from types import SimpleNamespace

import pytest

import netconf
from netconf.api.models import model_path
from netconf.backends.cuda.blas import SIGNATURES
from netconf.backends.cuda.convolution import Convolver
from netconf.backends.cuda.device import compile_source
from netconf.backends.cuda.libraries import load_toolkit
from netconf.backends.cuda.lowering import gpu_ops, group_maps
from netconf.backends.cuda.source import write_kernel, write_module
from netconf.backends.reference.backend import ReferenceBackend
from netconf.plan.ops import Convolution
from tests.support import checks, gpu_checks
from tests.support.jobs import MODELS_WITH_DATA
from tests.support.layer_cases import draw_layer, layer_seeds
from tests.support.updater_cases import UPDATERS, draw_updater
from tools.bench.workload import NETS

pytest.importorskip("cudnn", reason="needs the gpu extra")

# A made-up description of an H100, which cuDNN accepts in place of a device.
DEVICE = {
    "deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536,
    "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2147483647, 65535, 65535], "regsPerBlock": 65536, "totalGlobalMem": 85029158912,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 52428800, "supportCoopLaunch": 1,
    "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0, "driverVer": 13000, "deviceName": "NVIDIA H100 80GB HBM3",
}  # fmt: skip


class Collector(ReferenceBackend):
    """Keeps the plans that it is given."""

    def __init__(self):
        super().__init__()
        self.plans = []

    def holds_data(self, buffer):
        return True

    def compile(self, plan):
        self.plans.append(plan)
        return super().compile(plan)


def small_plans():
    """Those of every layer and updater in the tables, and of a whole run."""
    collector = Collector()
    for type, seed in layer_seeds(2):
        checks.layer_results(draw_layer(type, seed), collector)
    for type in UPDATERS:
        checks.check_updater(draw_updater(type, 0), collector, steps=1)
    gpu_checks.check_long_reductions(lambda: collector)
    with gpu_checks.busy_job() as path:
        gpu_checks.trained(path, collector, steps=1)
    return collector.plans


def training_plans(paths):
    collector = Collector()
    for path in paths:
        netconf.Trainer.from_file(path, collector)._learner._compiled()
    return collector.plans


@pytest.fixture(scope="module")
def toolkit():
    return SimpleNamespace(**dict(zip(("nvrtc", "cublas", "cudnn"), load_toolkit())))


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_kernel_compiles_without_float64(toolkit, architecture):
    models = training_plans(map(model_path, MODELS_WITH_DATA))
    ops = [*(gpu_ops(plan, "FLOAT32") for plan in [*small_plans(), *models]), gpu_ops(models[0], "BF16")]
    source, names = write_module(write_kernel(g).text for each in ops for g in group_maps(each) if isinstance(g, list))
    ptx, cubin = compile_source(toolkit.nvrtc, source, architecture, "getPTX", "getCUBIN")
    assert ptx.count(b".entry") == len(names) > 100 and cubin.startswith(b"\x7fELF")
    assert not re.search(rb"\.f64\b", ptx)


class WithoutDevice:
    """The real front end, planning for the description above."""

    def __init__(self, cudnn):
        self._cudnn, self._properties = cudnn, cudnn.create_device_properties(json.dumps(DEVICE))
        self.create_handle = self.destroy_handle = self.set_stream = lambda *args, **options: None

    def pygraph(self, handle, **options):
        return self._cudnn.pygraph(device_property=self._properties, sm_version=90, **options)

    def __getattr__(self, name):
        return getattr(self._cudnn, name)


def convolver(toolkit, precision, deterministic):
    libraries = SimpleNamespace(cudnn=WithoutDevice(toolkit.cudnn))
    return Convolver(
        SimpleNamespace(libraries=libraries, stream=SimpleNamespace(ptr=0), name="H100", workspace_limit=2**29),
        precision,
        deterministic,
    )


@pytest.mark.parametrize("precision", ["FLOAT32", "TF32", "BF16"])
def test_every_convolution_has_a_plan(toolkit, precision):
    collector = Collector()
    for seed in range(12):
        checks.layer_results(draw_layer("kConvolution", seed), collector)
    plans = [*collector.plans, *training_plans([*map(model_path, MODELS_WITH_DATA), NETS["mobilenet"]])]
    convolutions = [op for plan in plans for op in gpu_ops(plan, precision) if isinstance(op, Convolution)]
    planner = convolver(toolkit, precision, deterministic=True)  # the stricter choice
    assert len([planner.lower(op) for op in convolutions]) > 80


def test_tuning_picks_the_quickest_real_plan_and_finds_it_again(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("NETCONF_CACHE", str(tmp_path))
    op = next(op for op in gpu_ops(*training_plans([model_path("lenet")]), "TF32") if isinstance(op, Convolution))
    chosen, timed = [], []
    monkeypatch.setattr(Convolver, "_seconds", lambda self, problem, plan: timed.append(plan.number) or -plan.number)
    monkeypatch.setattr(Convolver, "_execute", lambda self, plan, *addresses: chosen.append(plan.number))
    for _ in range(2):
        convolver(toolkit, "TF32", deterministic=False).lower(op).enqueue(0, 0, 0, 0)
    assert len(timed) == len(set(timed)) > 1 and chosen == [max(timed)] * 2


def test_cublas_has_the_functions_that_are_called(toolkit):
    assert all(hasattr(toolkit.cublas, name) for name in SIGNATURES)
