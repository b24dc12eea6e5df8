"""Commands that give a user a job and data."""

import shlex
from pathlib import Path

import click

from netconf.cli.options import json_option
from netconf.cli.outcome import outcome


@click.command()
@click.argument("model", required=False)
@click.option("-o", "--output", default="model.prototxt", metavar="FILE", help="Default: model.prototxt.")
@json_option
def init(model: str | None, output: str, as_json: bool) -> None:
    """List the bundled models, or write one as a job file."""
    with outcome(as_json) as result:
        from netconf.api.models import bundled_models, write_model

        if model is None:
            result["models"] = bundled_models()
            text = "\n".join(f"{name:14}{summary}" for name, summary in result["models"].items())
        else:
            write_model(model, Path(output))
            result["job"], text = output, f"Wrote {output}. Next: netconf train {shlex.quote(output)}"
        if not as_json:
            click.echo(text)


COMMANDS: list[click.Command] = [init]
