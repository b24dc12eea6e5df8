"""PyTorch's training step in each variant. Like `Trainer.step`, it starts from host arrays and returns the loss."""

import contextlib
import functools
from collections.abc import Callable

import torch
from torch import Tensor

from tools.bench.torch_model import TorchModel, in_format
from tools.bench.torch_optimiser import make_optimiser
from tools.bench.torch_rbm import TorchRBM
from tools.bench.variants import Unsupported, Variant
from tools.bench.workload import Workload, random_batch

_STEPS_BEFORE_CAPTURE = 3


def configure_host(threads: int) -> dict[str, str]:
    torch.set_flush_denormal(True)  # before the threads start, so that they inherit it
    torch.set_num_threads(threads)
    return {"torch": torch.__version__}


def configure(workload: Workload) -> dict[str, str]:
    """Sets PyTorch up for this whole process, and says what it runs on."""
    setting = configure_host(workload.threads)
    if not workload.on_gpu:
        return setting
    torch.cuda.set_device(torch.device(workload.device).index or 0)
    torch.backends.cudnn.benchmark = True
    # cuDNN would use TF32 unasked.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = workload.precision == "TF32"
    return {"gpu": torch.cuda.get_device_name(), **setting, "cudnn": str(torch.backends.cudnn.version())}


def make_step(workload: Workload, variant: Variant) -> "HostStep":
    kind = GraphedStep if variant.graphed else CudaStep if workload.on_gpu else HostStep
    return kind(workload, variant)


def _compiled(function: Callable) -> Callable:
    import torch._dynamo

    torch._dynamo.config.allow_rnn = True
    compiled = torch.compile(function, fullgraph=True, dynamic=False)

    def call(*arguments: object) -> object:
        try:
            return compiled(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0]
            raise Unsupported(f"torch.compile failed: {cause}") from None

    return call


class HostStep:
    def __init__(self, workload: Workload, variant: Variant) -> None:
        net = workload.untrained_net()
        kind = TorchRBM if workload.is_rbm else TorchModel
        self.model = kind(net, workload.device if workload.on_gpu else "cpu", variant.channels_last)
        self.optimiser = make_optimiser(self.model, workload.job.updater, variant.graphed)
        self.inputs = {name: in_format(array, variant.channels_last) for name, array in random_batch(net).items()}
        self.forward = _compiled(self.model.forward) if variant.compiled else self.model.forward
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
            loss, *rest = self.forward(self.inputs)
        self.model.backward(loss, *rest)
        self.optimiser.step()
        return loss.detach()


class CudaStep(HostStep):
    """As in netconf, each step copies the batch from pageable to pinned memory, and on to one place on the device."""

    def __init__(self, workload: Workload, variant: Variant) -> None:
        super().__init__(workload, variant)
        self._pageable = self.inputs
        self._pinned = {name: tensor.pin_memory() for name, tensor in self.inputs.items()}
        self.inputs = {name: tensor.to(self.model.device) for name, tensor in self._pinned.items()}

    def advance(self) -> Tensor:
        self.upload()
        return self.update()

    def upload(self) -> None:
        for name, tensor in self._pinned.items():
            tensor.copy_(self._pageable[name])  # free again, since the last step waited for its loss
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
        """Lets cuDNN choose its algorithms and the optimiser make its state, and then undoes the updates."""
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
            for tensor in filter(torch.is_tensor, state.values()):
                tensor.zero_()

    def advance(self) -> Tensor:
        self.upload()
        self._graph.replay()
        return self._captured_loss
