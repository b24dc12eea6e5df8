"""Reads a generated table, and prints the speed and the peak memory: tools/time_tables.py [ROWS]."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from netconf.api.data.survey import open_store

COLUMNS, DISTINCT_ROWS = 50, 1000


def main(rows: int) -> None:
    numbers = np.random.default_rng(0).random((DISTINCT_ROWS, COLUMNS - 2))
    block = "".join(f"{','.join(f'{x:.4f}' for x in row)},town {i % 90},{i % 3}\n" for i, row in enumerate(numbers))
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "table.csv")).open("w") as file:
            file.write("".join(f"x{i}," for i in range(COLUMNS - 1)) + "label\n")
            file.writelines([block] * (rows // DISTINCT_ROWS))
        start = time.perf_counter()
        (source := open_store({"path": str(path)})).load()
        seconds, megabytes = time.perf_counter() - start, path.stat().st_size / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{source.count:,} rows, {megabytes:.0f} MB, in {seconds:.1f} s; streamed: {source.streamed}; {peak:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500_000)
