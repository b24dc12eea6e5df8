import json
from pathlib import Path

import numpy as np
import pytest

from netconf.config.errors import InputError, RunError
from netconf.config.job import parse_job
from netconf.data.tables.source import TableSource, decode_targets, encode_rows, is_table, named_batches

CLEAN = "size,price,town,label\n1.5,1000,Oslo,cat\n2.5,3000,Zürich,dog\n1.5,3000,Oslo,dog\n2.5,1000,Zürich,cat\n"
RECORDS = [[-1, -1, 1, 0], [1, 1, 0, 1], [-1, 1, 1, 0], [1, -1, 0, 1]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


def store(settings=""):
    job = parse_job(f'neuralnet {{ layer {{ name: "data" store_conf {{ {settings} }} }} }}', Path("job"))
    return job.conf.neuralnet.layer[0].store_conf


def encode_table(path, conf, fitted):
    return np.concatenate([records for _, records in named_batches(path, conf, fitted, 2)])


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def source(saved):
    return lambda text, settings="", *more: TableSource(saved(text), store(settings), *more)


def records(source):
    return source.read(np.arange(source.count))


def columns(**values):
    return "\n".join(",".join(map(str, row)) for row in [values, *zip(*values.values())])


SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("000", ".000"),
    "thousands spaces": SEMICOLONS.replace("000", "\xa0000,00"),
    "thousands commas": CLEAN.replace("1000", '"1,000"').replace("3000", '"3,000"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("2.5", '"2,5"'),
    "units": CLEAN.replace(".5", ".5 kg").replace("1000", "$1000").replace("3000", "$3000"),
    "exponents": CLEAN.replace("000", "E+03"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Pets, by size\n\n" + CLEAN,
    "padded title": "Pets,,,\nRows,4,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("dog\n", "dog\n\n,,,\n  \n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after the data only": "size,price,town,label\n" + BODY.replace("\n", ",\n"),
    "totals": CLEAN + "Total,8000,,\n",
    "spellings": CLEAN.replace("1000,Zürich,cat", "1000,ZU\u0308RICH,Cat."),
    "unlabelled row": CLEAN + "9.5,9000,Rome,\n",
    "no header": BODY,
    "no header, but a title": "Pets\n" + BODY,
    "no header, and decimal commas": SEMICOLONS.partition("\n")[2],
    "numbered header": "0,1,2,label\n" + BODY,
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_reads_the_same_however_it_was_saved(source, name):
    opened = source(SAME[name], 'label_column: "-1"')
    assert records(opened).tolist() == RECORDS
    assert (opened.labels.tolist(), opened.class_names) == ([0, 1, 1, 0], ["cat", "dog"])


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", "", "is empty"),
        ("a,label\n", "", "only a header"),
        (CLEAN.encode("cp1252"), "", "save it as CSV UTF-8"),
        (CLEAN + "1,2\n", "", "line 6 .* expected 4 cells, found 2"),
        (CLEAN + "1,5,2,Oslo,cat\n", "", "line 6 .* found 5.* in quotes"),
        (CLEAN + '1,2,Oslo,"cat\n1,2,Oslo,cat\n', "", "line 6 .* a quote is open"),
        (CLEAN + "#DIV/0!,2,Oslo,cat\n", "", "line 6 .* column 'size': expected a number, found '#DIV/0!'"),
        (CLEAN + "inf,2,Oslo,cat\n", "", "line 6 .* found 'inf'"),
        (CLEAN + "1_0,2,Oslo,cat\n", "", "line 6 .* found '1_0'"),
        (CLEAN + "1e300,2,Oslo,cat\n", "", "too large"),
        (CLEAN.replace(".5", " kg") + "9 g,2,Oslo,cat\n", "", "line 6 .* expected a number of 'kg'"),
        ("a;label\n1.234;x\n2.345;z\n", "", "line 2 .* cannot tell whether '1.234' has decimals or thousands"),
        (CLEAN, 'label_column: "lable"', "no column 'lable'; did you mean 'label'"),
        (CLEAN, 'label_column: "0"', "from 1 to 4"),
        (CLEAN, 'table { ignore_column: "label" }', "also given another use"),
        (CLEAN, "table { labels: VALUES }", "line 2 .* found 'cat'"),
        (CLEAN, "shape: 5", "expected 5 inputs in a row, found 4"),
        (BODY, "", 'which column .* holds the labels.*label_column: "4"'),
        ("id,label\na,x\nb,z\n", "", "expected a column to learn from, found none; 'id' is named like"),
        ("a,label\n1,\n2,\n", "", "no row with them"),
    ],
)
def test_a_fault_is_named(source, text, settings, message):
    with pytest.raises(InputError, match=message):
        source(text, settings).load()


def test_the_decimal_mark_can_be_chosen(source):
    for mark, values in [("POINT", [1.25, 2.5]), ("COMMA", [1250, 2500])]:
        opened = source("a;label\n1.250;x\n2.500;z\n", f"table {{ decimal: {mark} standardise: false }}")
        assert records(opened).ravel().tolist() == values


def test_only_the_training_rows_teach_the_encoding(source):
    text = columns(a=[1, 3, "", 102], town=["Oslo", "Rome", "", "Bern"], label=["x", "z", "x", "rare"])
    opened = source(text, "", None, lambda count: np.arange(count - 1))
    assert records(opened).tolist() == [[-1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0], [100, 0, 0, 0]]
    assert opened.class_names == ["rare", "x", "z"]
    assert opened.record_name(3).endswith("table.csv:5")


def test_identifiers_and_dates_are_left_out_aloud(source, caplog):
    order = np.random.default_rng(0).permutation(30)
    text = columns(
        a=order % 4,
        PassengerId=order * 7,
        shuffled=order + 1,
        who=[f"person {i}" for i in order],
        day=[f"{i + 1}/1/2024" for i in order],
        paid=order * 3,
        label=order % 2,
    )
    opened = source(text)
    assert [each["name"] for each in opened.fitted["inputs"]] == ["a", "paid"]
    assert all(repr(name) in caplog.text for name in ["PassengerId", "shuffled", "who", "day"])
    assert source(text, 'table { number_column: "shuffled" text_column: "who" max_categories: 5 }').shape == (8,)


def test_rs_row_names_have_no_title(source):
    opened = source("size,label\n" + "".join(f'"{i + 1}",{i % 3}.5,{"xz"[i % 2]}\n' for i in range(12)))
    assert (opened.fitted["columns"], opened.shape) == (["column 1", "size", "label"], (1,))


def test_a_table_of_text_alone_shows_whether_it_has_a_header(source):
    body = "red,big,yes\nblue,big,no\nred,small,no\nblue,small,yes\n"
    assert source(body, 'label_column: "3"').count == source("hue,build,ripe\n" + body, 'label_column: "3"').count == 4


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([10, 2, 2.0] * 4, ["2", "10"]), (["a", "A", "b"] * 4, ["A", "a", "b"]), ([7 * i for i in range(12)], None)],
)
def test_labels_are_classes_or_quantities(source, labels, classes):
    assert source(columns(a=[0.5, 1.5] * 6, label=labels)).class_names == classes


