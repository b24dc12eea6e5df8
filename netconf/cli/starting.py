"""Commands that give a user a job and data."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from netconf.cli.options import force_option, json_option, python_option
from netconf.cli.outcome import outcome, show
from netconf.config.paths import expand_home

_label_option = click.option(
    "--label", "labels", multiple=True, metavar="COLUMN", help="A table's label column, by name or number from 1."
)
_table_option = click.option(
    "--table", default="", metavar="FIELDS", help="How to read a table, such as 'decimal: COMMA'."
)
_size_option = click.option("--size", type=click.IntRange(1, 16384), metavar="N", help="Resize images to N x N pixels.")


@click.command()
@click.argument("model", required=False)
@click.option("--data", "path", metavar="PATH", help="Write a job for this folder, list, table, npz file or data set.")
@click.option("--from", "net", metavar="NET", help="Fine-tune this Caffe net, checkpoint or model, such as resnet18.")
@click.option("--weights", multiple=True, metavar="FILE", help="The weights of the net to fine-tune.")
@_label_option
@_table_option
@click.option("--task", type=click.Choice(["classification", "regression"]), help="Default: the labels tell.")
@_size_option
@click.option("-o", "--output", default="model.prototxt", metavar="FILE", help="Default: model.prototxt.")
@force_option
@json_option
@python_option
def init(model: str | None, path: str | None, output: str, force: bool, as_json: bool, **choices: Any) -> None:
    """Write a job for your data, or a bundled model's. With neither, list the bundled models."""
    if path is not None and model:
        raise click.UsageError(f"give a MODEL or --data; to fine-tune that model, write --from {shlex.quote(model)}")
    if path is None and any(choices.values()):
        raise click.UsageError("--from, --weights, --label, --table, --task and --size need --data")
    if choices["weights"] and not choices["net"]:
        raise click.UsageError("--weights needs the net that they belong to, in --from")
    with outcome(as_json) as result:
        from netconf.api.models import bundled_models, model_path

        text = f"Wrote {output}. Next: netconf train {shlex.quote(output)}"
        if path is not None:
            from netconf.api.starter.command import write_starter

            result |= write_starter(path, expand_home(output), force=force, **choices)
            unit = "classes" if result["task"] == "classification" else "output" + "s" * (result["outputs"] > 1)
            text = f"Found {result['records']:,} records: {result['task']} with {result['outputs']} {unit}.\n{text}"
        elif model is not None:
            from netconf.api.output_files import write_job

            write_job(expand_home(output), model_path(model).read_bytes(), force)
            result["job"] = output
        else:
            result["models"] = bundled_models()
            text = "\n".join(f"{name:14}{summary}" for name, summary in result["models"].items())
        if not as_json:
            show(text)


@click.group()
def data() -> None:
    """Fetch, describe and measure data."""


@data.command()
@click.argument("name", required=False)
@click.option("--mirror", metavar="URL", help="Another address, or a folder, that has the data set's files.")
@json_option
def get(name: str | None, mirror: str | None, as_json: bool) -> None:
    """Fetch a data set into the cache. Without a name, list them."""
    with outcome(as_json) as result:
        from netconf.api.data.fetching import fetch_dataset, known_datasets

        if name is None:
            result["datasets"] = known_datasets()
            rows = result["datasets"].items()
            text = "\n".join(f"{key:15}{each['summary']}{', fetched' * each['fetched']}" for key, each in rows)
        else:
            with _progress_bars() as progress_of:
                result |= fetch_dataset(name, mirror, progress_of)
            text = f'It is in {result["folder"]}. A job reads it with store_conf {{ dataset: "{result["dataset"]}" }}'
        if not as_json:
            show(text)


@data.command()
@click.argument("source")
@_label_option
@_table_option
@json_option
def info(source: str, labels: tuple[str, ...], table: str, as_json: bool) -> None:
    """Describe a folder, a file, a data set or a job's data."""
    with outcome(as_json) as result:
        from netconf.api.data.description import describe_data
        from netconf.report.data_facts import facts_text

        result |= describe_data(source, labels, table)
        if not as_json:
            show(facts_text(result))


@data.command()
@click.argument("source")
@click.option("-o", "--output", metavar="FILE", help="Write each element's mean, as .npy or .binaryproto.")
@_size_option
@force_option
@json_option
def mean(source: str, output: str | None, size: int | None, force: bool, as_json: bool) -> None:
    """Measure the training records' mean and deviation, for a job's mean_value, std_value or mean_file."""
    with outcome(as_json) as result:
        from netconf.api.data.description import write_mean

        result |= write_mean(source, output, size, force)
        if not as_json:
            wrote = f"\nWrote {output}" if output else ""
            show(f"mean_value: {result['mean']} std_value: {result['std']}{wrote}")


@contextmanager
def _progress_bars() -> Iterator[Callable[[str], Callable[[int, int | None], None]]]:
    """Yields a function that starts a file's bar."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True)) as bars:

        def start(file: str) -> Callable[[int, int | None], None]:
            bar = bars.add_task(file, total=None)
            return lambda done, total: bars.update(bar, completed=done, total=total)

        yield start


COMMANDS: list[click.Command] = [init, data]
