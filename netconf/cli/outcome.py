"""How a command ends: its JSON, its message and its exit status."""

import io
import json
import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from netconf.config.errors import Error, InputError
from netconf.report.notes import say, showing_notes


def _json_safe(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _json_safe(each) for key, each in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], int):  # a confusion matrix may be large
        return [_json_safe(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _status(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "signal_number", signal.SIGINT)
    return 2 if isinstance(error, InputError | MemoryError) else 1


def _drop_unread_notes() -> None:
    """If standard error is a closed pipe, Python's last flush of it would change the exit status."""
    try:
        sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


@contextmanager
def outcome(as_json: bool) -> Iterator[dict[str, Any]]:
    """Yields the command's result, to be filled in. With `as_json` it is printed, after a failure too."""
    result: dict[str, Any] = {}
    status = 0
    sys.stderr = sys.stderr or io.StringIO()  # None if the shell closed it
    try:
        with showing_notes():
            yield result
    except (Error, KeyboardInterrupt, MemoryError) as error:
        message = "out of memory" if isinstance(error, MemoryError) else str(error) or "interrupted"
        result["error"], status = message, _status(error)
        for problem in getattr(error, "problems", [message]):
            say(f"error: {problem}" if status < 128 else problem.capitalize() + ".")
    _drop_unread_notes()
    if as_json:
        click.echo(json.dumps(_json_safe(result)))
    click.get_current_context().exit(status)


class JsonAwareGroup(click.Group):
    """With `--json`, a usage error gives a JSON object too."""

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        ctx.meta["arguments"] = list(ctx.args)  # for a command that starts itself again on several ranks
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                click.echo(json.dumps({"error": error.format_message()}))
            raise
