"""Commands that describe a net."""

from typing import Any

import click

from netconf.cli.caffe_flags import flag, gpu_option, level_option, one_job, stage_option
from netconf.cli.options import (
    device_option,
    force_option,
    job_argument,
    json_option,
    optional_job_argument,
    output_option,
    python_option,
    set_option,
    threads_option,
)
from netconf.cli.outcome import outcome


@click.command()
@job_argument
@set_option
@level_option
@stage_option
@python_option
@json_option
def check(as_json: bool, **options: Any) -> None:
    """Validate a job, and list its layers' shapes and costs."""
    with outcome(as_json) as result:
        from netconf.api.inspection import check_job
        from netconf.report.tables import check_table

        description, problems = check_job(**options)
        result |= description
        if not as_json:
            click.echo(check_table(description))
        problems.raise_any()


@click.command()
@optional_job_argument
@set_option
@device_option
@threads_option
@flag("model", metavar="FILE", help="In place of JOB, as with caffe.")
@gpu_option
@level_option
@stage_option
@python_option
@json_option
def time(as_json: bool, **options: Any) -> None:
    """Time each layer and the whole step, on random inputs."""
    options["path"] = one_job(options["path"], options.pop("model"), "model")
    options["overrides"] = [*options["overrides"], *options.pop("gpu")]
    with outcome(as_json) as result:
        from netconf.api.inspection import time_job
        from netconf.report.tables import time_table

        result |= time_job(**options)
        if not as_json:
            click.echo(time_table(result))


@click.command()
@job_argument
@output_option
@click.option("--phase", type=click.Choice(["train", "validation", "test"]), default="train", help="Default: train.")
@set_option
@force_option
@level_option
@stage_option
@python_option
@json_option
def draw(as_json: bool, **options: Any) -> None:
    """Draw a net, with its shapes, as an SVG file."""
    with outcome(as_json) as result:
        from netconf.api.drawing import draw_job

        result |= draw_job(**options)


COMMANDS: list[click.Command] = [check, time, draw]
