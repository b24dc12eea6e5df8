"""Commands that describe a net."""

from typing import Any

import click

from netconf.cli.options import device_option, job_argument, json_option, python_option, set_option, threads_option
from netconf.cli.outcome import outcome


@click.command()
@job_argument
@set_option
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
@job_argument
@set_option
@device_option
@threads_option
@python_option
@json_option
def time(as_json: bool, **options: Any) -> None:
    """Time each layer and the whole step, on random inputs."""
    with outcome(as_json) as result:
        from netconf.api.inspection import time_job
        from netconf.report.tables import time_table

        result |= time_job(**options)
        if not as_json:
            click.echo(time_table(result))


COMMANDS: list[click.Command] = [check, time]
