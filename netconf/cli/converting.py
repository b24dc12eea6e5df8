"""Commands that write a job in another format."""

from typing import Any

import click

from netconf.cli.caffe_flags import level_option, stage_option
from netconf.cli.options import (
    device_option,
    force_option,
    job_argument,
    json_option,
    output_option,
    python_option,
    set_option,
    threads_option,
    weights_option,
    workspace_option,
)
from netconf.cli.outcome import outcome


@click.command()
@job_argument
@output_option
@level_option
@stage_option
@set_option
@force_option
@python_option
@json_option
def convert(as_json: bool, **options: Any) -> None:
    """Write a Caffe net or solver as a netconf job."""
    with outcome(as_json) as result:
        from netconf.api.conversion import convert_job

        result |= convert_job(**options)


@click.command()
@job_argument
@output_option
@weights_option
@workspace_option
@click.option(
    "--blob", "blobs", multiple=True, metavar="NAME", help="An output of the ONNX model. Default: the predictions."
)
@level_option
@stage_option
@device_option
@threads_option
@set_option
@force_option
@python_option
@json_option
def export(as_json: bool, **options: Any) -> None:
    """Write a trained net as .onnx, or as a .caffemodel with its deploy prototxt."""
    with outcome(as_json) as result:
        from netconf.api.conversion import export_job

        result |= export_job(**options)


COMMANDS: list[click.Command] = [convert, export]
