"""The command that runs files through a trained net."""

import click

COMMANDS: list[click.Command] = []
