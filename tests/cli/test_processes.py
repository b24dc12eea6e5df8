"""What only a real process shows."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.jobs import NETCONF, read_until, started, write_job

TRAIN = [*NETCONF, "train", "job.conf", "--device=reference"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *NETCONF[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "click" in imported and "Commands:" in result.stdout
    assert not imported & {"numpy", "google", "llvmlite", "rich"}


def test_a_run_outlives_the_reader_of_its_progress():
    write_job()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with started(*TRAIN, "--json", env=environment) as process:
        process.stderr.close()
        assert json.load(process.stdout)["step"] == 6
        assert process.wait() == 0


def test_a_job_may_come_through_a_pipe_and_standard_error_be_closed():
    job = Path(write_job()).read_text()
    command = ["sh", "-c", '"$@" 2>&-', "sh", *NETCONF, "train", "/dev/stdin", "--device=reference", "--json"]
    assert json.loads(subprocess.check_output(command, input=job, text=True))["step"] == 6


def test_a_closed_standard_output_gives_no_traceback():
    with started(*NETCONF, "init") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_terminal_gets_a_bar_and_its_cursor_back():
    write_job()
    screen, terminal = pty.openpty()
    shown = b""
    with started(*TRAIN, "--steps=50", stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "80"}):
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as stream:  # Linux ends a terminal with an error
            while part := stream.read(4096):
                shown += part
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert re.search(r"50/50 loss [\d.]+  accuracy [\d.]+  [\d,]+ samples/s  0:00:00 left", text)
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_tensorboard_serves_a_run_that_is_still_going():
    write_job(settings="train_steps: 100000000 disp_freq: 200 test_freq: 200")
    board = ["--logdir=runs", "--host=127.0.0.1", "--port=0", "--reload_interval=1", "--load_fast=false"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def points_beyond(count, phase):
        for _ in range(600):
            query = f"{address}data/plugin/scalars/scalars?tag=loss&run=job/001/{phase}"
            with suppress(OSError), direct.open(query) as response:
                if len(points := json.load(response)) > count:
                    return points
            time.sleep(0.1)
        return []

    with (
        started(*TRAIN, stderr=subprocess.DEVNULL) as run,
        started(sys.executable, "-m", "tensorboard.main", *board) as server,
    ):
        address = re.search(r"http://127\.0\.0\.1:\d+/", read_until(server.stderr, "http://127.0.0.1:"))[0]
        earlier = points_beyond(0, "train")
        assert earlier and points_beyond(len(earlier), "train") and points_beyond(0, "test")
        run.send_signal(signal.SIGTERM)
        assert run.wait() == 143
