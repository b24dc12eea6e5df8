"""Caffe's losses, and the other layers that read scores."""

from google.protobuf.message import DecodeError

from netconf.config.schema import message_class
from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import written

_AVERAGING = {"VALID": "OVER_COUNTED", "FULL": "OVER_POSITIONS", "BATCH_SIZE": "OVER_SAMPLES", "NONE": "NO_AVERAGING"}


def _averaging(layer: Section) -> Fields:
    """Where the net writes neither field, each native loss has Caffe's default."""
    settings, mode = layer.loss_param, None
    if settings.has("normalization"):
        mode = _AVERAGING[settings.normalization]
    elif settings.has("normalize"):
        mode = _AVERAGING["VALID" if settings.normalize else "BATCH_SIZE"]
    return written(settings, "ignore_label") | {"averaging": mode}


@translates("Softmax")
def softmax(layer: Section) -> Fields:
    return {"type": "kSoftmax", "softmax_conf": {"axis": layer.softmax_param.axis}}


@translates("ArgMax")
def arg_max(layer: Section) -> Fields:
    conf = written(layer.argmax_param, "axis", topk="top_k", values="out_max_val")
    return {"type": "kArgMax", "argmax_conf": conf or None}


@translates("Accuracy")
def accuracy(layer: Section) -> Fields:
    settings = layer.accuracy_param
    conf = {"axis": settings.axis} | written(settings, "ignore_label", topk="top_k")
    return {"type": "kAccuracy", "argsort_conf": conf}


@translates("SoftmaxWithLoss")
def softmax_loss(layer: Section) -> Fields:
    return {"type": "kSoftmaxLoss", "softmaxloss_conf": {"axis": layer.softmax_param.axis} | _averaging(layer)}


@translates("SigmoidCrossEntropyLoss")
def sigmoid_loss(layer: Section) -> Fields:
    return {"type": "kSigmoidLoss", "sigmoidloss_conf": _averaging(layer)}


@translates("InfogainLoss")
def infogain_loss(layer: Section) -> Fields:
    settings = layer.infogain_loss_param
    gain = _read_matrix(settings) if len(layer.bottom) == 2 else None
    return {"type": "kInfogainLoss", "infogain_conf": {"axis": settings.axis, "gain": gain} | _averaging(layer)}


def _read_matrix(settings: Section) -> list[float]:
    path = settings.find_file("source")
    try:
        blob = message_class("caffe.BlobProto").FromString(path.read_bytes())
    except OSError as error:
        raise settings.error(f"cannot read {str(path)!r}: {error.strerror}", "source") from None
    except DecodeError:
        raise settings.error(f"expected a binary BlobProto in {str(path)!r}", "source") from None
    return list(blob.double_data or blob.data)


@translates("MultinomialLogisticLoss")
def log_loss(layer: Section) -> Fields:
    return {"type": "kLogLoss"}


@translates("HingeLoss")
def hinge_loss(layer: Section) -> Fields:
    return {"type": "kHingeLoss", "hinge_conf": {"squared": layer.hinge_loss_param.norm == "L2"}}


@translates("EuclideanLoss")
def euclidean_loss(layer: Section) -> Fields:
    return {"type": "kMSELoss", "mse_conf": {"reads_labels": False}}


@translates("ContrastiveLoss")
def contrastive_loss(layer: Section) -> Fields:
    conf = written(layer.contrastive_loss_param, "margin", squared_distance="legacy_version")
    return {"type": "kContrastiveLoss", "contrastive_conf": conf or None}
