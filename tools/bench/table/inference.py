"""The forward pass beside ONNX Runtime and OpenCV, as tools/benchmark_inference.py measures it."""

import netconf
from tools.bench.inference_comparison import as_markdown, compare_inference
from tools.bench.inference_nets import ALL_NETS, NETS
from tools.bench.table.report import Headline, Options, Report, mean_and_worst

_BATCHES = [1, 16]


def inference(options: Options) -> Report:
    for name in set(options.chosen(NETS)).difference(ALL_NETS):
        raise netconf.InputError(f"expected nets among {', '.join(ALL_NETS)}, found {name!r}")
    settings = {key: getattr(options, key) for key in ("threads", "seconds", "rounds", "opencv_python")}
    result = compare_inference(options.chosen(NETS), _BATCHES, **settings)
    rows = {f"{row['net']} at batch {row['batch']}": row for row in result["rows"]}
    failures = [f"`{name}`: the outputs differ" for name, row in rows.items() if not row["outputs_agree"]]
    measured = "failed" if failures else mean_and_worst({name: row["speedup"] for name, row in rows.items()})
    against, target = "the faster of ONNX Runtime and OpenCV 4", "geometric mean 1.3, none below 1.0"
    return Report(
        [Headline("`Net.forward` at batch 1 and 16", against, target, measured)],
        "The median pass, in alternating rounds, with seeded weights. Both peers run netconf's export.",
        as_markdown(result),
        failures,
    )
