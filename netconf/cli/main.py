"""The commands. Each imports the library only when it runs."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from netconf.cli.caffe_flags import (
    CAFFE_TEST_BATCHES,
    flag,
    gpu_option,
    level_option,
    one_job,
    split_paths,
    stage_option,
)
from netconf.cli.outcome import JsonAwareGroup, outcome

job_argument = click.argument("path", metavar="JOB")
optional_job_argument = click.argument("path", metavar="JOB", required=False)
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="PATH=VALUE", help="Change a field, such as conv1.frozen=true."
)
device_option = click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda[:N] or reference.")
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads. Default: the usable cores.")
weights_option = flag(
    "weights", multiple=True, callback=split_paths, metavar="FILE", help="Weights to load; later files win."
)
output_option = click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")
force_option = click.option("--force", is_flag=True, help="Overwrite files that are already there.")
workspace_option = click.option("--workspace", metavar="DIR", help="The folder of runs. Default: runs/<job name>.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def python_option(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--allow-python", is_flag=True, help="Run the code that the job's Python layers name.")
    @functools.wraps(command)
    def allowing(allow_python: bool, **options: Any) -> None:
        if allow_python:
            from netconf.layers.python import allowing_python

            click.get_current_context().with_resource(allowing_python())
        command(**options)

    return allowing


def _overrides(**fields: int | None) -> list[str]:
    return [f"{field}={value}" for field, value in fields.items() if value is not None]


@click.group(cls=JsonAwareGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="netconf-train")
def main() -> None:
    """Train and run neural nets described in text.

    \b
    Start with: netconf init lenet && netconf train model.prototxt
    """


@main.command()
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


@main.command()
@optional_job_argument
@click.option("--steps", type=int, metavar="N", help="The step to end at, in place of train_steps.")
@click.option("--seed", type=int, metavar="N", help="In place of the job's seed.")
@click.option("--resume", is_flag=True, help="Continue this job's newest run.")
@weights_option
@click.option("--fresh", multiple=True, metavar="LAYER", help="Do not load this layer's weights.")
@workspace_option
@set_option
@device_option
@threads_option
@flag("solver", metavar="FILE", help="In place of JOB, as with caffe.")
@flag("snapshot", metavar="FILE", help="Continue from this .solverstate or checkpoint.")
@gpu_option
@level_option
@stage_option
@click.option("--force", is_flag=True, help="Overwrite the Caffe snapshots of an earlier run.")
@python_option
@json_option
def train(
    steps: int | None, seed: int | None, snapshot: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Train a job, or a Caffe solver."""
    options["path"] = one_job(options["path"], options.pop("solver"), "solver")
    options["overrides"] = [*options["overrides"], *options.pop("gpu"), *_overrides(train_steps=steps, seed=seed)]
    if snapshot and options["resume"]:
        raise click.UsageError("Expected --resume or -snapshot, found both.")
    options["resume"] = snapshot or options["resume"]
    with outcome(as_json) as result:
        from netconf.api.trainer import Trainer

        trainer = Trainer.from_file(**options)
        try:
            trainer.run(force)
        finally:
            result |= trainer.summary


@main.command()
@optional_job_argument
@weights_option
@workspace_option
@set_option
@device_option
@threads_option
@flag("model", metavar="FILE", help="In place of JOB, as with caffe.")
@flag("iterations", type=click.IntRange(1), metavar="N", help="Batches to test. With -model, the default is 50.")
@gpu_option
@level_option
@stage_option
@python_option
@json_option
def test(model: str | None, iterations: int | None, as_json: bool, **options: Any) -> None:
    """Test a job's newest checkpoint, or other weights. A generating net prints its text."""
    options["path"] = one_job(options["path"], model, "model")
    default = _overrides(test_steps=CAFFE_TEST_BATCHES if model else None)
    options["overrides"] = [*default, *options["overrides"], *options.pop("gpu"), *_overrides(test_steps=iterations)]
    with outcome(as_json) as result:
        from netconf.api.evaluation import evaluate_job
        from netconf.report.terminal import format_metrics, format_text

        result |= evaluate_job(**options)
        if not as_json and "text" in result:
            click.echo(format_text(result["text"]))
        if not as_json and result["test"]:
            click.echo(f"test  {format_metrics(result['test'])}")


@main.command()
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


@main.command()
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


@main.command()
@job_argument
@output_option
@set_option
@force_option
@python_option
@json_option
def convert(as_json: bool, **options: Any) -> None:
    """Write a Caffe net or solver as a netconf job."""
    with outcome(as_json) as result:
        from netconf.api.conversion import convert_job

        result |= convert_job(**options)


@main.command()
@job_argument
@output_option
@weights_option
@workspace_option
@set_option
@force_option
@python_option
@json_option
def export(as_json: bool, **options: Any) -> None:
    """Write a job's weights as a .caffemodel, with its deploy prototxt."""
    with outcome(as_json) as result:
        from netconf.api.conversion import export_job

        result |= export_job(**options)
