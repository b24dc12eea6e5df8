"""The text of a new job, with comments for whoever goes on to edit it."""

import math
import re
import textwrap
from pathlib import Path

from netconf.api.compact_text import compact_text
from netconf.api.data.survey import message_of
from netconf.api.starter.data import VALUES, Data
from netconf.api.starter.nets import layers_text
from netconf.api.starter.paths import portable, portable_store
from netconf.api.starter.pretrained import Pretrained
from netconf.api.starter.recipes import Recipe
from netconf.config.tree import quote
from netconf.net.wiring import PHASES
from netconf.report.data_facts import inputs_text

_COMMENT_WIDTH = 116


def job_text(data: Data, recipe: Recipe, net: Pretrained | None, output: Path) -> str:
    count, name = data.training_count, re.sub(r"[^\w.-]+", "-", data.name).strip(".-") or "model"
    batch = min(recipe.batch, max(count // 4, min(count, 8)))
    epoch_steps = math.ceil(count / batch)
    epochs = min(max(round(recipe.steps / epoch_steps), recipe.epochs[0]), recipe.epochs[1])
    watched = "validation" if "validation" in data.stores else "test"
    rate = f"type: kCosine base_lr: {recipe.rate} warmup: {min(epochs * epoch_steps // 30, 200)}"
    start = {"name": name, "checkpoint_path": [portable(each, output) for each in net.addresses] if net else None}
    return (
        f"# {'Fine-tunes a trained net' if net else 'Trains a net'} on {count:,} records of {quote(data.name)}. "
        "Every setting is a first guess, and yours to change.\n"
        f"{compact_text(message_of('JobProto', start))}\n"
        f"# Passes over the training data. The run ends sooner if the {watched} loss stops falling.\n"
        f"epochs: {epochs}\n"
        f'early_stopping {{ metric: "loss" patience: {min(max(epochs // 3, 3), recipe.most_patience)} }}\n'
        "# A run keeps its newest checkpoints, and its best one as best.safetensors.\n"
        "# test, predict and export take the newest, unless you name that file in place of this one.\n"
        "keep_checkpoints: 2\n\n"
        "# The rate rises for warmup steps, and then falls to 0 by the last epoch.\n"
        f"updater {{ type: kAdamW weight_decay: {0.01 if net else 0.05} learning_rate {{ {rate} }} }}\n\n"
        f"neuralnet {{\n{textwrap.indent(_data_layers(data, recipe, batch, output), '  ')}\n"
        f"{textwrap.indent(recipe.layers, '  ')}}}\n"
    )


def _data_layers(data: Data, recipe: Recipe, batch: int, output: Path) -> str:
    layers = []
    for phase, store in data.stores.items():
        reading = recipe.training if phase == "train" else recipe.testing
        conf = portable_store(store, output) | {"batchsize": [batch]} | reading
        layers.append(recipe.entry | {"type": "kRecordInput", "include": [PHASES[phase]], "store_conf": conf})
    lines = (line for note in _data_notes(data, recipe) for line in textwrap.wrap(note, _COMMENT_WIDTH))
    return "".join(f"# {line}\n" for line in lines) + layers_text(*layers)


def _data_notes(data: Data, recipe: Recipe) -> list[str]:
    notes = list(recipe.notes)
    if share := data.stores["train"].get("holdout"):
        notes.append(f"holdout keeps {share:.0%} of the records from training, for the test.")
    if "pad" in recipe.training and "flip" not in recipe.training:
        notes.append("pad shifts the training images at random. Add flip: true if a mirror image keeps its label.")
    if any("skip_unreadable" in store for store in data.stores.values()):
        notes.append("Some files cannot be read. skip_unreadable leaves them out, and each run names them.")
    if fitted := data.source.fitted:
        notes += inputs_text(fitted)
        notes.append("Numbers are standardised and texts become categories, as the training rows teach.")
        notes += [f"Column {quote(name)} is left out: it {why}." for name, why in fitted["left_out"].items()]
        notes.append('To leave a column out, write table { ignore_column: "NAME" } in each store_conf.')
        if data.task.kind == VALUES:
            notes.append("The labels are standardised too, so the loss is not in their units. Predictions are.")
    return notes
