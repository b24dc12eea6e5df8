"""How `netconf test` shows the results for each class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netconf.config.tree import printable
from netconf.report.tables import shortened, table

MOST_ROWS, _WORST_ROWS, _MOST_COLUMNS, _LONGEST_NAME = 100, 20, 20, 32
CLASS_HEADER = "", "class", "count", "precision", "recall", "F1"


def _name(entry: Mapping[str, Any]) -> str:
    return shortened(printable(entry["name"]), _LONGEST_NAME)


def class_rows(classes: Sequence[Mapping[str, Any]]) -> tuple[list[tuple[str, ...]], str]:
    """The rows that are worth reading, and a remark if they are not all. Classes that never occur are left out."""
    numbers = [i for i, entry in enumerate(classes) if entry["f1"] is not None]
    remark = ""
    if len(numbers) > MOST_ROWS:
        labelled = [i for i in numbers if classes[i]["count"]]
        numbers = sorted(labelled, key=lambda i: (classes[i]["recall"], -classes[i]["count"]))[:_WORST_ROWS]
        remark = f"The {len(numbers)} of {len(classes):,} classes with the lowest recall; netconf test --json has all."
    return [(str(i), _name(classes[i]), f"{classes[i]['count']:,}", *_shares([classes[i]])) for i in numbers], remark


def _shares(classes: Sequence[Mapping[str, Any]]) -> list[str]:
    """Their means over the classes that have them."""
    columns = ([each[key] for each in classes if each[key] is not None] for key in ("precision", "recall", "f1"))
    return [f"{sum(column) / len(column):.3f}" if column else "-" for column in columns]


def classes_text(classes: Sequence[Mapping[str, Any]], confusion: Sequence[Sequence[int]] | None) -> str:
    rows, remark = class_rows(classes)
    mean = "", "mean of all", "", *_shares(classes)
    parts = [f"{remark}\n{table([CLASS_HEADER, *rows, mean], 2)}".removeprefix("\n")]
    if confusion is not None:
        matrix, names = np.array(confusion), [_name(entry) for entry in classes]
        present = np.flatnonzero(matrix.any(axis=0) | matrix.any(axis=1))
        parts.append(_matrix(matrix, names, present) if len(present) <= _MOST_COLUMNS else _commonest(matrix, names))
    return "\n\n".join(parts)


def _matrix(matrix: np.ndarray, names: Sequence[str], present: np.ndarray) -> str:
    rows = [(str(i), names[i], *(str(count or ".") for count in matrix[i, present])) for i in present]
    heading = "Confusion matrix: a row for each true class, a column for each predicted one."
    return f"{heading}\n{table([('', '', *map(str, present)), *rows], 2)}"


def _commonest(matrix: np.ndarray, names: Sequence[str]) -> str:
    labels, choices = np.nonzero(matrix - np.diag(matrix.diagonal()))
    order = np.argsort(-matrix[labels, choices], kind="stable")[:_WORST_ROWS]
    rows = [(names[i], names[j], f"{matrix[i, j]:,}") for i, j in zip(labels[order], choices[order])]
    if not rows:
        return "No class was taken for another."
    heading = "The commonest confusions; netconf test --json has the whole matrix."
    return f"{heading}\n{table([('true class', 'predicted', 'count'), *rows], 2)}"
