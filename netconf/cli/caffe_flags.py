"""The flags of the `caffe` program, which take one dash or two."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from netconf.config.paths import exists

Decorator: TypeAlias = Callable[[Any], Any]
CAFFE_TEST_BATCHES = 50


def flag(name: str, *names: str, **settings: Any) -> Decorator:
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


def job_as_with_caffe(name: str) -> Decorator:
    """JOB or the flag `name` becomes the command's `path`, and -gpu joins its `overrides`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.argument("path", metavar="JOB", required=False)
        @flag(name, "flagged_job", metavar="FILE", help="In place of JOB, as with caffe.")
        @flag("gpu", callback=_gpu_overrides, metavar="N", help="Ask for this GPU, as gpu: N in the job does.")
        @functools.wraps(command)
        def merged(path: str | None, flagged_job: str | None, gpu: list[str], **options: Any) -> None:
            if path is not None and flagged_job is not None:
                raise click.UsageError(f"Expected JOB or -{name}, found both.")
            if path is None and flagged_job is None:
                raise click.UsageError("Missing argument 'JOB'.")
            options["overrides"] = [*options["overrides"], *gpu]
            command(path=flagged_job if path is None else path, **options)

        return merged

    return decorate


def signal_options(command: Callable[..., None]) -> Callable[..., None]:
    """Training scripts often pass these, so they are taken, but only Ctrl-C's usual effect is honoured."""

    def remark(context: click.Context, option: click.Parameter, effect: str | None) -> None:
        if effect and (option.name, effect) != ("sigint_effect", "stop"):
            click.echo(f"-{option.name} has no effect: Ctrl-C and SIGTERM write a snapshot and stop.", err=True)

    effects = click.Choice(["snapshot", "stop", "none"])
    for name in ("sigint_effect", "sighup_effect"):
        command = flag(name, type=effects, callback=remark, hidden=True, expose_value=False)(command)
    return command


level_option = flag("level", type=int, metavar="N", help="The level of a Caffe net.")
stage_option = flag(
    "stage", "stages", multiple=True, callback=_split_stages, metavar="A,B", help="The stages of a Caffe net."
)
