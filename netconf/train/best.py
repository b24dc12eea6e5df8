"""Which step is the best so far, and whether it is time to give up waiting for a better one."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from netconf.config.errors import suggest
from netconf.config.section import Section
from netconf.train.evaluator import Evaluator

_GAINS = re.compile(r"(?<![a-z])(acc|top.?\d|precision|recall|auc|m?iou|f1|r2)(?!.*loss)")


def keeps_best(job: Section) -> bool:
    return job.keep_best if job.has("keep_best") else job.has("early_stopping")


def should_rise(metric: str) -> bool:
    name = metric.rpartition("/")[2].lower()
    return bool(_GAINS.search(name)) and not re.search(r"(?<![a-z])err|error|err$", name)


class Judge:
    """A best is a dict with its `step`, `phase`, `metric` and `value`, and the metrics of each evaluation at that step.

    Patience is counted on the schedule from the best step, so a step that a resumed run evaluates again counts once.
    """

    def __init__(self, job: Section, evaluators: Sequence[Evaluator]) -> None:
        self._job = job
        self.is_asked = keeps_best(job) or job.has("early_stopping") or job.has("best_metric")
        preferred = sorted(evaluators, key=lambda each: (not each.schedule.every, each.name != "validation"))
        self.evaluator = preferred[0] if preferred else None
        self.metric = ""
        self.best: dict[str, Any] | None = None
        # A run that goes on must not remember the evaluation off the schedule with which it once ended.
        self.scheduled_best: dict[str, Any] | None = None

    def prepare(self) -> None:
        job, evaluator = self._job, self.evaluator
        if self.is_asked and not evaluator:
            field = next(each for each in ("early_stopping", "keep_best", "best_metric") if job.has(each))
            raise job.error("needs data to judge by: a data layer with include: kVal or kTest, or a holdout", field)
        if not evaluator:
            return
        if job.has("early_stopping") and not evaluator.schedule.every:
            raise job.error("expected validate_freq or test_freq above 0, found 0", "early_stopping")
        self.metric = self._chosen_metric(evaluator)
        if self.best and (self.best["phase"], self.best["metric"]) != (evaluator.name, self.metric):
            self.best = self.scheduled_best = None

    def _chosen_metric(self, evaluator: Evaluator) -> str:
        job, stopping, names = self._job, self._job.early_stopping, evaluator.metric_names()
        if stopping.metric and job.best_metric and stopping.metric != job.best_metric:
            raise stopping.error(f"expected the best_metric {job.best_metric!r}, found {stopping.metric!r}", "metric")
        metric = stopping.metric or job.best_metric or ("accuracy" if "accuracy" in names else "loss")
        if metric not in names and self.is_asked:
            text = f"the {evaluator.name} net reports no {metric!r}{suggest(metric, names)}"
            raise stopping.error(text, "metric") if stopping.metric else job.error(text, "best_metric")
        return metric

    def consider(self, step: int, evaluations: Mapping[str, Mapping[str, float]]) -> bool:
        """Whether these evaluations, all made at `step`, are the new best."""
        if not self.evaluator:
            return False
        value = evaluations.get(self.evaluator.name, {}).get(self.metric, math.nan)
        gain = (value - self.best["value"]) * (1 if should_rise(self.metric) else -1) if self.best else math.inf
        if not math.isfinite(value) or gain <= self._job.early_stopping.min_delta:
            return False
        self.best = {"step": step, "phase": self.evaluator.name, "metric": self.metric, "value": value, **evaluations}
        if self.evaluator.schedule.fires(step):
            self.scheduled_best = self.best
        return True

    def is_out_of_patience(self, step: int) -> bool:
        """Before `consider` has seen the step: whether it will be, unless the step is better."""
        if not (self._job.has("early_stopping") and self.evaluator and self.evaluator.schedule.fires(step)):
            return False
        count_before = self.evaluator.schedule.count_before
        since = self.best["step"] + 1 if self.best else self.evaluator.first_step
        return count_before(step + 1) - count_before(since) >= self._job.early_stopping.patience
