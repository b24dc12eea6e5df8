"""`netconf train` on several ranks: starting them, and being one."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netconf.cli.outcome import outcome
from netconf.config.errors import InputError

if TYPE_CHECKING:
    from netconf.api.opening import Opened

ranks_option = click.option(
    "--ranks",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Processes to train in. Default: as the job's cluster and gpu fields ask.",
)


def job_for_this_process(ranks: int | None, options: Mapping[str, Any]) -> "Opened | str":
    """If the job is for several ranks, this runs them and ends the command."""
    from netconf.api.opening import open_job
    from netconf.backends.cuda.libraries import has_driver
    from netconf.cluster.launch import has_mpi, launched_ranks
    from netconf.cluster.parent import start_ranks
    from netconf.cluster.topology import ranks_asked

    launched = launched_ranks()
    if launched > 1 or (launched and ranks is None):  # a lone task, such as a shell under srun, may start ranks
        if ranks not in (None, launched):
            raise InputError(f"--ranks: expected the {launched} that the launcher has started, found {ranks}")
        return options["path"]
    opened = open_job(options["path"], options["overrides"], options["level"], options["stages"])
    if ranks is None:
        on_gpus = len(opened.job.conf.gpu) > 1 and options["device"] in ("auto", "cuda") and has_driver()
        ranks = asked if (asked := ranks_asked(opened.job.conf, on_gpus)) == 1 or has_mpi() else 1
    if ranks > 1:
        context = click.get_current_context()
        context.exit(start_ranks(ranks, ["train", *context.meta["arguments"]]))
    return opened


@contextmanager
def outcome_of_ranks(as_json: bool) -> Iterator[dict[str, Any]]:
    """Like `outcome`. Of several ranks, only the first speaks."""
    from netconf.cluster.launch import launched_ranks
    from netconf.cluster.parent import Parent

    parent, speaks = Parent(), True
    try:
        with outcome(as_json) as result:
            if launched_ranks() > 1:
                from netconf.cluster.watchdog import Failure, say_last_words
                from netconf.cluster.world import join_world

                def last_words(failure: Failure) -> None:
                    say_last_words(failure)
                    if as_json:
                        click.echo(json.dumps({"error": "\n".join(failure.problems)}), file=sys.__stdout__)
                    parent.tell(failure.status)

                (world := join_world()).watchdog.last_words = last_words
                parent.connect()
                if not (speaks := world.rank == 0):
                    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
            yield result
    except click.exceptions.Exit as end:
        if speaks:
            parent.tell(end.exit_code)
        raise
