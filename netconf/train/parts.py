"""Building all of a job's nets on one set of parameters."""

import re

from netconf.backends.backend import Backend
from netconf.config.errors import InputError, Problems
from netconf.config.section import Section
from netconf.net.graph import Graph, new_store
from netconf.net.wiring import has_own_data
from netconf.train.evaluator import Evaluator
from netconf.train.learner import Learner
from netconf.train.rates import rate_schedule


def build_parts(job: Section, backend: Backend) -> tuple[Learner, dict[str, Evaluator]]:
    """The learner, and an evaluator for each phase that has data of its own. Their faults are listed together."""
    store, problems, evaluators = new_store(job, backend), Problems(), {}
    with problems.collect():
        rate_schedule(job)
    with problems.collect():
        learner = Learner(Graph(job, "train", store))
    for phase in ("validation", "test"):
        if has_own_data(job, phase):
            with problems.collect():
                evaluators[phase] = Evaluator(Graph(job, phase, store))
    try:
        problems.raise_any()
    except InputError as error:
        raise _once_for_all_phases(error) from None
    return learner, dict(evaluators)


def _once_for_all_phases(error: InputError) -> InputError:
    """Each phase meets a common layer's fault with its own batch size, which starts the shapes in the message."""
    distinct: dict[str, str] = {}
    for problem in error.problems:
        distinct.setdefault(re.sub(r"\(\d+,", "(N,", problem), problem)
    return InputError(*distinct.values())


def no_test_data(job: Section) -> InputError:
    return job.neuralnet.error("testing needs a data layer of its own, with include: kTest; found none")