def test_several_labels_are_standardised_but_flags_are_not(source):
    opened = source(columns(a=[1, 2], cost=[10.5, 30.5], sold=["yes", "No"]), 'label_column: ["cost", "sold"]')
    assert (opened.label_shape, opened.labels.tolist()) == ((2,), [[-1, 1], [1, 0]])
    assert decode_targets(opened.labels, opened.fitted).tolist() == [[10.5, 1], [30.5, 0]]


@pytest.mark.parametrize(
    "text",
    [
        'TOWN;note;Price;size\nZürich;"a\nb";3000;2,5\n',
        "2.5,3000,Zürich\n",
        '2.5,"3,000",Zürich,dog\n',
        "size,price,town,label\n2.5,3000,Zürich,\n",
    ],
)
def test_new_rows_are_encoded_as_in_training(source, saved, text):
    fitted = json.loads(json.dumps(source(CLEAN).fitted))
    assert encode_table(saved(text, "new.csv"), store(), fitted).tolist() == [RECORDS[1]]


def test_a_test_table_is_matched_by_name(source):
    fitted = source(CLEAN).fitted
    assert source("label,town,price,size\nDOG,Oslo,1000,1.5\n", "", fitted).labels.tolist() == [1]
    with pytest.raises(InputError, match=r"line 6 .* training has no class 'cow'"):
        source(CLEAN + "1,2,Oslo,cow\n", "", fitted).load()
    with pytest.raises(InputError, match="no column 'price', which training had; did you mean 'prices'"):
        source(CLEAN.replace("price", "prices"), "", fitted)


