"""Exports nets with seeded weights to ONNX, and prints how far ONNX Runtime is from netconf, or why one is refused.

    python tools/check_onnx_export.py models FOLDER_OR_NET...

Exit status: 0; 1 a model failed its check.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from netconf.api.exporting import export_job
from tools.bench.seeded import save_weights, seeded_graph


def export_seeded(path: Path, threads: int | None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        save_weights(seeded_graph(path, threads), weights := Path(folder, "weights"))
        result = export_job(path, Path(folder, "net.onnx"), weights, threads=threads)
    return f"{result['largest_error']:.1e}  " + "  ".join(f"{k} {tuple(v)}" for k, v in result["shapes"].items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="jobs or deploy nets, or folders of them")
    parser.add_argument("--threads", type=int, help="for both sides")
    arguments, status = parser.parse_args(), 0
    for path in arguments.paths:
        for job in sorted(path.glob("*.prototxt")) if path.is_dir() else [path]:
            try:
                line = f"ok      {export_seeded(job, arguments.threads)}"
            except netconf.InputError as error:
                line = f"refused {'; '.join(error.problems)}"
            except netconf.Error as error:
                line, status = f"FAIL    {error}", 1
            print(f"{job.stem:28} {line}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
