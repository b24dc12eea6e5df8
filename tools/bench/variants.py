"""The ways to run PyTorch. A peer's time is that of its fastest variant."""

from typing import NamedTuple


class Unsupported(Exception):
    """PyTorch cannot run this net in this variant."""


class Variant(NamedTuple):
    channels_last: bool = False
    compiled: bool = False
    graphed: bool = False


VARIANTS = {
    "eager": Variant(),
    "eager channels-last": Variant(channels_last=True),
    "compiled channels-last": Variant(channels_last=True, compiled=True),
    "graphed": Variant(graphed=True),
    "graphed channels-last": Variant(channels_last=True, graphed=True),
}


def peers(on_gpu: bool, torch_compile: bool) -> dict[str, list[str]]:
    """The names of each peer's variants."""
    eager = ["eager", "eager channels-last"]
    if on_gpu:
        return {"eager": eager, "graphed": ["graphed", "graphed channels-last"]}
    return {"tuned": [*eager, "compiled channels-last"] if torch_compile else eager}
