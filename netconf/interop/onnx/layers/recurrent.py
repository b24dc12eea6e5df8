"""Recurrent layers, and those that unrolling inserts."""

import math
from collections.abc import Sequence

import numpy as np

from netconf.interop.onnx.builder import Builder, declared
from netconf.interop.onnx.formulas import Trace
from netconf.interop.onnx.layers.linear import dense
from netconf.interop.onnx.layers.registry import translate
from netconf.layers.cells import Cell, LSTMCell
from netconf.layers.gru import GRU
from netconf.layers.recurrent import RNN, LSTMUnit, Recurrent
from netconf.layers.time_steps import Retime, Stack, Zeros


@translate.register
def gru(layer: GRU, onnx: Builder) -> str:
    rows, width = onnx.shape(layer.outputs[0])
    batch, values = rows // layer.steps, [param.value for param in layer.params]
    x = onnx.read(layer.sources[0], [layer.steps, batch, math.prod(layer.x.shape[1:])])
    weights = [np.concatenate(each)[None] for each in (values[:3], values[3:6])]
    biases = np.concatenate([*values[6:], np.zeros(3 * width)])[None] if values[6:] else ""
    first = [onnx.add("Unsqueeze", onnx.slice(onnx.read(each), [0], [0], [batch]), [0]) for each in layer.sources[1:]]
    states = onnx.add("GRU", x, *weights, biases, "", *first, hidden_size=width, linear_before_reset=1)
    return onnx.reshape(states, [rows, width])


def _next_state(onnx: Builder, cell: type[Cell], gates: str, memory: Sequence[str], keep: str) -> list[str]:
    """By the cell's own formulas. `gates` has the inputs of all gates along its last axis."""
    trace = Trace(onnx, 0)
    inputs = [trace.tensor(each, ()) for each in onnx.add_several("Split", cell.gate_count, gates, axis=-1)]
    step = cell(trace, inputs, [trace.tensor(each, ()) for each in memory], trace.tensor(keep, ()))
    return [trace.value(each) for each in step.state]


@translate.register
def lstm_unit(layer: LSTMUnit, onnx: Builder) -> list[str]:
    memory, gates, flags = layer.sources
    keep = onnx.read(flags, [*onnx.shape(memory)[:2], 1])
    return _next_state(onnx, LSTMCell, onnx.read(gates), [onnx.read(memory)], keep)[::-1]


@translate.register
def sequence(layer: Recurrent, onnx: Builder) -> list[str]:
    """A loop, because ONNX's own LSTM and RNN cannot start a sequence afresh where a flag says so."""
    params, parts = {param.role.name: param for param in layer.params}, layer.cell.state_names
    length, batch, width = shape = onnx.shape(layer.outputs[0])
    from_input = dense(onnx, onnx.rows(layer.sources[0], 2), params["wx"], params["b"])
    given = onnx.reshape(from_input, [length, batch, layer.cell.gate_count * width])
    if "wz" in params:
        given = onnx.add("Add", given, dense(onnx, onnx.rows(layer.sources[2]), params["wz"]))
    flags = onnx.add("Unsqueeze", onnx.read(layer.sources[1]), [2])
    if layer.conf.expose_hidden:
        first = [onnx.rows(source, 2) for source in layer.sources[-len(parts) :]]
    else:  # what netconf carries from pass to pass, the caller may
        carried = [onnx.constant(np.zeros((1, layer.y.shape[2])), f"{layer.name}.{part}_in") for part in parts]
        first = [onnx.add("Expand", each, onnx.sizes([batch, width])) for each in carried]

    h, *memory, gates, keep = arguments = [onnx.new_name(f"{layer.name}/{each}") for each in (*parts, "gates", "keep")]
    with onnx.body(arguments, results := list[str]()) as body:
        from_state = dense(onnx, onnx.add("Mul", keep, h), params["wh"])
        results += _next_state(onnx, layer.cell, onnx.add("Add", gates, from_state), memory, keep)
        results.append(onnx.add("Identity", results[0]))
    *last, y = onnx.add_several("Scan", len(results), *first, given, flags, body=body, num_scan_inputs=2)

    if isinstance(layer, RNN):
        read_out = dense(onnx, onnx.reshape(y, [length * batch, width]), params["wo"], params["bo"])
        y = onnx.reshape(onnx.add("Tanh", read_out), shape)
    if layer.conf.expose_hidden:
        return [y, *(onnx.add("Unsqueeze", each, [0]) for each in last)]
    for part, start, end in zip(parts, carried, last):
        onnx.publish(end, name := onnx.new_name(f"{layer.name}.{part}_out"))
        onnx.states.append((declared(start, [None, layer.y.shape[2]]), declared(name, [None, layer.y.shape[2]])))
    return [y]


@translate.register
def retiming(layer: Retime, onnx: Builder) -> str:
    source, count = layer.sources[0], layer.source_steps
    rows, *sample = onnx.shape(source)
    steps = onnx.read(source, [count, rows // count * math.prod(sample)])
    chosen = layer.start + layer.stride * np.arange(layer.steps)
    if (is_absent := (chosen < 0) | (chosen >= count)).any():
        steps, chosen = onnx.add("Pad", steps, [0, 0, 1, 0]), np.where(is_absent, count, chosen)
    return onnx.reshape(onnx.add("Gather", steps, chosen), onnx.shape(layer.outputs[0]))


@translate.register
def stack(layer: Stack, onnx: Builder) -> str:
    return onnx.add("Concat", *map(onnx.read, layer.sources), axis=0)


@translate.register
def zeros(layer: Zeros, onnx: Builder) -> str:
    return onnx.filled(onnx.shape(layer.outputs[0]))
