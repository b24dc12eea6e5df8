"""The command that runs files through a trained net."""

from typing import Any

import click

from netconf.cli.options import device_options, force_option, job_argument, job_options, weights_options
from netconf.cli.outcome import outcome, show

_VALUES_SHOWN = 16


@click.command()
@job_argument
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="A .csv, .tsv, .json or .npy file, or a folder for label images.")
@click.option("--top", type=click.IntRange(1), metavar="K", help="Give the K likeliest classes.")
@click.option("--blob", metavar="NAME", help="Give this blob's values, such as a layer's features.")
@click.option("--mean", metavar="FILE|B,G,R", help="For a deploy net: what to subtract from its input.")
@click.option("--scale", type=float, metavar="X", help="For a deploy net: what to multiply by after that.")
@click.option("--skip-unreadable", is_flag=True, help="Name the images that cannot be read, and go on.")
@force_option
@weights_options
@device_options
@job_options
def predict(as_json: bool, **options: Any) -> None:
    """Run images, folders, tables or arrays through a trained net, with its job's preprocessing."""
    with outcome(as_json) as result:
        from netconf.api.predicting.command import predict_job

        predictions: list[dict[str, Any]] = []
        receive = predictions.append if as_json else None if options["output"] else _print
        result |= predict_job(show=receive, **options) | {"predictions": predictions}


def _print(entry: dict[str, Any]) -> None:
    from netconf.api.predicting.reports import Report
    from netconf.config.tree import printable

    for name, *cells in Report.rows(entry):
        shown = [f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell)) for cell in cells[:_VALUES_SHOWN]]
        more = [f"... ({len(cells):,} values; --output writes all)"] * (len(cells) > _VALUES_SHOWN)
        show("\t".join([printable(name), *shown, *more]))


COMMANDS: list[click.Command] = [predict]
