"""Tells Caffe's text files from netconf's by their content."""

from netconf.config.tree import Block

NET, SOLVER = "caffe.NetParameter", "caffe.SolverParameter"

_SOLVER_FIELDS = {"net", "net_param", "train_net", "train_net_param", "test_net", "lr_policy", "max_iter"}
_NET_FIELDS = {"input", "input_dim", "input_shape"}


def caffe_message_name(tree: Block) -> str | None:
    """NET or SOLVER, if the tree is meant as one of them."""
    names = {entry.name for entry in tree.entries}
    if "neuralnet" in names:
        return None
    if names & _SOLVER_FIELDS:
        return SOLVER
    layers = tree.blocks("layer") + tree.blocks("layers")
    return NET if names & _NET_FIELDS or any(each.values("top") or each.values("bottom") for each in layers) else None
