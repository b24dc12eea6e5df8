"""Commands that train and test."""

from typing import Any

import click

from netconf.cli.caffe_flags import CAFFE_TEST_BATCHES, flag, job_as_with_caffe, signal_options
from netconf.cli.options import device_options, job_options, json_option, weights_options
from netconf.cli.outcome import outcome, show
from netconf.cli.ranks import job_for_this_process, outcome_of_ranks, ranks_option

_FIELD_OPTIONS = {"epochs": "epochs", "steps": "train_steps", "seed": "seed", "projector": "tensorboard.projector"}


@click.command()
@job_as_with_caffe("solver")
@click.option("--steps", type=int, metavar="N", help="The step to end at, in place of train_steps or epochs.")
@click.option("--epochs", type=float, metavar="N", help="Passes over the training data, in place of the job's length.")
@click.option("--seed", type=int, metavar="N", help="In place of the job's seed.")
@click.option("--projector", metavar="LAYER", help="Send its outputs in the last test to TensorBoard's projector.")
@click.option("--resume", is_flag=True, help="Continue this job's newest run.")
@weights_options
@click.option("--fresh", multiple=True, metavar="LAYER", help="Do not load this layer's weights.")
@device_options
@ranks_option
@flag("snapshot", metavar="FILE", help="Continue from this .solverstate or checkpoint.")
@signal_options
@click.option("--force", is_flag=True, help="Overwrite the Caffe snapshots of an earlier run.")
@job_options
def train(snapshot: str | None, force: bool, ranks: int | None, as_json: bool, **options: Any) -> None:
    """Train a job, or a Caffe solver."""
    fields = {field: options.pop(option) for option, field in _FIELD_OPTIONS.items()}
    options["overrides"] += [f"{field}={value}" for field, value in fields.items() if value is not None]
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
@job_as_with_caffe("model")
@weights_options
@device_options
@flag("iterations", type=click.IntRange(1), metavar="N", help="Batches to test. With -model, the default is 50.")
@job_options
def test(iterations: int | None, as_json: bool, **options: Any) -> None:
    """Test a job's newest checkpoint, or other weights. A generating net prints its text."""
    if iterations:
        options["overrides"].append(f"test_steps={iterations}")
    elif click.get_current_context().params["flagged_job"]:
        options["overrides"].insert(0, f"test_steps={CAFFE_TEST_BATCHES}")
    with outcome(as_json) as result:
        from netconf.api.evaluation import evaluate_job

        result |= evaluate_job(**options)
        if not as_json:
            _show_test(result)


def _show_test(result: dict[str, Any]) -> None:
    from netconf.report.classes import classes_text
    from netconf.report.terminal import format_metrics

    if "text" in result:
        show(result["text"])
    if result["test"]:
        show(f"test  {format_metrics(result['test'])}")
    if "classes" in result:
        show(f"\n{classes_text(result['classes'], result['confusion'])}")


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
            show(runs_table(result))


COMMANDS: list[click.Command] = [train, test, runs]
