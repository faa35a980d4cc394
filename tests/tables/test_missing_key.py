"""`table.missing` refuses, drops or fills missing values, and always says what it did."""

import json

import numpy as np
import pytest

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.data.partition import held_out
from fedrig_core.data.prepared import data_root, open_prepared
from fedrig_core.data.table import read_table
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings
from fedrig_core.record.events import Notice
from fedrig_core.user_code.table_task import table_task
from tests.runs import events_of

GAPPY = """device,level,room,label,split
a,1,hall,u,train
a,,lab,v,train
a,2,NA,u,train
a,900,hall,v,test
b,6,lab,v,train
b,None,hall,u,test
c,700,lab,,train
,800,lab,u,train
b,500,lab,u,
"""


@pytest.fixture
def read(saved):
    return lambda text, missing, **keys: read_table(saved(text), TableSettings(missing=missing, **keys))


@pytest.mark.parametrize("missing", [None, "refuse"])
def test_the_refusal_counts_every_missing_value_and_names_the_key(read, missing):
    with pytest.raises(
        InputError, match=r"line 3: 'level' is empty, a missing value.*table\.missing"
    ) as error:
        read(GAPPY, missing)
    counts = "in 6 of 9 rows: 2 in 'level', 1 in 'device', 1 in 'split', 1 in 'room', 1 in 'label'."
    assert counts in str(error.value)


def test_drop_leaves_out_every_incomplete_row(read):
    table = read(GAPPY, "drop")
    assert table.x.tolist() == [[1, 1, 0], [900, 1, 0], [6, 0, 1]]
    assert (table.y.tolist(), table.is_test.tolist()) == ([0, 1, 1], [False, True, False])
    assert (table.device_names, table.owners.tolist(), table.fill_values) == (["a", "b"], [0, 0, 1], {})
    assert table.notes[0].startswith("3 rows of 2 devices")
    assert table.notes[1].startswith("Dropped 6 of 9 rows, which lack values: 2 in 'level', 1 in 'device',")
    assert table.notes[2:4] == [
        "1 of the 3 devices lost every row: 'c'.",
        "'split' marks 1 rows for testing.",
    ]


def test_fill_takes_the_median_of_the_training_rows_that_are_kept(read):
    table = read(GAPPY, "fill")
    assert table.feature_names == ["level", "room=hall", "room=lab", "room=(missing)"]
    assert table.x[:, 0].tolist() == [1, 2, 2, 900, 6, 2]  # the median of 1, 2 and 6
    assert table.x[:, 3].tolist() == [0, 0, 1, 0, 0, 0]
    assert table.fill_values == {"level": 2}
    assert {
        "Dropped 3 of 9 rows, which lack values: 1 in 'device', 1 in 'split', 1 in 'label'.",
        "1 of the 3 devices lost every row: 'c'.",
        "'level' is missing in 2 of 6 rows, which get 2, the median of the training rows.",
        "'room' is missing in 1 of 6 rows, which get the category '(missing)'.",
    } <= {*table.notes}


def test_rows_that_are_held_out_at_random_do_not_move_the_median(saved):
    is_test = held_out("d", 20, 0.5)
    levels = np.where(is_test, 1000, np.arange(20) % 3).astype(str)
    levels[np.flatnonzero(~is_test)[0]] = levels[np.flatnonzero(is_test)[0]] = ""
    median = np.median([float(each) for each in levels[~is_test] if each])
    text = "device,level,label\nd,5,\n" + "".join(f"d,{each},{row % 2}\n" for row, each in enumerate(levels))
    _, manifest = table_task(saved(text), TableSettings(missing="fill", test_share=0.5))
    data = open_prepared(data_root() / manifest.folder_name)
    assert manifest.fill_values == {"level": median}
    assert data.test.x[:, 0].tolist() == [median, *[1000] * 9]
    assert data.train.x[0, 0] == median


