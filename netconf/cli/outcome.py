"""How a command ends: its JSON, its message and its exit status."""

import io
import json
import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import click

from netconf.config.errors import Error, InputError
from netconf.config.tree import printable
from netconf.report.notes import format_text, say, showing_notes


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


def _message(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.filename:
        return f"{printable(str(error.filename))}: {error.strerror}"
    return str(error) or "interrupted"


def _drop_unwritten(stream: TextIO) -> None:
    """If it is a closed pipe or a full disk, Python's last flush would complain, and change the exit status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _give_up_output(error: OSError) -> None:
    if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had all that it wants
        say(f"error: cannot write to standard output: {error.strerror}")
    _drop_unwritten(sys.stdout)
    _drop_unwritten(sys.stderr)


def show(text: str) -> None:
    """Prints a result, without the control codes that users' text may hold."""
    try:
        click.echo(format_text(text))
    except OSError as error:
        _give_up_output(error)
        click.get_current_context().exit(1)


@contextmanager
def outcome(as_json: bool) -> Iterator[dict[str, Any]]:
    """Yields the command's result, to be filled in. With `as_json` it is printed, after a failure too."""
    result: dict[str, Any] = {}
    status = 0
    try:
        with showing_notes():
            yield result
    except (Error, KeyboardInterrupt, MemoryError, OSError) as error:
        result["error"], status = _message(error), _status(error)
        for problem in getattr(error, "problems", [result["error"]]):
            say(f"error: {problem}" if status < 128 else problem.capitalize() + ".")
    _drop_unwritten(sys.stderr)
    if as_json:
        show(json.dumps(_json_safe(result)))
    click.get_current_context().exit(status)


class CommandGroup(click.Group):
    """What click itself prints ends as a command's result does: cleanly, and in JSON if that is asked for."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        sys.stderr = sys.stderr or io.StringIO()  # None if the shell closed it
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal's encoding lacks
        try:
            return super().main(*arguments, **options)
        except OSError as error:  # in printing the help, say
            _give_up_output(error)
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        ctx.meta["arguments"] = list(ctx.args)  # for a command that starts itself again on several ranks
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            message = error.format_message()
            if as_json:
                show(json.dumps({"error": message}))
            if format_text(message) != message:  # click repeats a stray argument as it is
                raise click.UsageError(format_text(message), error.ctx) from None
            raise
