"""Exporting a net that is already open, and running the result."""

import numpy as np
import onnxruntime

from netconf.interop.onnx.check import check_model
from netconf.interop.onnx.inference_net import InferenceNet
from netconf.interop.onnx.model import Translation


def exported(net):
    """The model's bytes, once they have passed the check. The net gains the layers that give probabilities."""
    translation = Translation(InferenceNet(net._graph))
    content = translation.model({}).SerializeToString()
    check_model(content, translation, threads=1)
    return content


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def run(model, feed):
    """Every output by name. Arrays that the model has no input for, such as labels, are left out."""
    session = session_of(model)
    inputs = {each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())}
    arrays = session.run(None, {name: np.asarray(feed[name], np.float32) for name in inputs & feed.keys()})
    return dict(zip((output.name for output in session.get_outputs()), arrays))
