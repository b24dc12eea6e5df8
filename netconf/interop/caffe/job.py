"""Makes a job of a Caffe solver, or of a net on its own."""

from collections.abc import Sequence
from pathlib import Path

from netconf.config.job import Job, build_job
from netconf.config.section import Section
from netconf.config.tree import Block
from netconf.interop.caffe.fields import to_block
from netconf.interop.caffe.net import translate_net
from netconf.interop.caffe.reading import caffe_section
from netconf.interop.caffe.recognition import NET, SOLVER, caffe_message_name
from netconf.interop.caffe.states import State


def caffe_job(tree: Block, path: Path, overrides: Sequence[str], level: int, stages: Sequence[str]) -> Job:
    """The overrides name the fields of the translation."""
    if caffe_message_name(tree) == SOLVER:
        from netconf.interop.caffe.solver import translate_solver

        solver = caffe_section(tree, path, SOLVER)
        return build_job(translate_solver(solver, level, stages), path, overrides, solver)
    net = caffe_section(tree, path, NET)
    return build_job(_job_of_net(net, level, stages), path, overrides, net)


def _job_of_net(net: Section, level: int, stages: Sequence[str]) -> Block:
    """As in Caffe, the caller's phase and level replace those of the net's `state`, and the stages add to it."""
    train, test = (State(phase, level, [*net.state.stage, *stages]) for phase in ("TRAIN", "TEST"))
    return to_block({"neuralnet": translate_net(net, {"train": train, "test": test}, uses_all=False)}, net.origin)
