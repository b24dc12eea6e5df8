"""PyTorch's training step in each variant. Like `Trainer.step`, it starts from host arrays and returns the loss."""

import contextlib
import functools

import torch
from torch import Tensor

from tools.bench.torch_model import TorchModel
from tools.bench.variants import Variant
from tools.bench.workload import Workload, random_batch

_STEPS_BEFORE_CAPTURE = 3


def configure(workload: Workload) -> dict[str, str]:
    """Sets PyTorch up for this whole process, and says what it runs on."""
    torch.set_flush_denormal(True)  # before the threads start, so that they inherit it
    torch.set_num_threads(workload.threads)
    if not workload.on_gpu:
        return {"torch": torch.__version__}
    torch.cuda.set_device(torch.device(workload.device).index or 0)
    torch.backends.cudnn.benchmark = True
    # cuDNN would use TF32 unasked.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = workload.precision == "TF32"
    return {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "cudnn": str(torch.backends.cudnn.version()),
    }


def make_step(workload: Workload, variant: Variant) -> "HostStep":
    kind = GraphedStep if variant.graphed else CudaStep if workload.on_gpu else HostStep
    return kind(workload, variant)


class HostStep:
    def __init__(self, workload: Workload, variant: Variant) -> None:
        net = workload.untrained_net()
        self.model = TorchModel(net, workload.device if workload.on_gpu else "cpu", variant.channels_last)
        self.optimiser = self.model.optimiser(workload.job.updater)
        self.inputs = {name: self.model.tensor(array) for name, array in random_batch(net).items()}
        self._loss = self.model.loss
        if variant.compiled:
            self._loss = torch.compile(self._loss, fullgraph=True, dynamic=False)
        self._precision = contextlib.nullcontext
        if workload.precision == "BF16":
            # Autocast's cache of weights is not safe to capture.
            options = {"dtype": torch.bfloat16, "cache_enabled": not variant.graphed}
            self._precision = functools.partial(torch.autocast, self.model.device.type, **options)

    def __call__(self) -> float:
        # On a GPU, reading the loss waits for the update too, which is ahead of it in the stream.
        return self.advance().item()

    def advance(self) -> Tensor:
        return self.update()

    def update(self) -> Tensor:
        self.optimiser.zero_grad(set_to_none=True)
        with self._precision():
            loss = self._loss(self.inputs)
        loss.backward()
        self.optimiser.step()
        return loss.detach()


class CudaStep(HostStep):
    """Each step copies the batch from pinned memory to the same place on the device."""

    def __init__(self, workload: Workload, variant: Variant) -> None:
        super().__init__(workload, variant)
        self._pinned = {name: tensor.pin_memory() for name, tensor in self.inputs.items()}
        self.inputs = {name: tensor.to(self.model.device) for name, tensor in self._pinned.items()}

    def advance(self) -> Tensor:
        self.upload()
        return self.update()

    def upload(self) -> None:
        for name, tensor in self._pinned.items():
            self.inputs[name].copy_(tensor, non_blocking=True)


class GraphedStep(CudaStep):
    """Follows "Whole-network capture" in PyTorch's notes on CUDA semantics."""

    def __init__(self, workload: Workload, variant: Variant) -> None:
        super().__init__(workload, variant)
        self._warm_up()
        self._graph = torch.cuda.CUDAGraph()
        self.optimiser.zero_grad(set_to_none=True)  # so that the gradients come from the graph's own pool
        with torch.cuda.graph(self._graph):
            self._captured_loss = self.update()

    def _warm_up(self) -> None:
        """Lets cuDNN choose its algorithms and SGD make its velocities, and then undoes the updates."""
        weights = list(self.model.weights.values())
        first_values = [weight.detach().clone() for weight in weights]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_STEPS_BEFORE_CAPTURE):
                self.update()
        torch.cuda.current_stream().wait_stream(side)
        for weight, values in zip(weights, first_values):
            weight.detach().copy_(values)
        for state in self.optimiser.state.values():
            if (velocity := state.get("momentum_buffer")) is not None:
                velocity.zero_()

    def advance(self) -> Tensor:
        self.upload()
        self._graph.replay()
        return self._captured_loss
