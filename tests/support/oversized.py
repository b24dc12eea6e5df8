"""Jobs that pass a limit, each with words from the refusal."""

from netconf.config import limits
from tests.support.jobs import inputs, job, layer

_X = inputs(x=[1, 2])
_LONG = "n" * 100_000


def _nested_blocks(depth):
    uses = (f'block {{ name: "b{i}" layer {{ name: "u" block: "b{i + 1}" }} }}' for i in range(depth))
    last = f'block {{ name: "b{depth}" {layer("r", "kReLU")} }}'
    return job(*uses, last, _X, 'layer { name: "u" block: "b0" }')


def _unrolled(steps, *layers):
    return job(f"unroll_len: {steps}\n", _X, *layers)


OVERSIZED = {
    "bytes": (lambda: " " * (limits.MAX_FILE_BYTES + 1), "larger than 16 MiB"),
    "tokens": (lambda: "a:1 " * (limits.MAX_FILE_BYTES // 4), "words and signs"),
    "layers": (lambda: job(layer("r", "kReLU") * (limits.MAX_LAYERS + 1)), "at most 20,000 layers"),
    "caffe's layers": (lambda: 'layer { type: "ReLU" }\n' * 100_000, "at most 20,000 layers"),
    "nesting": (lambda: "a {" * 100_000, "nested more than 64 deep"),
    "nested blocks": (lambda: _nested_blocks(17), "nested more than 16 deep"),
    "repeat": (lambda: job(_X, layer("r", "kReLU", conf="repeat: 2000000000")), "more than 20,000 layers"),
    "repeated long name": (lambda: job(_X, layer(_LONG, "kReLU", conf="repeat: 10000")), "more than 500,000 values"),
    "long name of a use": (
        lambda: job(f'block {{ name: "b" {layer("r", "kReLU") * 2000} }} layer {{ name: "{_LONG}" block: "b" }}'),
        "more than 500,000 values",
    ),
    "time steps": (lambda: _unrolled(2**31 - 1, layer("r", "kReLU")), "at most 10,000 time steps"),
    "copies": (lambda: _unrolled(10_000, layer("n", "kBatchNorm", conf="repeat: 11")), "more than 100,000 copies"),
    "connections": (
        lambda: _unrolled(10_000, layer("s", "kEltwise", ["x"] * 1000, "unroll_conn_type: kUnrollOneToAll " * 1000)),
        "more than 300,000 connections",
    ),
    "array": (lambda: job(inputs(x=[2**16, 2**16])), "at most 2,147,483,647 values"),
    "problems": (lambda: job(_X, *(layer(f"r{i}", "kReLU", [f"q{i}"]) for i in range(1000))), "more problems"),
}