@pytest.mark.parametrize(("missing", "levels"), [("drop", [1234, 3]), ("fill", [1234, 618.5, 3])])
def test_a_dropped_row_still_shows_the_decimal_mark_in_a_regression(read, missing, levels):
    text = 'device,level,y\na,"0,5",NaN\na,1.234,2\na,-,4\nb,3,8\n'
    table = read(text, missing, problem="regression")
    assert table.x[:, 0].tolist() == levels
    assert table.y.tolist() == ([2, 8] if missing == "drop" else [2, 4, 8])


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_gaps_do_not_hide_a_columns_role(read, missing):
    def text(heading, cell):
        rows = (f"d,{cell(row)},,{'' if row == 5 else row % 3},{'uv'[row % 2]}\n" for row in range(30))
        return f"device,{heading},spare,level,label\n{''.join(rows)}"

    table = read(text("n", str), missing)
    assert table.feature_names == ["level"]
    assert "Left out: 'n' (row numbers); 'spare' (empty)." in " ".join(table.notes)
    with pytest.raises(InputError, match="'ticket' rises from row to row"):
        read(text("ticket", lambda row: 500 + row if row else "None"), missing)
    with pytest.raises(InputError, match="every value of 'spare' is missing"):
        read(text("n", str), missing, features=["level", "spare"])


def test_a_listed_category_keeps_its_names_and_fills_only_blanks(read):
    table = read("device,land,label\na,NA,u\na,,v\na,7,u\n", "fill", categories="land")
    assert table.feature_names == ["land=7", "land=(missing)", "land=NA"]


def test_a_column_that_filling_makes_constant_is_pointed_out(read):
    table = read("device,ticked,label,split\na,1,u,train\na,,v,train\na,1,u,test\n", "fill")
    assert "If a blank means something, list it in table.categories" in table.notes[-1]


@pytest.mark.parametrize(
    ("rows", "missing", "cause"),
    [
        ("a,,u,train\na,,v,train\na,1,u,test", "fill", "no training row has a value of 'level'"),
        ("a,,u,train\na,,v,train\na,1,u,test", "drop", "too few rows. It drops 2 of 3 rows"),
        ("a,1,,train\na,2,NA,test", "fill", "every value of 'label' is missing"),
        (",1,u,train\n,2,v,test", "drop", "every value of 'device' is missing"),
        ("a,1,u,train\na,,v,train\na,1O,u,test", "fill", "line 4: 'level' is '1O', but other rows"),
        (
            "a,1,u,train\nb,,v,train\nb,2,v,test",
            "drop",
            "'b' has test rows only among those that table.missing",
        ),
    ],
)
def test_what_the_key_cannot_mend_is_refused(saved, rows, missing, cause):
    with pytest.raises(InputError, match=cause):
        table_task(saved(f"device,level,label,split\n{rows}"), TableSettings(missing=missing))


def test_a_run_stores_its_fill_values_and_its_copy_follows_the_key(saved, tmp_path):
    def run(source, name, *overrides):
        assert run_simulated(Request(str(source), overrides, tmp_path / name), port=None) == 0
        return json.loads((tmp_path / name / "inputs/task/fedrig-data.json").read_text(encoding="utf-8"))

    saved(GAPPY)
    filled = run(saved('task = "data.csv"\nrounds = 1\ntable.missing = "fill"', "e.toml"), "filled")
    assert filled["fill_values"] == {"level": 2}
    assert run(tmp_path / "filled/experiment.toml", "again") == filled
    dropped = run(tmp_path / "filled/experiment.toml", "dropped", "table.missing=drop")
    assert "fill_values" not in dropped and dropped["folder_name"] != filled["folder_name"]
    said = [notice.text for notice in events_of(tmp_path / "dropped", Notice)]
    assert said[0].endswith("'room'. The commonest class, 'v', has 66.7% of the rows.")
    assert said[1].startswith("Dropped 6 of 9 rows")
    assert any(text.endswith(", one by one.") for text in said)  # without a reason that nobody can act on


def test_without_the_key_a_run_saves_what_it_always_did(saved, tmp_path):
    """The digest of the note is part of a study's run ids."""
    saved("device,level,label\na,1,u\na,2,v\nb,3,u\n")
    source = saved('task = "data.csv"\nrounds = 1', "e.toml")
    assert run_simulated(Request(str(source), (), tmp_path / "run"), port=None) == 0
    note = json.loads((tmp_path / "run/inputs/task/fedrig-data.json").read_text(encoding="utf-8"))
    assert [*note] == [
        "folder_name",
        "settings",
        "file_sha256",
        "label_names",
        "feature_names",
        "notes",
        "format",
    ]
    assert (note["settings"], note["notes"]) == (
        "data.csv {}",
        ["3 rows of 2 devices ('device'). Target: 'label' (2 classes: 'u', 'v'). Features: 'level'."],
    )
    assert "missing =" not in (tmp_path / "run/experiment.toml").read_text(encoding="utf-8")


