"""Reading experiment files and --set."""

import pytest

from fedrig_core.errors import InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.resources import shipped
from fedrig_core.userfiles import read_text


def refusal(source, *overrides):
    with pytest.raises(InputError) as raised:
        load_experiment(str(source), overrides)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("preset", shipped("experiments"))
def test_a_preset_is_its_file(preset):
    assert load_experiment(preset) == load_experiment(str(shipped("experiments")[preset]))


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ("rnds = 3", "unknown key 'rnds'. Did you mean 'rounds'?"),
        ("[trainig]", "Did you mean 'training'?"),
        ("[round]\ndeadline = 3", "unknown key 'round.deadline'. Did you mean 'deadline_s'?"),
        ("[training]\nlr = 1", "Choose from: epochs, batch_size, optimizer, learning_rate"),
        ("[training]\nmu = 1", "Did you mean 'algorithm.mu'? It belongs under [algorithm]."),
        ("[data]\nrounds = 3", "It belongs at the top of the file, above every [table]."),
        ("round = 3", "Did you mean 'rounds'?"),
        ('algorithm = "fedprox"', "written as [algorithm] with its keys below, such as name"),
        ("rounds = 0", "rounds = 0: it should be at least 1."),
        ("rounds = 1.5", "rounds = 1.5: it should be a whole number."),
        ("rounds = true", "rounds = true: true or false makes no sense here."),
        ("format = 2", "needs a newer fedrig"),
        ("round.update_fraction = 80", "round.update_fraction = 80: it should be at most 1."),
        ("round.safety_margin = 1", "it should be below 1."),
        ("round.deadline_s = nan", "it should be a finite number."),
        ('round.deadline_s = "30s"', 'round.deadline_s = "30s": it should be a number'),
        ('training.optimizer = "adams"', "Did you mean 'adam'?"),
        ("fleet.speed = 0", 'it should be "auto", or a number'),
        ("fleet.speed = true", "fleet.speed = true"),
        ("population.mix = { le = 0.5, m = 0.4 }", "the shares add up to 0.9"),
        ("population.mix = { le = true }", "true or false makes no sense"),
        ("population.mix = [0.5, 0.5]", "such as { le = 0.5, m = 0.5 }"),
        ("population.links = []", "it should not be empty"),
        ("round.select = 9", "more than the 8 devices that exist"),
        ("round = { select = 2, min_select = 3 }", "round.min_select = 3 is more than the 2"),
        ('population.scenario = "H"', "Set round.deadline_s"),
        ("population.stragglers = 0.5", "Set round.deadline_s"),
        ("population.stragglers = 0.5\nround.deadline_s = 9", "Set training.epochs to 2 or more"),
        ('population.scenario = "BH"\nround = { deadline_s = 9, window_s = 0 }', "round.window_s = 0"),
        ("training.nesterov = true", 'needs training.optimizer = "momentum"'),
        ("model = cnn", '(at line 2, column 9). A line should read key = value, with words in "quotes"'),
        ("seed = 1\nseed = 2", "should come once"),
        ("model = “cnn”", "Use straight quotes"),
        ("seed =\xa01", "no-break space"),
        ("seed = 1\rrounds = 2", "line endings"),
        ("```", "backticks"),
        ("training.learning_rate = 0,1", "decimal point"),
        ('population.trace = "C:\\data\\mine.csv"', "forward slashes"),
        pytest.param("seed = " + "9" * 5000, "not valid TOML", id="endless number"),
        pytest.param("seed = " + "[" * 5000, "too deeply", id="endless list"),
    ],
)
def test_a_mistake_in_the_file_is_explained(tmp_path, lines, told):
    path = tmp_path / "mine.toml"
    path.write_bytes(f'task = "digits"\n{lines}\n'.encode())
    assert refusal(path).startswith(str(path))
    assert told in refusal(path)


