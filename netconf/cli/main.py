"""The commands. Each imports the library only when it runs."""

import shlex
from pathlib import Path
from typing import Any

import click

from netconf.cli.outcome import JsonAwareGroup, outcome

job_argument = click.argument("path", metavar="JOB")
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="PATH=VALUE", help="Change a field, such as conv1.frozen=true."
)
device_option = click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda[:N] or reference.")
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads. Default: the usable cores.")
weights_option = click.option("--weights", multiple=True, metavar="FILE", help="Weights to load; later files win.")
workspace_option = click.option("--workspace", metavar="DIR", help="The folder of runs. Default: runs/<job name>.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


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
@job_argument
@click.option("--steps", type=int, metavar="N", help="The step to end at, in place of train_steps.")
@click.option("--seed", type=int, metavar="N", help="In place of the job's seed.")
@click.option("--resume", is_flag=True, help="Continue this job's newest run.")
@weights_option
@click.option("--fresh", multiple=True, metavar="LAYER", help="Do not load this layer's weights.")
@workspace_option
@set_option
@device_option
@threads_option
@json_option
def train(steps: int | None, seed: int | None, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Train a job."""
    with outcome(as_json) as result:
        from netconf.api.trainer import Trainer

        short_forms = [f"{key}={value}" for key, value in (("train_steps", steps), ("seed", seed)) if value is not None]
        trainer = Trainer.from_file(overrides=[*overrides, *short_forms], **options)
        try:
            trainer.run()
        finally:
            result |= trainer.summary


@main.command()
@job_argument
@weights_option
@workspace_option
@set_option
@device_option
@threads_option
@json_option
def test(as_json: bool, **options: Any) -> None:
    """Test a job's newest checkpoint, or other weights. A generating net prints its text."""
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
@json_option
def time(as_json: bool, **options: Any) -> None:
    """Time each layer and the whole step, on random inputs."""
    with outcome(as_json) as result:
        from netconf.api.inspection import time_job
        from netconf.report.tables import time_table

        result |= time_job(**options)
        if not as_json:
            click.echo(time_table(result))
