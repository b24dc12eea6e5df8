"""What a run says at its start about settings that do not do what the job's author may expect."""

from collections.abc import Collection, Iterator

from netconf.config.section import Section
from netconf.train.epochs import epoch_steps
from netconf.train.learner import Learner


def remarks(written: Section, learner: Learner, evaluated: Collection[str]) -> Iterator[str]:
    job, step = learner.graph.job, learner.step
    if written.has("epochs") and written.has("train_steps"):
        yield f"The run ends at step {job.train_steps}: train_steps and --steps win over epochs."
    elif written.has("epochs"):
        yield f"{job.epochs:g} epoch(s) of {epoch_steps(learner.graph):,} steps make {job.train_steps:,} steps."
    if step >= job.train_steps:
        option = "--steps" if written.has("train_steps") else "--epochs"
        yield f"There is nothing to train: this is step {step} of {job.train_steps}. To go on, raise {option}."
    for phase, field, include in (("validation", "validate_freq", "kVal"), ("test", "test_freq", "kTest")):
        if getattr(job, field) and phase not in evaluated:
            yield f"{field} has no effect: the job has no data layer with include: {include}."
    for field in learner.updater.idle_settings:
        yield f"{field} has no effect: {job.updater.type} does not read it."