def test_a_streamed_table_gives_the_same_records(source, monkeypatch):
    random = np.random.default_rng(0)
    late = [""] * 150 + [f'"{i},5"' for i in range(150)]
    text = columns(a=1e9 + random.random(300), late=late, town=random.choice(["p", "q"], 300), label=[0, 1] * 150)
    whole = source(text)
    monkeypatch.setattr("netconf.data.tables.source.is_small", lambda size: False)
    monkeypatch.setattr("netconf.data.tables.layout._BLOCK_CELLS", 64)
    monkeypatch.setattr("netconf.data.tables.rows._BLOCK_BYTES", 999)
    streamed, some = source(text), random.permutation(300)[:40]
    assert streamed.streamed and streamed.fingerprint == whole.fingerprint
    np.testing.assert_allclose(streamed.read(some), whole.read(some), atol=1e-5)
    assert records(whole)[:, 0].std() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", CLEAN, True),
        ("a.CSV", "1,2\n3,4\n", True),
        ("a.txt", "1,2\n3,4\n", False),
        ("a.csv", "file,label\na.jpg,cat\nb.PNG,dog\n", False),
        ("a.txt", "a.jpg 1\nb.jpg 2\n", False),
        ("a.bin", b"\x89PNG\xff\0", False),
    ],
)
def test_tables_are_told_from_other_files(saved, name, text, expected):
    assert is_table(saved(text, name)) is expected


def test_an_array_of_cells_is_encoded_like_a_file(source):
    fitted = source(CLEAN).fitted
    assert encode_rows(np.array([[2.5, 3000, "Zürich"], [None, 1000, None]], object), fitted).tolist() == [
        RECORDS[1],
        [0, -1, 0, 0],
    ]


def test_written_class_names_set_the_numbers(source):
    assert source(CLEAN, 'class_names: ["dog", "cow", "cat"]').labels.tolist() == [2, 0, 0, 2]
    numbered = source(columns(a=[1, 2], label=[2, 0]), 'class_names: ["dog", "cow", "cat"]')
    assert (numbered.labels.tolist(), numbered.class_names) == ([2, 0], ["dog", "cow", "cat"])


def test_predicting_names_the_rows_without_inputs(source, saved, caplog):
    path = saved("size,price,town\n1.5,,\n-,NA,\n2.5,1000,Oslo\n", "new.csv")
    assert len(encode_table(path, store(), source(CLEAN).fitted)) == 3
    assert "1 of the rows" in caplog.text and "line 3" in caplog.text


@pytest.mark.parametrize(("cell", "message"), [(",", "too wide"), ("x", "rows of under 1,000,000 characters")])
def test_a_line_past_a_limit_is_refused_however_late(source, monkeypatch, cell, message):
    monkeypatch.setattr("netconf.data.tables.layout._MAX_LINE", 1_000_000)
    with pytest.raises(InputError, match=message):
        source("label,a\n" + "1,2\n" * 200 + cell * (900_000 if cell == "," else 1_000_000))


def test_a_machine_without_a_usable_temporary_folder_is_a_run_error(source, monkeypatch):
    def none_usable():
        raise FileNotFoundError(2, "No usable temporary directory")

    monkeypatch.setattr("tempfile.gettempdir", none_usable)
    with pytest.raises(RunError, match="set TMPDIR"):
        source(CLEAN)
