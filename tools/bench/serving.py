"""A contender's own side of its process. It answers each line of JSON on standard input with one on standard output."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import netconf


def serve(make_worker: Callable[..., object]) -> None:
    """Each line names a method of the worker, which is made from the contender's name and settings."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not pass for a reply
    worker = make_worker(sys.argv[1], **json.loads(sys.argv[2]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = getattr(worker, method)(*arguments)
        except netconf.Error as error:
            reply = {"error": str(error), "bad_input": isinstance(error, netconf.InputError)}
        print(json.dumps(reply), file=replies, flush=True)


def median_ms(step: Callable[[], object], seconds: float, warm_up: bool = True) -> float:
    return statistics.median(each_ms(step, seconds, warm_up))


def each_ms(step: Callable[[], object], seconds: float, warm_up: bool = True) -> list[float]:
    if warm_up:
        step()  # wakes the threads and refills the caches
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - start))
    return times
