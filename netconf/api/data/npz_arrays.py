"""Which arrays of an npz file hold the records and the labels of each phase."""

import re
from collections.abc import Mapping
from pathlib import Path

from netconf.api.data.survey import Fields
from netconf.config.errors import InputError
from netconf.data.listing import some_of
from netconf.data.readers.npz import array_names
from netconf.data.stored import quoted
from netconf.layers.layer import Phase

_FIELD_BY_WORD = {
    **dict.fromkeys(["data", "x", "images", "features", "inputs"], "array"),
    **dict.fromkeys(["label", "y", "labels", "target", "targets"], "label_array"),
}


def arrays_by_phase(path: Path, phase_by_word: Mapping[str, Phase]) -> dict[Phase, Fields]:
    """Knows names such as x and y, x_train and y_test, or val_images. There is always an entry for training."""
    names = array_names(path)
    if "data" in names and (len(names) == 1 or "label" in names):
        return {"train": {}}
    if len(names) == 1:
        return {"train": {"array": names[0]}}
    found: dict[Phase, Fields] = {}
    for name in names:
        words = re.split(r"[_ -]", name.lower())
        rest = [word for word in words if word not in phase_by_word]
        if len(rest) == 1 and (field := _FIELD_BY_WORD.get(rest[0])):
            phase: Phase = next((phase_by_word[word] for word in words if word in phase_by_word), "train")
            if (other := found.setdefault(phase, {}).setdefault(field, name)) != name:
                raise InputError(f"{quoted(path)}: expected one of the arrays {some_of([other, name])}, found both")
    if len(found.get("train", ())) < 2:
        expected = "an npz file with the arrays data and label, x and y, or x_train and y_train"
        raise InputError(f"{quoted(path)}: expected {expected}, found {some_of(names) or 'none'}")
    return {
        phase: {"has_label": False} | each if len(each) < 2 else each
        for phase, each in found.items()
        if "array" in each
    }
