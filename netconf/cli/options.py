"""The options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from netconf.cli.caffe_flags import Decorator, flag, level_option, split_paths, stage_option
from netconf.cli.outcome import outcome
from netconf.config.errors import InputError


def _together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def python_option(command: Callable[..., None]) -> Callable[..., None]:
    """The only two ways in which a command comes to run the user's code."""

    @click.option("--layers", "layer_files", multiple=True, metavar="FILE.py", help="Load your own layers from it.")
    @click.option("--allow-python", is_flag=True, help="Run the code that the job's Python layers name.")
    @functools.wraps(command)
    def allowing(layer_files: tuple[str, ...], allow_python: bool, **options: Any) -> None:
        for file in dict.fromkeys(layer_files):
            from netconf.api.layer_files import load_layer_file

            try:
                load_layer_file(file)
            except InputError:
                with outcome(options["as_json"]):
                    raise
        if allow_python:
            from netconf.layers.python import allowing_python

            click.get_current_context().with_resource(allowing_python())
        command(**options)

    return allowing


job_argument = click.argument("path", metavar="JOB")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
force_option = click.option("--force", is_flag=True, help="Overwrite files that are already there.")
output_options = _together(
    click.option("-o", "--output", required=True, metavar="FILE", help="The file to write."), force_option
)
weights_options = _together(
    flag("weights", multiple=True, callback=split_paths, metavar="FILE", help="Weights to load; later files win."),
    click.option("--workspace", metavar="DIR", help="The folder of runs. Default: runs/<job name>."),
)
device_options = _together(
    click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda[:N] or reference."),
    click.option("--threads", type=int, metavar="N", help="CPU threads. Default: the usable cores."),
)
job_options = _together(
    click.option(
        "--set", "overrides", multiple=True, metavar="PATH=VALUE", help="Change a field, such as conv1.frozen=true."
    ),
    level_option,
    stage_option,
    python_option,
    json_option,
)
