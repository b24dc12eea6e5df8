"""What the JSON in a checkpoint, and in a run's record, must look like. The files may be a stranger's."""

import os
from typing import Any

from netconf.config.json_patterns import check_json, nullable
from netconf.data.tables.columns import NUMBER, TEXT
from netconf.plan.tensor import MAX_ELEMENTS

_COUNT = range(2**62)
_SHAPE = [range(1, MAX_ELEMENTS + 1)]
_COLUMN = {"name": str, "kind": {NUMBER, TEXT}}
_NUMBERS = {"name": str, "kind": {NUMBER}, "unit": nullable(str), "mean": float, "std": float}


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and bool(value.get(key))


def _written(record: Any, patterns: dict[str, Any]) -> dict[str, Any]:
    """For keys that may be left out."""
    return {key: each for key, each in patterns.items() if isinstance(record, dict) and key in record}


def _input(column: Any) -> dict:
    is_number = _has(column, "kind") and column["kind"] == NUMBER
    return {**_NUMBERS, "fill": float, "marks_gaps": bool} if is_number else {**_COLUMN, "categories": [str]}


def _table(fitted: Any) -> dict:
    return {
        "columns": [str],
        "has_header": bool,
        "mark": {".", ",", None},
        "inputs": [_input],
        "labels": [_COLUMN if _has(fitted, "classes") else _NUMBERS],
        "classes": nullable([str]),
        "left_out": {str: str},
    }


def _data_layer(record: Any) -> dict:
    """Only training's layers have a position, and only some a vocabulary."""
    form = {"name": str, "backend": str, "shape": _SHAPE, "class_names": nullable([str]), "fitted": nullable(_table)}
    form |= {"label_shape": nullable(_SHAPE), "uncropped_shape": nullable(_SHAPE)}
    others = {"position": _COUNT, "fingerprint": str, "vocabulary": str, "class_names": nullable([str])}
    others["wording"] = str
    return _written(record, others) | (form if isinstance(record, dict) and "shape" in record else {})


def _mean(pair: Any) -> Any:
    """A total, and a count of samples."""
    return [float] if isinstance(pair, list) and len(pair) == 2 and pair[1] else set()


def _path(text: Any) -> Any:
    return set() if b"\0" in os.fsencode(str(text)) else str


_METRICS = {str: float}
_BEST = nullable({"step": _COUNT, "phase": str, "metric": str, "value": float, str: _METRICS})
_PROGRESS = {
    "step": _COUNT,
    "job": str,
    "job_path": _path,
    "overrides": [str],
    "data": {str: _data_layer},
    "unreported": {str: _mean},
    "reported": _METRICS,
    "window": [{str: _mean}],
    "epoch_steps": _COUNT,
    "best": _BEST,
    "outputs": {str: _COUNT},
    "checksums": {str: _COUNT},
}


def check_progress(fields: dict[str, Any]) -> None:
    """Raises a ValueError if they cannot be those of a `Progress`."""
    check_json(fields, _PROGRESS, "its record")


def check_run_record(record: Any) -> None:
    """Raises a ValueError unless it names a job."""
    check_json(record, {"job": _path} | _written(record, {"relative_job": _path}), "the record")


def check_status(status: Any) -> None:
    """Raises a ValueError unless it is as a run writes it."""
    results = {"step": _COUNT, "best": _BEST} | dict.fromkeys(("train", "validation", "test"), _METRICS)
    check_json(status, {"state": str} | _written(status, results), "the status")
