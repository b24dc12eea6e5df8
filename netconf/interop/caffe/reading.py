"""Reads Caffe's text files."""

import difflib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from netconf.config.errors import MAX_PROBLEMS, InputError, Problems, suggest
from netconf.config.job import read_tree
from netconf.config.reader import fill_message
from netconf.config.schema import message_class
from netconf.config.section import Section
from netconf.config.tree import Block, Place, quote
from netconf.interop.caffe.recognition import NET, SOLVER, caffe_message_name
from netconf.interop.caffe.registry import translators
from netconf.interop.caffe.upgrade import upgrade_net

_NETS_IN_A_SOLVER = ("net_param", "train_net_param", "test_net_param")


def read_caffe(path: Path, message_name: str) -> Section:
    tree = read_tree(path)
    if message_name == NET and caffe_message_name(tree) == SOLVER:
        raise InputError(f"{tree.origin}: expected a Caffe net, found a solver")
    return caffe_section(tree, path, message_name)


def caffe_section(tree: Block, path: Path, message_name: str) -> Section:
    """A net or solver, with every net in it upgraded to the current syntax."""
    nets = [tree] if message_name == NET else [net for name in _NETS_IN_A_SOLVER for net in tree.blocks(name)]
    for net in nets:
        upgrade_net(net)
    message, problems = message_class(message_name)(), Problems()
    with problems.collect():
        fill_message(message, tree)
    if problems.messages:  # A fork's fields come with a fork's layers, and the user needs the whole list.
        raise InputError(*islice(_unknown_layers(nets), MAX_PROBLEMS), *problems.messages)
    return Section(message, tree, Place(), path.absolute().parent)


def describe_unknown_type(name: str) -> str:
    if name == "WindowData":
        return "WindowData layers are not supported; crop the windows beforehand and read them with ImageData"
    near_misses = difflib.get_close_matches(name.lower(), map(str.lower, translators()), cutoff=0.8)
    hint = suggest(name, translators()) if near_misses else ""  # most are real layers of some fork
    return f"unknown layer type {quote(name)}{hint}"


def _unknown_layers(nets: list[Block]) -> Iterator[str]:
    return (
        str(Place(layer).error(layer.values("type")[0].origin, describe_unknown_type(name), "type"))
        for net in nets
        for layer in net.blocks("layer")
        for name in layer.texts("type")
        if name not in translators()
    )
