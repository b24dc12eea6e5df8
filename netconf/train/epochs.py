"""A job that speaks of epochs, rewritten in steps, which are all that the rest of training knows."""

import copy
import dataclasses
import logging
import math
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.job import parse_job
from netconf.config.section import Section
from netconf.net.graph import Graph
from netconf.train.best import keeps_best
from netconf.train.checkpoint import Progress
from netconf.train.evaluator import is_evaluated

_MOST_STEPS = 2**31 - 1


def has_length(job: Section) -> bool:
    """Whether the job says how long to train."""
    return job.has("train_steps") or job.has("epochs")


def counts_epochs(job: Section) -> bool:
    return job.has("epochs") or job.has("early_stopping") or keeps_best(job)


def epoch_steps(graph: Graph) -> int:
    """The steps that read each training record once. 0 if the job has no use for epochs, or its data is not at hand."""
    if not counts_epochs(graph.job) or not graph.data_layers:
        return 0
    layer = graph.data_layers[0]
    try:
        return math.ceil(layer.source.count / (layer.declared_shape[0] * graph.job.updater.accumulate))
    except InputError:  # such a job can still be checked, and loading its data says what is wrong
        return 0


def in_steps(job: Section, epoch: int) -> Section:
    """A view of the job that writes the length and the frequencies that follow from an `epoch` of so many steps."""
    if not epoch or not counts_epochs(job):
        return job
    view = _with_fields(job, train_steps=_length(job, epoch))
    if is_evaluated(view, "validation") and not job.has("validate_freq"):
        view = _every(view, "validate", job.test_freq or epoch)
    is_wanted = job.has("epochs") or not view.validate_freq
    if is_wanted and is_evaluated(view, "test") and not job.has("test_freq"):
        view = _every(view, "test", epoch)
    return view


def _length(job: Section, epoch: int) -> int | None:
    if job.has("train_steps") or not job.has("epochs"):
        return None
    steps = math.ceil(round(job.epochs * epoch, 6))  # 0.1 * 30 is a little over 3
    if steps > _MOST_STEPS:
        raise job.error(f"expected at most {_MOST_STEPS:,} steps, but these epochs make {steps:,}", "epochs")
    return steps


def _every(job: Section, event: str, steps: int) -> Section:
    after = None if job.has(f"{event}_after") else steps
    return _with_fields(job, **{f"{event}_freq": steps, f"{event}_after": after})


def _with_fields(job: Section, **fields: int | None) -> Section:
    message = copy.deepcopy(job.message)
    message.MergeFrom(type(message)(**fields))
    view = dataclasses.replace(job, message=message)
    vars(view).update(neuralnet=job.neuralnet)  # layers are told apart by their identity
    return view


def note_stretched_cosine(job: Section, resumed: Progress) -> None:
    """The one way in which moving a run's end changes the steps before it."""
    rate = job.updater.learning_rate
    if rate.type == "kCosine" and not rate.cosine_conf.steps:
        before = in_steps(parse_job(resumed.job, Path(resumed.job_path)).conf, resumed.epoch_steps).train_steps
        if before != job.train_steps:
            text = "The cosine rate now spans %d steps, not %d; cosine_conf { steps: ... } would fix its span."
            logging.getLogger(__name__).info(text, job.train_steps, before)
