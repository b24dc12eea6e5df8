"""Commands that describe a net."""

from typing import Any

import click

from netconf.cli.caffe_flags import job_as_with_caffe
from netconf.cli.options import device_options, job_argument, job_options, output_options
from netconf.cli.outcome import outcome, show


@click.command()
@job_argument
@job_options
def check(as_json: bool, **options: Any) -> None:
    """Validate a job, and list its layers' shapes and costs."""
    with outcome(as_json) as result:
        from netconf.api.inspection import check_job
        from netconf.report.tables import check_table

        description, problems = check_job(**options)
        result |= description
        if not as_json:
            show(check_table(description))
        problems.raise_any()


@click.command()
@job_as_with_caffe("model")
@device_options
@job_options
def time(as_json: bool, **options: Any) -> None:
    """Time each layer and the whole step, on random inputs."""
    with outcome(as_json) as result:
        from netconf.api.inspection import time_job
        from netconf.report.tables import time_table

        result |= time_job(**options)
        if not as_json:
            show(time_table(result))


@click.command()
@job_argument
@output_options
@click.option("--phase", type=click.Choice(["train", "validation", "test"]), default="train", help="Default: train.")
@job_options
def draw(as_json: bool, **options: Any) -> None:
    """Draw a net, with its shapes, as an SVG file."""
    with outcome(as_json) as result:
        from netconf.api.drawing import draw_job

        result |= draw_job(**options)


COMMANDS: list[click.Command] = [check, time, draw]