def with_third_column(cell_of, footer=""):
    """Returns 60 rows whose label follows from the column `n`."""
    order = np.random.default_rng(0).permutation(60).tolist()
    rows = (f"d{row % 4},{cell_of(n)},{n % 7}.5,{'uv'[n // 30]}\n" for row, n in enumerate(order))
    return f"device,n,a,label\n{''.join(rows)}{footer}"


@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize(
    ("cell_of", "footer"),
    [
        (str, ",,4.5,"),
        (str, ",mean,4.5,"),
        (lambda n: n or "", ""),
        (lambda n: f"2024-0{1 + n // 30}-1{n % 3}", ",mean,4.5,"),
    ],
)
def test_a_blank_or_a_row_of_totals_does_not_turn_an_id_into_a_feature(read, missing, cell_of, footer):
    assert read(with_third_column(cell_of, footer), missing).feature_names == ["a"]


@pytest.mark.parametrize(
    ("cell_of", "footer", "doubt"),
    [
        (lambda n: 1_700_000_000 + n, ",60,4.5,", "Unix timestamps"),
        (lambda n: "test" * (n < 9), "", "test rows"),
    ],
)
def test_nor_does_it_hide_a_doubtful_column(read, cell_of, footer, doubt):
    with pytest.raises(InputError, match=doubt):
        read(with_third_column(cell_of, footer), "fill")


@pytest.mark.parametrize(
    ("row", "missing", "lost"), [("a,,broken", "drop", "broken"), ("a,3,-", "fill", "-")]
)
def test_a_class_that_loses_every_row_is_named(read, row, missing, lost):
    table = read(f"device,level,label\na,1,ok\nb,2,worn\nb,4,\n{row}\n", missing)
    assert any(f"No row is left in which 'label' is '{lost}'," in note for note in table.notes)


def test_further_spellings_of_a_missing_value(read):
    text = "device;level;label\na;1,5;u\na;k.A.;v\nb;-999;v\nb;2,5;v\n"
    with pytest.raises(InputError, match=r"'k\.A\.'.*table\.missing_words"):
        read(text, "drop")
    assert read(text, "drop", missing_words=["k.A.", "-999"]).x.tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize("spelling", ["-999.0", "\u2212999", "-9.99e2", "-999%"])
def test_a_missing_number_is_recognised_however_it_is_written(read, spelling):
    text = f"device,level,label\na,1.5,u\nb,{spelling},v\nb,-999.5,v\n"
    assert read(text, "drop", missing_words=["-999"]).x.tolist() == [[1.5], [-999.5]]


@pytest.mark.parametrize(
    ("word", "missing", "real", "value"),
    [
        ("99", "99.000", '"99,000"', 99_000),
        ("-9999", '"-9,999"', "-9.999", -9.999),
        ("9,999", "9999", "9.999", 9.999),
    ],
)
def test_the_decimal_mark_decides_which_cells_are_a_missing_number(read, word, missing, real, value):
    text = f"device,level,label\na,1.5,u\nb,{missing},v\nb,{real},v\n"
    table = read(text, "drop", missing_words=[word], decimal=".")
    assert table.x[:, 0].tolist() == pytest.approx([1.5, value])


def test_a_cell_that_may_be_a_missing_number_needs_the_decimal_mark(read):
    with pytest.raises(InputError, match=r"line 3: .*'99,000'.*table\.missing_words.*table\.decimal"):
        read('device,level,label\na,1.5,u\nb,"99,000",v\nb,2,v\n', "drop", missing_words=["99"])


def test_a_name_must_match_a_missing_number_exactly(read):
    text = "device,zone,label\n00,00,u\n1,0,v\n1,1,v\n"
    table = read(text, "drop", missing_words=["0"], categories=["zone"])
    assert (table.device_names, table.feature_names) == (["00", "1"], ["zone=00", "zone=1"])


def test_a_column_of_percentages_is_read_in_percent_unless_it_holds_categories(read):
    text = "device;level;label\na;60%;u\na;;v\nb;7,5\u00a0%;v\n"
    table = read(text, "drop")
    assert table.x.tolist() == [[60], [7.5]]
    assert "Read in percent, so that 60% is 60: 'level'." in table.notes
    assert "level=60%" in read(text, "drop", categories=["level"]).feature_names
