import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrig_core.data import table as tables
from fedrig_core.data import table_columns, table_encoding, table_roles
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings

PLAIN = """device,x10,x2,place,label
pi10,1500,-0.25,hall,warm
pi2,20.5,1.125,café,cold
pi2,-3,2,hall,warm
pi10,7,-1.234,hall,cold
"""
EXPECTED = {
    "x": [[0, 1, -0.25, 1500], [1, 0, 1.125, 20.5], [0, 1, 2, -3], [0, 1, float(np.float32(-1.234)), 7]],
    "y": [1, 0, 1, 0],
    "owners": [1, 0, 0, 1],
    "device_names": ["pi2", "pi10"],
    "feature_names": ["place=café", "place=hall", "x2", "x10"],
    "label_names": ["cold", "warm"],
    "is_test": None,
    "fill_values": {},
}
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
HEADER = PLAIN.splitlines()[0]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def read(text, encoding="utf-8", **keys):
        path.write_bytes(text.encode(encoding))
        return tables.read_table(path, TableSettings(**keys))

    return read


def contents(table):
    fields = {key: value for key, value in asdict(table).items() if key != "notes"}
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in fields.items()}


def with_column(heading, cells, text=PLAIN):
    return "".join(
        f"{cell},{line}\n" for cell, line in zip([heading, *cells], text.splitlines(), strict=True)
    )


def with_target(heading, cells):
    return f"device,a,{heading}\n" + "".join(f"d,{row % 3},{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    table = read(PLAIN, encoding)
    assert contents(table) == EXPECTED
    assert (table.x.dtype, table.y.dtype, table.owners.dtype) == (np.float32, np.int64, np.int64)


SAVED_FORMS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " , "),
    "decimal commas": "sep=;\n" + EUROPEAN,
    "thousands points": EUROPEAN.replace("1500", "1.500"),
    "thousands commas": PLAIN.replace("1500", '"1,500"'),
    "minus signs": PLAIN.replace("-", "−"),
    "headings": PLAIN.replace(HEADER, "Device ID,X10,X2,PLACE,Label"),
    "names in two cases": PLAIN.replace("pi2,-3,2,hall,warm", "PI2,-3,2,Hall,WARM"),
    "names typed otherwise": PLAIN.replace("2,hall,warm", "2,ｈａｌｌ,warm."),
    "title and blank rows": "Readings, by device\n\n" + PLAIN.replace("\npi2", "\n\n,,,,\npi2"),
    "trailing commas": PLAIN.replace("\n", ",,\n"),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in PLAIN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them(read, form):
    assert contents(read(SAVED_FORMS[form])) == EXPECTED


@pytest.mark.parametrize(
    ("heading", "cells", "reason"),
    [
        ("Sample ID", [17, 4, 99, 3], "headed like an id"),
        ("", [0, 1, 2, 3], "row numbers"),
        ("Notes", ["", "checked", "", "5"], "headed like a note"),
        ("timestamp", [5, 6, 9, 7], "headed like a date or time"),
        ("when", [f"2024-01-0{day} 10:00" for day in range(1, 5)], "dates or times"),
        ("day", ["1 Mar 2024", "20240302", "13/3/2024", "3/14/24"], "dates or times"),
        ("firmware", ["v2"] * 4, "the same in every row"),
        ("spare", [""] * 4, "empty"),
    ],
)
def test_an_extra_column_is_left_out_and_reported(read, heading, cells, reason):
    table = read(with_column(heading, cells))
    assert contents(table) == EXPECTED
    assert f"Left out: '{heading}' ({reason})" in " ".join(table.notes)


@pytest.mark.parametrize(
    ("heading", "cells", "doubt"),
    [
        ("seen", [1_700_000_000 + row % 7 for row in range(30)], "Unix timestamps"),
        ("ticket", range(500, 560, 2), "rises from row to row"),
        ("class", "ab" * 15, "second target"),
    ],
)
def test_a_doubtful_column_is_refused_until_features_are_listed(read, heading, cells, doubt):
    text = with_column(heading, cells, with_target("label", "uv" * 15))
    with pytest.raises(InputError, match=f"line 1: '{heading}' .*{doubt}.*table.features"):
        read(text, target_column="label")
    table = read(text, target_column="label", features="A")
    assert table.feature_names == ["a"]
    assert f"does not list them: '{heading}'" in table.notes[1]
    assert len(read(text, target_column="label", features=["a", heading]).feature_names) > 1


def test_free_text_is_no_category(read):
    table = read(with_column("who", [f"n{row}" for row in range(30)], with_target("label", "uv" * 15)))
    assert table.feature_names == ["a"]
    assert "'who' (text that seldom repeats)" in table.notes[1]


@pytest.mark.parametrize(
    ("heading", "cells", "problem", "y", "labels"),
    [
        ("target", ["1", "-1", "1.0"], None, [1, 0, 1], ["-1", "1"]),
        ("label", [10, 2, 3] * 2, None, [2, 0, 1] * 2, ["2", "3", "10"]),
        ("label", "aAb", None, [1, 0, 2], ["A", "a", "b"]),
        ("y", [0.5, 2, 3], None, [0.5, 2, 3], []),
        ("y", [5, 2, 3], "regression", [5, 2, 3], []),
        ("y", [5, 2, 3], "classification", [2, 0, 1], ["2", "3", "5"]),
    ],
)
def test_the_problem(read, heading, cells, problem, y, labels):
    table = read(with_target(heading, cells), problem=problem)
    assert (table.y.tolist(), table.label_names) == (y, labels)
    assert table.y.dtype == (np.int64 if labels else np.float32)