def test_an_empty_file_lacks_its_task_and_a_misspelt_one_is_suggested(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("")
    assert "Add a line `task = ...` at the top" in refusal(path)
    path.write_text('tasks = "mnist"')
    assert "Did you mean 'task'?" in refusal(path)


def test_what_is_no_experiment_file(tmp_path):
    assert "neither a file nor a preset. Did you mean 'mnist'?" in refusal("minst")
    assert "neither a file" in refusal("~no-such-user/" + "x" * 300)
    assert f"is a folder. Name an experiment file, such as {tmp_path}" in refusal(tmp_path)
    (tmp_path / "model").write_bytes(bytes(range(256)) * 9)
    assert "not a text file" in refusal(tmp_path / "model")
    (tmp_path / "large").write_bytes(b"#" * 1_000_001)
    assert "larger than the limit" in refusal(tmp_path / "large")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("round.deadline_s = 30", 30),
        ("rounds=1e3", 1000),
        ("training.learning_rate=.01", 0.01),
        ("fleet.speed=.5", 0.5),
        ("fleet.gpu=False", False),
        ("algorithm.name=fedprox", "fedprox"),
        ('algorithm.name="fedprox"', "fedprox"),
        ("population.scenario=dh", "DH"),
        ("population.links=flash-1", ["flash-1"]),
        ('population.links=["flash-1", "flash-2"]', ["flash-1", "flash-2"]),
        ("population.mix={he = 1}", {"he": 1}),
        ("training.max_samples=none", None),
        ("training.max_samples=None", None),
        ("training.epochs=none", 1),
    ],
)
def test_set(override, expected):
    value = load_experiment("mnist", [override]).model_dump()
    for name in override.partition("=")[0].strip().split("."):
        value = value[name]
    assert value == expected


def test_sets_apply_in_order():
    overrides = "seed=2", "seed=3", "population.mix.he=none", "population.mix.m=0.75", "training=none"
    experiment = load_experiment("demo", [*overrides, "training.epochs=4"])
    assert (experiment.seed, experiment.population.mix) == (3, {"le": 0.25, "m": 0.75})
    assert (experiment.training.epochs, experiment.training.optimizer) == (4, "sgd")


@pytest.mark.parametrize(
    ("override", "told"),
    [
        ("rounds", "write it as KEY=VALUE"),
        ("rounds=", "write it as KEY=VALUE"),
        ("round..select=1", "write it as KEY=VALUE"),
        ("rounds.x=1", "has no keys below it"),
        ("rnds=none", "Did you mean 'rounds'?"),
        ("deadline=3", "Did you mean 'round.deadline_s'?"),
        ("population.mix={le = 55, m = 45}", "population.mix.le = 55: it should be at most 1"),
        ("population.links=[flash-1,flash-2]", "quote it for the shell"),
    ],
)
def test_a_bad_set_is_blamed_rather_than_the_file(override, told):
    message = refusal("demo", "seed=2", override)
    assert message.startswith(f"--set {override}: ")
    assert told in message


def test_a_contradiction_names_the_file_and_the_flags():
    assert refusal("demo", "data.devices=4").startswith("preset demo --set data.devices=4: round.select = 8")


@pytest.mark.parametrize("name", ["sub/mine.csv", "sub\\mine.csv", "sub/mine", "mine.csv"])
def test_paths_start_from_the_file_and_in_a_flag_from_the_working_folder(tmp_path, monkeypatch, name):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "a.toml").write_text(
        f"task = 'digits'\npopulation = {{ trace = '{name}', profiles = 'boards.toml' }}"
    )
    monkeypatch.chdir(tmp_path)
    population, relative = load_experiment("study/a.toml").population, name.replace("\\", "/")
    assert population.trace == str(tmp_path / "study" / relative)
    assert population.profiles == [str(tmp_path / "study" / "boards.toml")]
    flagged = load_experiment("study/a.toml", [f"population.trace={name}"])
    assert flagged.population.trace == str(tmp_path / relative)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["plain", "é", "Müller", "año", "€", "± 5 °C", "“a” – b", "µs"])
def test_short_files_are_decoded_rightly(tmp_path, encoding, word):
    for text in (f'# {word}\ntask = "mnist"\nrounds = 3\n', f"device,start_s,end_s\r\n{word},0,10\r\n"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file", 999) == text
