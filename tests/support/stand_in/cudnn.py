"""cuDNN's front end on the host. A graph computes from the dimensions and strides that it was told, and no more."""

import itertools
from types import SimpleNamespace

import numpy as np

from tests.support.stand_in.numbers import assign, rounded, widen

# Like the real ones, the first plans round to TF32 or vary from run to run unless they are deselected.
PLANS = [("tensor core", "TENSOR_CORE", 512), ("atomics", "NONDETERMINISTIC", 0), ("plain", None, 1024)]


def _names(*names):
    return SimpleNamespace(**{name: name for name in names})


class Unsupported(Exception):
    pass


class Cudnn:
    cudnnGraphNotSupportedError = Unsupported
    data_type, heur_mode = _names("FLOAT", "BFLOAT16"), _names("A", "FALLBACK")
    numerical_note = _names("TENSOR_CORE", "DOWN_CONVERT_INPUTS", "NONDETERMINISTIC")

    def __init__(self, gpu):
        self.gpu, self.random = gpu, np.random.default_rng()

    def backend_version(self):
        return 1

    def create_handle(self):
        return SimpleNamespace(stream=None)

    def destroy_handle(self, handle):
        pass

    def set_stream(self, handle, stream):
        handle.stream = stream

    def pygraph(self, io_data_type, intermediate_data_type, compute_data_type, handle):
        return Graph(self, io_data_type)


class Tensor:
    def __init__(self, data_type, dim=None, stride=None):
        self.data_type, self.dim, self.stride, self.output = data_type, dim, stride, False

    def __getattr__(self, setter):
        return lambda value: setattr(self, setter.removeprefix("set_"), value) or self


class Graph:
    def __init__(self, library, data_type):
        self.library, self.gpu, self.data_type = library, library.gpu, data_type
        self.stages, self.barred, self.built = [], [], set()

    def tensor(self, dim, stride):
        return Tensor(self.data_type, dim, stride)

    def _convolution(self, result, geometry, **tensors):
        self.result, self.geometry, self.tensors = result, geometry, {**tensors, result: Tensor(self.data_type)}
        return self.tensors[result]

    def conv_fprop(self, image, weight, **geometry):
        return self._convolution("y", geometry, x=image, w=weight)

    def conv_dgrad(self, loss, filter, **geometry):
        return self._convolution("x", geometry, y=loss, w=filter)

    def conv_wgrad(self, image, loss, **geometry):
        return self._convolution("w", geometry, x=image, y=loss)

    def validate(self):
        assert self.tensors[self.result].output and all(len(each.dim) in (4, 5) for each in self.tensors.values())
        self.stages.append("validated")

    def build_operation_graph(self):
        self.stages.append("built")

    def create_execution_plans(self, modes):
        self.stages.append("planned")

    def deselect_numeric_notes(self, notes):
        assert self.stages[-1] == "planned", "an earlier filter marks nothing"
        self.barred += notes

    def check_support(self):
        assert self.stages == ["validated", "built", "planned"]

    def get_execution_plan_count(self):
        return len(PLANS)

    def get_plan_name_at_index(self, index):
        return PLANS[index][0]

    def build_plan_at_index(self, index):
        self.gpu.outside_capture("building a plan")
        if PLANS[index][1] in self.barred:
            raise Unsupported
        self.built.add(index)

    def get_workspace_size_plan_at_index(self, index):
        return PLANS[index][2]

    def execute_plan_at_index(self, addresses, workspace, index, handle):
        assert index in self.built
        _, note, nbytes = PLANS[index]
        scratch = self.gpu.array(workspace, np.uint8, (nbytes,), (1,), alignment=16) if nbytes else np.zeros(0)
        arrays = {
            name: self.gpu.array(addresses[t], np.float32 if t.data_type == "FLOAT" else np.uint16, t.dim, t.stride, 16)
            for name, t in self.tensors.items()
        }

        def convolve():
            scratch[:] = 0xFF
            values = {name: widen(array) for name, array in arrays.items() if name != self.result}
            if note == "TENSOR_CORE":
                values = {name: rounded(array, 10) for name, array in values.items()}
            result = _convolve(
                self.result, {self.result: np.zeros(arrays[self.result].shape), **values}, **self.geometry
            )
            if note == "NONDETERMINISTIC":
                result *= 1 + 1e-7 * self.library.random.standard_normal(result.shape)
            assign(arrays[self.result], result)

        self.gpu.enqueue(handle.stream, convolve)


def _convolve(result, arrays, padding, stride, dilation):
    x, w, y = (arrays[name] for name in "xwy")
    groups, padded = x.shape[1] // w.shape[1], np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    for tap in itertools.product(*map(range, w.shape[2:])):
        window = (slice(t * d, None, s) for t, d, s in zip(tap, dilation, stride, strict=True))
        patch = padded[:, :, *window][:, :, *map(slice, y.shape[2:])]
        xs, ws, ys = np.split(patch, groups, 1), np.split(w[:, :, *tap], groups), np.split(y, groups, 1)
        for x_part, w_part, y_part in zip(xs, ws, ys):
            if result == "y":
                y_part += np.einsum("nc...,fc->nf...", x_part, w_part, optimize=True)
            elif result == "x":
                x_part += np.einsum("nf...,fc->nc...", y_part, w_part, optimize=True)
            else:
                w_part += np.einsum(
                    y_part, [0, 1, *range(3, x.ndim + 1)], x_part, [0, 2, *range(3, x.ndim + 1)], [1, 2], optimize=True
                )
    return padded[:, :, *(slice(p, p + n) for p, n in zip(padding, x.shape[2:]))] if result == "x" else arrays[result]