def test_y_beside_x_and_z_is_a_coordinate(read):
    text = "user,x,y,z,activity\n1,0.1,0.2,0.3,walk\n2,0.4,0.5,0.6,run\n"
    with pytest.raises(
        InputError, match=r"it is not clear which column is the target. The columns are 'user', 'x'"
    ):
        read(text)
    assert read(text, target_column="Activity").feature_names == ["x", "y", "z"]
    assert read(text.replace("activity", "label")).label_names == ["run", "walk"]


@pytest.mark.parametrize(
    ("heading", "cells"), [("fold", ["train", "Test", "train", "test"]), ("is_test", [0, 1, "false", "TRUE"])]
)
def test_a_split_column(read, heading, cells):
    assert contents(read(with_column(heading, cells))) == EXPECTED | {"is_test": [False, True, False, True]}


def test_categories_and_the_decimal_mark_can_be_stated(read):
    text = "node;doors;mass;y\na;2;1,250;u\na;5more;2,500;v\n"
    keys = {"device_column": "node", "categories": ["doors"]}
    assert read(text, decimal=",", **keys).x.tolist() == [[1, 0, 1.25], [0, 1, 2.5]]
    assert read(text, decimal=".", **keys).x.tolist() == [[1, 0, 1250], [0, 1, 2500]]
    with pytest.raises(InputError, match=r"line 2: 'mass' is '1,250'.*table.decimal"):
        read(text, **keys)


@pytest.mark.parametrize(
    ("text", "keys", "line", "cause"),
    [
        (PLAIN.replace("20.5", ""), {}, 3, "'x10' is empty, a missing value"),
        (PLAIN.replace("20.5", "NaN"), {}, 3, "'x10' is 'NaN', a missing value"),
        (PLAIN.replace("20.5", "-inf"), {}, 3, "not finite"),
        (PLAIN.replace("20.5", "1e39"), {}, 3, "too large"),
        (PLAIN.replace("20.5", "20%"), {}, 3, "Write the number alone"),
        (PLAIN.replace("20.5", "2O"), {}, 3, "other rows hold numbers"),
        (PLAIN.replace("20.5", "20,5"), {}, 3, "this row 6"),
        (PLAIN.replace("café", "N/A"), {}, 3, "a missing value"),
        (PLAIN.replace("café,cold", "café,"), {}, 3, "'label' is empty"),
        (PLAIN.replace("pi2,20.5", "#N/A,20.5"), {}, 3, "'device' is '#N/A', a missing value"),
        (PLAIN + "Total,1,2,,\n", {}, 6, "summary row"),
        (PLAIN, {"decimal": ","}, 2, "but table.decimal is"),
        (PLAIN, {"problem": "regression"}, 2, "regression needs numbers"),
        (PLAIN, {"features": ["plase"]}, 1, "Did you mean 'place'"),
        (PLAIN, {"features": ["label"], "target_column": "label"}, 1, "is the target"),
        ("Title\n" + PLAIN.replace("device", "node"), {}, 2, "The columns are 'node', .*device_column"),
        (with_column("user", "abab"), {}, 1, "each of 'user', 'device' may be the device"),
        (with_column("X2", [1, 2, 2, 1]), {}, 1, "two columns are called"),
        (with_column("", [1, 2, 2, 1]), {}, 1, "no heading"),
        (with_column("split", ["train", "val", "test", "test"]), {}, 3, "write train or test"),
        (with_column("split", ["train"] * 4), {}, 2, "so is every row"),
        (with_target("target", [1, 2, 3] * 5), {}, 1, "classes or amounts"),
        (with_target("target", "aaa"), {}, 2, "nothing to learn"),
        ("device,id,label\na,1,u\nb,2,v\n", {}, 1, "no column is left to learn from. Left out: 'id'"),
        (HEADER, {}, 1, "fewer than two rows"),
    ],
)
def test_a_wrong_or_ambiguous_table(read, text, keys, line, cause):
    with pytest.raises(InputError, match=rf"data\.csv, line {line}: .*{cause}"):
        read(text, **keys)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (table_columns, "MAX_TABLE_BYTES"),
        (table_roles, "MAX_COLUMNS"),
        (table_columns, "MAX_CELLS"),
        (table_encoding, "MAX_VALUES"),
        (table_encoding, "MAX_CLASSES"),
    ],
)
def test_the_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=r"limit (of|is) 1\b"):
        read(PLAIN)


PIECES = [*',;\t\n\r"#\0 -.e09', "1,234", "1e999", "NaN", "٣", "²", "label", "split", "test", "2024-01-01"]


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, len(PLAIN)), st.integers(0, 8), st.sampled_from(PIECES)), max_size=4)
)
def test_a_damaged_table_is_read_soundly_or_refused(read, edits):
    text = PLAIN
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    try:
        table = read(text)
    except InputError:
        return
    assert np.isfinite(table.x).all()
    assert table.x.shape == (len(table.y), len(table.feature_names))
    assert set(table.owners) == set(range(len(table.device_names)))


def test_the_manual_lists_every_key_and_its_example_reads(read):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "csv.md").read_text(encoding="utf-8")
    keys = re.search(r"```toml\n\[table\]\n(.*?)```", page, re.DOTALL)[1]
    assert set(re.findall(r"^(\w+) =", keys, re.MULTILINE)) == set(TableSettings.model_fields)
    for note in read(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1]).notes:
        assert note in page
