"""What an operation becomes on the GPU."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netconf.plan.ops import Origin
from netconf.plan.tensor import Buffer


class Launch(NamedTuple):
    """`enqueue` takes the addresses of `buffers`. It only adds work to the stream, so it may be captured."""

    origin: Origin
    buffers: Sequence[Buffer]
    enqueue: Callable[..., None]
