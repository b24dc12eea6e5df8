"""Commands that write a job in another format."""

from typing import Any

import click

from netconf.cli.options import device_options, job_argument, job_options, output_options, weights_options
from netconf.cli.outcome import outcome


@click.command()
@job_argument
@output_options
@job_options
def convert(as_json: bool, **options: Any) -> None:
    """Write a Caffe net or solver as a netconf job."""
    with outcome(as_json) as result:
        from netconf.api.conversion import convert_job

        result |= convert_job(**options)


@click.command()
@job_argument
@output_options
@weights_options
@click.option(
    "--blob", "blobs", multiple=True, metavar="NAME", help="An output of the ONNX model. Default: the predictions."
)
@device_options
@job_options
def export(as_json: bool, **options: Any) -> None:
    """Write a trained net as .onnx, or as a .caffemodel with its deploy prototxt."""
    with outcome(as_json) as result:
        from netconf.api.exporting import export_job

        result |= export_job(**options)


COMMANDS: list[click.Command] = [convert, export]
