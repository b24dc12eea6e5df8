import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from netconf.api.drawing import draw_job
from netconf.report.layout import Spot, arrange
from tests.jobs import STATEFUL, input_layer, problems_of, write_job, write_net

MODELS = Path(__file__).parents[2] / "models"


def drawn(job, **options):
    draw_job(job, "net.svg", **options)
    return ElementTree.parse("net.svg").getroot()


def boxes(svg):
    return [[text.text for text in box.findall("{*}text")] for box in svg.findall("{*}g")]


def paths(svg, style):
    return [path for path in svg.findall("{*}path") if path.get("class") == style]


def test_each_layer_is_drawn_with_its_shape():
    svg = drawn(write_job(STATEFUL), phase="test")
    assert boxes(svg) == [
        ["data", "RecordInput", "4 x 1 x 4 x 4"],
        ["conv", "Convolution 3x3", "BatchNorm bn", "Dropout drop", "4 x 2 x 2 x 2", "28 parameters"],
        ["fc", "InnerProduct", "4 x 3", "27 parameters"],
        ["loss", "SoftmaxLoss", "scalar"],
    ]
    assert len(paths(svg, "arrow")) == 4


def test_names_stay_text():
    name = "</text><script>&\\001\\357\\277\\276"
    svg = drawn(write_net(input_layer(name, 1, 2), f'name: "{name}"'))
    assert boxes(svg)[0][0] == repr("</text><script>&\x01\ufffe") and not svg.findall(".//{*}script")


def test_an_unrolled_layer_is_drawn_once_with_its_loop():
    layers = """
    layer { name: "sum" type: kEltwise srclayers: ["x", "back"] shift: [0, 1] }
    layer { name: "back" type: kInnerProduct innerproduct_conf { num_output: 4 } }
    layer { name: "gru" type: kGRU gru_conf { dim_hidden: 3 } }"""
    svg = drawn(write_net(f"unroll_len: 9 {input_layer('x', 2, 4)}{layers}"))
    assert [box[0] for box in boxes(svg)] == ["x", "sum", "back", "gru"]
    assert boxes(svg)[2][2:] == ["2 x 4", "at each of 9 time steps", "20 parameters"]
    assert len(paths(svg, "arrow loop")) == 2


@pytest.mark.parametrize("model", sorted(MODELS.glob("*.prototxt")), ids=lambda path: path.stem)
def test_every_bundled_model_fits_across_a_page(model):
    svg = drawn(model)
    left, _, width, _ = map(float, svg.get("viewBox").split())
    assert width < 1000
    for box in svg.findall("{*}g/{*}rect"):
        assert left < float(box.get("x")) < left + width - float(box.get("width"))


@pytest.mark.parametrize("seed", range(5))
def test_nothing_in_a_row_overlaps_and_edges_join_neighbouring_rows(seed):
    random = np.random.default_rng(seed)
    spots = [Spot(width, 10) for width in random.integers(20, 200, 60)]
    for i, spot in enumerate(spots):
        for source in set(random.integers(i, size=random.integers(4))) if i else ():
            spots[source].feed(spot)
    for row in arrange(spots):
        for a, b in itertools.pairwise(sorted(row, key=lambda spot: spot.x)):
            assert b.x - a.x > (a.width + b.width) / 2
        assert all(reader.row == spot.row + 1 for spot in row for reader in spot.below)


def test_only_an_svg_is_written_and_nothing_is_overwritten():
    job = write_job()
    assert "ends in .svg" in problems_of(draw_job, job, "net.png")[0]
    Path("net.svg").write_text("mine")
    assert "already exists" in problems_of(draw_job, job, "net.svg")[0]
    assert len(boxes(drawn(job, force=True))) == 3
