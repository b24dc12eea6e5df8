"""The `netconf` command. Each subcommand imports the library only when it runs."""

import gc

import click

from netconf.cli import converting, inspecting, predicting, starting, training
from netconf.cli.outcome import CommandGroup


@click.group(
    cls=CommandGroup,
    commands=[each for module in (starting, training, predicting, inspecting, converting) for each in module.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="netconf-train")
def main() -> None:
    """Train and run neural nets described in text.

    \b
    Start with: netconf init lenet && netconf train model.prototxt
    """
    gc.set_threshold(50_000)  # building a net makes many small objects that last, so frequent collections find nothing
