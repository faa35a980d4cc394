"""TOML files of every kind take fedrig's own words in any letter case."""

import pytest

from fedrig.boards.inventory import read_inventory
from fedrig_core.devices.profiles import Profiles
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.userfiles import read_toml, validate


@pytest.fixture
def read(tmp_path):
    def read(table, text):
        (tmp_path / "a.toml").write_text(text)
        return validate(table, read_toml(tmp_path / "a.toml", table), lambda key: "a.toml")

    return read


def test_an_experiment(read):
    text = 'Task = "mnist"\nROUNDS = 3\n[Round]\nPartial_Work = "Wait"\n[TABLE]\nproblem = "Regression"\n'
    assert read(Experiment, text) == read(Experiment, text.lower())


def test_an_inventory(tmp_path):
    (tmp_path / "boards.toml").write_text('Server = "laptop.local"\n[Boards.Kitchen]\nHOST = "pi.local"\n')
    (board,) = read_inventory(tmp_path / "boards.toml")
    assert (board.name, board.host, board.server) == ("Kitchen", "pi.local", "laptop.local")


def test_the_users_own_names_keep_their_case(read):
    profiles = read(Profiles, "[Classes.Pi4]\nStep_ms.Mine = { Mean = 3, SD = 1 }\n")
    assert profiles.classes["Pi4"].step_ms["Mine"].sd == 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("Rounds = 1\nrounds = 2", "unknown key 'Rounds'"),
        ("Rounds.a.b = 1", "rounds: "),
        ("X.a.b = 1", "key 'X'"),
    ],
)
def test_what_stays_a_mistake(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(Experiment, f'task = "mnist"\n{lines}')
