"""Which layers of a Caffe net exist for a phase, a level and some stages."""

from collections.abc import Sequence
from typing import NamedTuple

from netconf.config.section import Section


class State(NamedTuple):
    phase: str  # TRAIN or TEST
    level: int = 0
    stage: Sequence[str] = ()


def is_present(layer: Section, state: State) -> bool:
    if layer.include and layer.exclude:
        raise layer.error("expected include or exclude, found both", "exclude")
    if layer.include:
        return any(_matches(rule, state) for rule in layer.include)
    return not any(_matches(rule, state) for rule in layer.exclude)


def _matches(rule: Section, state: State) -> bool:
    return (
        (not rule.has("phase") or rule.phase == state.phase)
        and (not rule.has("min_level") or rule.min_level <= state.level)
        and (not rule.has("max_level") or state.level <= rule.max_level)
        and set(rule.stage).issubset(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )
