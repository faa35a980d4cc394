"""A board's own table is read cell by cell as the server's is."""

from types import SimpleNamespace

import pytest

from fedrig_client.board.own_table import read_own_table
from fedrig_core.data.table import read_table
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings

HEADER = "device,level,room,label,split\n"
SERVERS = HEADER + "a,1,hall,cold,train\nb,2,lab,warm,train\nb,4,lab,cold,test\n"
OWN = HEADER + "pi,9,lab,cold,test\npi,5,hall,warm,train\n"
FIRST = ([5, 1, 0], 1)  # the features level, room=hall and room=lab, and the label


@pytest.fixture
def trained_on(saved):
    """Returns the training samples of the board pi."""

    def trained_on(text, servers=SERVERS, **keys):
        settings = TableSettings(**keys)
        table = read_table(saved(servers), settings)
        kit = SimpleNamespace(
            name="pi",
            experiment=SimpleNamespace(table=settings),
            feature_names=table.feature_names,
            label_names=table.label_names,
        )
        train = read_own_table(kit, saved(text, "own.csv")).train
        return list(zip(train.x.tolist(), train.y.tolist(), strict=True))

    return trained_on


@pytest.mark.parametrize(
    "row",
    [
        "pi,,lab,cold,train",
        "pi,-999,lab,cold,train",
        "pi,1,NA,cold,train",
        "pi,1,lab,,train",
        ",1,lab,cold,train",
        "pi,1,lab,cold,",
    ],
)
def test_a_row_with_a_missing_value_is_refused_or_dropped(trained_on, row, capsys):
    with pytest.raises(InputError, match=r"own\.csv, line 4: .*a missing value.*fedrig pi setup"):
        trained_on(OWN + row, missing_words=["-999"])
    assert trained_on(OWN + row, missing="drop", missing_words=["-999"]) == [FIRST]
    assert "own.csv: Dropped 1 of 3 rows" in capsys.readouterr().err


def test_percentages_lose_their_signs_unless_they_are_categories(trained_on, capsys):
    servers = SERVERS.replace("hall", "10%").replace("lab,", "20%,")
    text = HEADER + "pi,9%,20%,cold,test\npi,62.5 %,10%,warm,train\n"
    assert trained_on(text, servers, categories=["room"]) == [([62.5, 1, 0], 1)]
    assert "Read in percent, so that 60% is 60: 'level'." in capsys.readouterr().err


def test_fill_uses_the_servers_category_and_drops_a_row_without_a_target(trained_on):
    text, servers = OWN + "pi,7,,cold,train\npi,,lab,,train", SERVERS + "a,3,,warm,train"
    assert trained_on(text, servers, missing="fill") == [([5, 1, 0, 0], 1), ([7, 0, 0, 1], 0)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",,lab,cold,train", "'level' is empty.*the server's median"),
        (",1,,cold,train", "'room' is empty.*no category for it"),
    ],
)
def test_fill_refuses_what_a_board_cannot_fill_in_its_own_rows(trained_on, row, cause):
    with pytest.raises(InputError, match=f'line 4: {cause}.*set table.missing to "drop"'):
        trained_on(f"{OWN}pi{row}", missing="fill")
    assert trained_on(f"{OWN}other{row}", missing="fill") == [FIRST]


def test_a_board_that_loses_every_row_does_not_take_another_devices(trained_on):
    with pytest.raises(InputError, match=r"no row is for 'pi'.*Dropped 1 of 3 rows"):
        trained_on(OWN.replace("pi", "other") + "pi,,lab,cold,train", missing="drop")


def test_the_boards_name_may_differ_in_form(trained_on):
    assert trained_on(OWN.replace("pi", "PI.") + "other,1,lab,cold,train") == [FIRST]


def test_a_label_that_is_a_number_follows_the_decimal_mark(trained_on):
    servers = SERVERS.replace("cold", "1").replace("warm", "1000")
    assert trained_on(OWN.replace("cold", "1").replace("warm", '"1,000"'), servers, decimal=".") == [FIRST]
