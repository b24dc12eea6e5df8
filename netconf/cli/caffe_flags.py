"""The flags of the `caffe` program, which `train` and `test` also take, with one dash or two."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from netconf.config.paths import exists

CAFFE_TEST_BATCHES = 50


def flag(name: str, *names: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(f"--{name}", f"-{name}", *names, **settings)


def split_paths(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """`a,b` names two files, unless one file has that very name."""
    return [path for value in values for path in ([value] if exists(Path(value)) else value.split(","))]


def _split_stages(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [stage for value in values for stage in value.split(",") if stage]


def _gpu_overrides(context: click.Context, option: click.Parameter, value: str | None) -> list[str]:
    if not value:
        return []
    if value != "all" and not value.isdecimal():
        advice = "Caffe gives each GPU a batch of its own, which --set updater.accumulate=N does on one"
        raise click.BadParameter(f"expected the number of one GPU, found {value!r}. {advice}.")
    return [f"gpu={0 if value == 'all' else value}"]


def one_job(argument: str | None, flagged: str | None, name: str) -> str:
    if argument is not None and flagged is not None:
        raise click.UsageError(f"Expected JOB or -{name}, found both.")
    if (path := flagged if argument is None else argument) is None:
        raise click.UsageError("Missing argument 'JOB'.")
    return path


def signal_options(command: Callable[..., None]) -> Callable[..., None]:
    """Training scripts often pass these, so they are taken, but only Ctrl-C's usual effect is honoured."""

    def remark(context: click.Context, option: click.Parameter, effect: str | None) -> None:
        if effect and (option.name, effect) != ("sigint_effect", "stop"):
            click.echo(f"-{option.name} has no effect: Ctrl-C and SIGTERM write a snapshot and stop.", err=True)

    effects = click.Choice(["snapshot", "stop", "none"])
    for name in ("sigint_effect", "sighup_effect"):
        command = flag(name, type=effects, callback=remark, hidden=True, expose_value=False)(command)
    return command


gpu_option = flag("gpu", callback=_gpu_overrides, metavar="N", help="Ask for this GPU, as gpu: N in the job does.")
level_option = flag("level", type=int, metavar="N", help="The level of a Caffe net.")
stage_option = flag(
    "stage", "stages", multiple=True, callback=_split_stages, metavar="A,B", help="The stages of a Caffe net."
)
