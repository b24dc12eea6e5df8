"""The text of the nets that `netconf init --data` writes."""

from netconf.api.compact_text import compact_text
from netconf.api.data.survey import Fields, message_of, rounded
from netconf.api.starter.data import CLASSES, FLAGS, VALUES, Task
from netconf.plan.tensor import Shape

_WIDTHS = (32, 64, 128, 128, 128, 128, 128, 128)
_LAST_SIDE = {1: 16, 2: 4, 3: 4}  # by the number of axes
_STAGE = """\
# A stage is two convolutions, and then a pooling that shrinks their result.
block {{
  name: "stage"
  layer {{ name: "conv1" type: kConvolution
          convolution_conf {{ num_filters: "$width" kernel: 3 pad: 1 bias_term: false }} }}
  layer {{ name: "bn1" type: kBatchNorm }}
  layer {{ name: "relu1" type: kReLU }}
  layer {{ name: "conv2" type: kConvolution
          convolution_conf {{ num_filters: "$width" kernel: 3 pad: 1 bias_term: false }} }}
  layer {{ name: "bn2" type: kBatchNorm }}
  layer {{ name: "relu2" type: kReLU }}
  layer {{ name: "pool" type: kPooling pooling_conf {{ pool: MAX kernel: "$shrink" stride: "$shrink" }} }}
}}
{stages}layer {{ name: "drop" type: kDropout dropout_conf {{ dropout_ratio: 0.3 }} }}
"""


def layers_text(*layers: Fields) -> str:
    return compact_text(message_of("NetProto", {"layer": layers}))


def perceptron(count: int, task: Task) -> str:
    """For `count` records of plain numbers."""
    width, text = 64 if count < 500 else 128 if count < 1000 else 256, "# Two hidden layers.\n"
    for i in (1, 2):
        text += layers_text(
            {"name": f"hidden{i}", "type": "kInnerProduct", "innerproduct_conf": {"num_output": width}},
            {"name": f"relu{i}", "type": "kReLU"},
        )
        if task.kind != VALUES or i == 2:  # before another ReLU, it would bias a quantity
            text += layers_text({"name": f"drop{i}", "type": "kDropout", "dropout_conf": {"dropout_ratio": 0.2}})
    return text


def convolutional(shape: Shape) -> str:
    """For signals, images and volumes. It has stages until little is left to shrink."""
    sizes, stages, last_side = list(shape[1:]), "", _LAST_SIDE[len(shape) - 1]
    widths = (16, *_WIDTHS) if min(sizes) > 40 else _WIDTHS
    for i, width in enumerate(widths, 1):
        factors = [(4 if len(sizes) == 1 else 2) if size > last_side else 1 for size in sizes]
        sizes = [size // factor for size, factor in zip(sizes, factors)]
        shrink = factors[0] if len(set(factors)) == 1 else factors
        stages += f'layer {{ name: "stage{i}" block: "stage" args {{ width: {width} shrink: {shrink} }} }}\n'
        if max(sizes) <= last_side:
            break
    return _STAGE.format(stages=stages)


def ending(task: Task, head: list[Fields], labels: str, taken: set[str]) -> str:
    """The layers of `head`, which give the task's outputs, and the loss. No new name is among those `taken`."""
    if task.kind == CLASSES:
        comment = f"A score for each of the {task.outputs} classes."
        loss: Fields = {"type": "kSoftmaxLoss", "softmaxloss_conf": {"label_smoothing": 0.05}}
    elif task.kind == FLAGS:
        comment, loss = f"A score for each of the {task.outputs} flags.", {"type": "kSigmoidLoss"}
    else:
        comment, loss = "The prediction, and half its squared error.", {"type": "kMSELoss"}
        if (task.mean, task.std) != (0, 1):
            comment += " The kPower layer brings it to the size of the labels."
            units = {"scale": rounded(task.std)[0], "shift": rounded(task.mean)[0]}
            head = [*head, {"name": free_name("value", taken), "type": "kPower", "power_conf": units}]
    loss |= {"name": free_name("loss", taken), "srclayers": [head[-1]["name"], labels]}
    return f"# {comment}\n{layers_text(*head, loss)}"


def free_name(wish: str, taken: set[str]) -> str:
    return next(name for i in range(1, len(taken) + 2) if (name := f"{wish}{i if i > 1 else ''}") not in taken)
