"""Caffe's recurrent layers."""

from netconf.config.section import Section
from netconf.interop.caffe.fillers import filler
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import positive, written


@translates("RNN", "LSTM")
def recurrent(layer: Section) -> Fields:
    conf = layer.recurrent_param
    weight, bias = conf.weight_filler, conf.bias_filler
    states = {"RNN": 1, "LSTM": 2}[layer.type] if conf.expose_hidden else 0
    static = [weight] if len(layer.bottom) > 2 + states else []
    read_out = [weight, bias] if layer.type == "RNN" else []
    return {
        "type": f"k{layer.type}",
        "recurrent_conf": {"num_output": positive(conf, "num_output")} | written(conf, "expose_hidden"),
        "param": [{"init": filler(each)} for each in (weight, bias, *static, weight, *read_out)],
    }


@translates("LSTMUnit")
def lstm_unit(layer: Section) -> Fields:
    return {"type": "kLSTMUnit"}
