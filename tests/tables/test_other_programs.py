"""Tables as R and Postgres save them."""

import pytest

from fedrig_core.data.table import read_table
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings


def sampled_rows(heading):
    rows = (f"{row * 37 % 101},d{row % 3},{row % 7}.5,{row % 2}" for row in range(1, 31))
    return "\n".join([f"{heading},device,volts,label", *rows])


def test_readrs_row_numbers_are_left_out(saved):
    table = read_table(saved(sampled_rows("...1")), TableSettings())
    assert table.feature_names == ["volts"]
    assert "'...1' (row numbers)" in " ".join(table.notes)


@pytest.mark.parametrize("heading", ["X", "X.1", "V1"])
def test_what_may_be_rs_row_numbers_needs_a_decision(saved, heading):
    path = saved(sampled_rows(heading))
    with pytest.raises(InputError, match=r"may hold R's row numbers.*table\.features"):
        read_table(path, TableSettings())
    assert read_table(path, TableSettings(features=[heading])).feature_names == [heading.lower()]


def test_row_names_without_a_heading_get_the_mend_for_r(saved):
    with pytest.raises(InputError, match=r"row\.names = FALSE"):
        read_table(saved('"device","volts","label"\n"1","a",0.5,0\n"2","b",1.5,1\n'), TableSettings())


@pytest.mark.parametrize(
    "text",
    [
        " device | volts | label\n--------+-------+------\n a | 1 | 0\n b | 2 | 1\n(2 rows)\n\n",
        "device\tvolts\tlabel\na\t1\t0\nb\t2\t1\n\\.\n",
    ],
    ids=["psql", "COPY"],
)
def test_the_lines_that_postgres_puts_around_rows_are_skipped(saved, text):
    table = read_table(saved(text), TableSettings())
    assert (table.device_names, table.x.tolist()) == (["a", "b"], [[1], [2]])
