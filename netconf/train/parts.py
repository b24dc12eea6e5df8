"""Building all of a job's nets on one set of parameters."""

import dataclasses
import re
from collections.abc import Callable, Iterable

from netconf.backends.backend import Backend
from netconf.config.errors import InputError, Problems
from netconf.config.section import Section
from netconf.data.formats import names_data
from netconf.data.job_data import JobData
from netconf.layers.layer import Phase
from netconf.net.graph import Graph, new_store
from netconf.net.wiring import PHASES, layers_in
from netconf.train.epochs import epoch_steps, has_length, in_steps
from netconf.train.evaluator import Evaluator, is_evaluated
from netconf.train.learner import Learner
from netconf.train.rates import rate_schedule


def build_parts(
    job: Section,
    backend: Backend,
    new_learner: Callable[[Graph], Learner] = Learner,
    new_evaluator: Callable[[Graph, str], Evaluator] = Evaluator,
    workers: int = 1,
) -> tuple[Learner, dict[str, Evaluator]]:
    """The learner, and an evaluator for each net that there is data to evaluate. Their faults are listed together."""
    store, data, problems = new_store(job, backend), JobData(job), Problems()
    store.workers = workers
    evaluators: dict[str, Evaluator] = {}
    with problems.collect():
        rate_schedule(job)
    with problems.collect():
        graph = Graph(job, "train", store, data)
        job = graph.job = in_steps(job, epoch_steps(graph))  # only the net knows how many records it has
        learner = new_learner(graph)
    evaluated = [phase for phase in PHASES if phase != "train" and is_evaluated(job, phase)]
    if "test" in evaluated and job.end_on_schedule and not job.test_freq:
        evaluated.remove("test")  # no test is ever due, so its data need not be here
    for phase in evaluated:
        with problems.collect():
            evaluators[phase] = new_evaluator(Graph(job, phase, store, data), phase)
    for number, test in enumerate(job.extra_test, 1):
        with problems.collect():
            name = f"test_{number}"
            evaluators[name] = new_evaluator(Graph(_with_test(job, test), "test", store, data), name)
    if problems.messages:
        raise InputError(*_once_each([*_faults_in_sources(job, data, ["train", *evaluated]), *problems.messages]))
    return learner, evaluators


def _with_test(job: Section, test: Section) -> Section:
    """A view of the job in which one of its extra tests stands for the usual one."""
    view = dataclasses.replace(job)
    vars(view).update(neuralnet=test.neuralnet, test_steps=test.test_steps)
    return view


def _faults_in_sources(job: Section, data: JobData, phases: Iterable[Phase]) -> list[str]:
    """A net is built on the shape that its job writes. If the data has another, that explains what went wrong."""
    problems = Problems()
    for phase in phases:
        for spec in layers_in(job, phase):
            if spec.store_conf.shape and spec.type == "kRecordInput" and names_data(spec.store_conf):
                with problems.collect():
                    data.open(spec, phase)
    return problems.messages


def _once_each(messages: Iterable[str]) -> Iterable[str]:
    """Each phase meets a common layer's fault with its own batch size, which starts the shapes in the message."""
    distinct: dict[str, str] = {}
    for message in messages:
        distinct.setdefault(re.sub(r"\(\d+,", "(N,", message), message)
    return distinct.values()


def can_be_tested(job: Section) -> bool:
    """A job that trains needs data of its own for testing. One that does not is all test."""
    return is_evaluated(job, "test") or not has_length(job)


def no_test_data(job: Section) -> InputError:
    return job.neuralnet.error("testing needs a data layer of its own, with include: kTest, or a holdout; found none")
