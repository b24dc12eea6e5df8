"""The options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from netconf.cli.caffe_flags import (
    flag,
    split_paths,
)
from netconf.cli.outcome import outcome
from netconf.config.errors import InputError

job_argument = click.argument("path", metavar="JOB")
optional_job_argument = click.argument("path", metavar="JOB", required=False)
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="PATH=VALUE", help="Change a field, such as conv1.frozen=true."
)
device_option = click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda[:N] or reference.")
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads. Default: the usable cores.")
weights_option = flag(
    "weights", multiple=True, callback=split_paths, metavar="FILE", help="Weights to load; later files win."
)
output_option = click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")
force_option = click.option("--force", is_flag=True, help="Overwrite files that are already there.")
workspace_option = click.option("--workspace", metavar="DIR", help="The folder of runs. Default: runs/<job name>.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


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
                with outcome(options.get("as_json", False)):
                    raise
        if allow_python:
            from netconf.layers.python import allowing_python

            click.get_current_context().with_resource(allowing_python())
        command(**options)

    return allowing


def field_overrides(**fields: int | None) -> list[str]:
    return [f"{field}={value}" for field, value in fields.items() if value is not None]
