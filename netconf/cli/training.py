"""Commands that train and test."""

from typing import Any

import click

from netconf.cli.caffe_flags import (
    CAFFE_TEST_BATCHES,
    flag,
    gpu_option,
    level_option,
    one_job,
    signal_options,
    stage_option,
)
from netconf.cli.options import (
    device_option,
    field_overrides,
    json_option,
    optional_job_argument,
    python_option,
    set_option,
    threads_option,
    weights_option,
    workspace_option,
)
from netconf.cli.outcome import outcome
from netconf.cli.ranks import job_for_this_process, outcome_of_ranks, ranks_option

_FIELD_OPTIONS = {"epochs": "epochs", "steps": "train_steps", "seed": "seed", "projector": "tensorboard.projector"}


@click.command()
@optional_job_argument
@click.option("--steps", type=int, metavar="N", help="The step to end at, in place of train_steps or epochs.")
@click.option("--epochs", type=float, metavar="N", help="Passes over the training data, in place of the job's length.")
@click.option("--seed", type=int, metavar="N", help="In place of the job's seed.")
@click.option("--projector", metavar="LAYER", help="Send its outputs in the last test to TensorBoard's projector.")
@click.option("--resume", is_flag=True, help="Continue this job's newest run.")
@weights_option
@click.option("--fresh", multiple=True, metavar="LAYER", help="Do not load this layer's weights.")
@workspace_option
@set_option
@device_option
@threads_option
@ranks_option
@flag("solver", metavar="FILE", help="In place of JOB, as with caffe.")
@flag("snapshot", metavar="FILE", help="Continue from this .solverstate or checkpoint.")
@gpu_option
@level_option
@stage_option
@signal_options
@click.option("--force", is_flag=True, help="Overwrite the Caffe snapshots of an earlier run.")
@python_option
@json_option
def train(snapshot: str | None, force: bool, ranks: int | None, as_json: bool, **options: Any) -> None:
    """Train a job, or a Caffe solver."""
    options["path"] = one_job(options["path"], options.pop("solver"), "solver")
    fields = field_overrides(**{field: options.pop(option) for option, field in _FIELD_OPTIONS.items()})
    options["overrides"] = [*options["overrides"], *options.pop("gpu"), *fields]
    if snapshot and options["resume"]:
        raise click.UsageError("Expected --resume or -snapshot, found both.")
    options["resume"] = snapshot or options["resume"]
    with outcome_of_ranks(as_json) as result:
        options["path"] = job_for_this_process(ranks, options)
        from netconf.api.trainer import Trainer

        trainer = Trainer.from_file(**options)
        try:
            trainer.run(force)
        finally:
            result |= trainer.summary


@click.command()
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
    default = field_overrides(test_steps=CAFFE_TEST_BATCHES if model else None)
    options["overrides"] = [
        *default,
        *options["overrides"],
        *options.pop("gpu"),
        *field_overrides(test_steps=iterations),
    ]
    with outcome(as_json) as result:
        from netconf.api.evaluation import evaluate_job
        from netconf.report.classes import classes_text
        from netconf.report.notes import format_text
        from netconf.report.terminal import format_metrics

        result |= evaluate_job(**options)
        if not as_json and "text" in result:
            click.echo(format_text(result["text"]))
        if not as_json and result["test"]:
            click.echo(f"test  {format_metrics(result['test'])}")
        if not as_json and "classes" in result:
            click.echo(f"\n{classes_text(result['classes'], result['confusion'])}")


@click.command()
@click.argument("folder", metavar="[DIR]", required=False)
@json_option
def runs(folder: str | None, as_json: bool) -> None:
    """List the runs in DIR, or in runs/: their state, their results, and what differs between their jobs."""
    with outcome(as_json) as result:
        from netconf.api.run_listing import list_runs
        from netconf.report.run_table import runs_table

        result |= list_runs(folder)
        if not as_json:
            click.echo(runs_table(result))


COMMANDS: list[click.Command] = [train, test, runs]
