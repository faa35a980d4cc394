"""From a study file to its runs."""

from collections import Counter

import numpy as np
import pytest

from fedrig.data import prepare_on_request
from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig_core.data.prepared import Prepared, Samples, save_prepared
from fedrig_core.errors import InputError
from fedrig_core.resources import shipped
from tests.data.formats import leaf_folder

HEAD = 'experiments = "demo"\nset.fleet.timing_only = true\n'


@pytest.fixture
def laid_out(tmp_path):
    def lay(text, *overrides, head=HEAD, **options):
        (tmp_path / "study.toml").write_text(head + text, encoding="utf-8")
        return lay_out(load_study(str(tmp_path / "study.toml"), **options), overrides)

    return lay


def values_of(work, key):
    section, name = key.split(".")
    return [work.specs[trial.run_id].experiment[section].get(name) for trial in work.plan.trials]


def test_one_factor_moves_at_a_time_and_equal_settings_share_a_run(laid_out):
    work = laid_out('scenarios = ["h"]\n[factors]\nround.select = [4, 8]\n"training.epochs" = [2]')
    assert [(trial.scenario, trial.levels) for trial in work.plan.trials] == [
        ("U", {}),
        ("H", {}),
        ("H", {"round.select": "4"}),
        ("H", {"round.select": "8"}),
        ("H", {"training.epochs": "2"}),
    ]
    assert values_of(work, "round.select") == [8, 8, 4, 8, 8]
    assert values_of(work, "training.epochs") == [1, 1, 1, 1, 2]
    assert len(work.specs) == 4


def test_a_grid_has_every_combination_for_every_seed(laid_out):
    work = laid_out(
        'design = "grid"\nseeds = [7, 8]\n[factors]\n'
        'round.select = [4, 5, 6]\nalgorithm.name = ["fedavg", "fedmed"]'
    )
    runs = [work.specs[trial.run_id].experiment for trial in work.plan.trials if trial.levels]
    assert sorted((run["seed"], run["round"]["select"], run["algorithm"]["name"]) for run in runs) == [
        (seed, select, name) for seed in (7, 8) for select in (4, 5, 6) for name in ("fedavg", "fedmed")
    ]


def test_a_random_design_is_even_has_no_repeats_and_can_grow(laid_out):
    def drawn(samples):
        factors = f"training.epochs = {[*range(1, 21)]}\nround.select = [4, 5]\nrounds = {[*range(1, 51)]}"
        work = laid_out(f'design = "random"\nsamples = {samples}\n[factors]\n{factors}')
        return [tuple(trial.levels.values()) for trial in work.plan.trials[1:]]

    many = drawn(200)
    assert len(set(many)) == 200
    assert drawn(20) == many[:20]
    assert 80 < Counter(levels[1] for levels in many)["4"] < 120
    assert len({levels[0] for levels in many}) == 20


def test_multiples_start_from_the_experiment_with_its_overrides(laid_out):
    work = laid_out(
        "[factors]\nround.deadline_s = [{ times = 1.1 }]\n"
        'round.min_select = [{ times = 0.5, of = "round.select" }]',
        *("round.deadline_s=30", "round.select=7"),
    )
    assert work.plan.factors["demo"] == {"round.deadline_s": ["33"], "round.min_select": ["4"]}
    assert values_of(work, "round.deadline_s") == [30, 30, 33, 30]


def test_a_level_keeps_its_sections_other_keys_and_replaces_a_mix_whole(laid_out):
    work = laid_out("[factors.x.levels]\nslow = { population.mix = { le = 1 }, round.select = 'none' }")
    run = work.specs[work.plan.trials[-1].run_id].experiment
    assert run["population"] == {"scenario": "H", "mix": {"le": 1}, "trace": "lively"}
    assert "select" not in run["round"]


def test_the_quick_form_changes_only_what_it_names(laid_out):
    text = "seeds = [1, 2]\nset.rounds = 9\nset.round.select = 5\nquick = { seeds = [3], set.rounds = 2 }"
    (run, _) = (spec.experiment for spec in laid_out(text, quick=True).specs.values())
    assert (run["seed"], run["rounds"], run["round"]["select"]) == (3, 2, 5)
    assert laid_out(f"title = 'Mine'\n{text}", quick=True).plan.title == "Mine, in its quick form"


def test_a_run_is_known_by_its_files_contents_and_not_their_folder(tmp_path):
    def ids(folder, end_s):
        folder.mkdir()
        (folder / "trace.csv").write_text(f"device,start_s,end_s\na,0,{end_s}\n")
        (folder / "study.toml").write_text(HEAD + 'set.population.trace = "trace.csv"')
        return [trial.run_id for trial in lay_out(load_study(str(folder / "study.toml"))).plan.trials]

    first, moved, edited = (
        ids(tmp_path / name, end_s) for name, end_s in zip("abc", (90, 90, 91), strict=True)
    )
    assert first == moved
    assert first[1] != edited[1]


def test_ids_are_those_that_stored_studies_have(laid_out, tmp_path):
    (tmp_path / "own.toml").write_text('task = "digits"\nrounds = 3\nfleet.timing_only = true')
    assert [trial.run_id for trial in laid_out("", head='experiments = "own.toml"').plan.trials] == [
        "44f0c9c368e8ae6f"
    ]


def test_levels_that_clash_only_together_are_kept_as_failures(laid_out):
    work = laid_out('design = "grid"\n[factors]\nround.select = [4, 8]\nround.min_select = [2, 6]')
    (error,) = work.refusals.values()
    assert "round.min_select = 6 is more than the 4 devices" in error
    assert len(work.specs) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[factors]\nround.selct = [4]", "Did you mean 'select'"),
        ("[factors]\nround.select = [4, 9]", "with round.select = 9: round.select = 9 is more than"),
        ("[factors]\nround.select = [4, 4]", "the value 4 twice"),
        ("[factors]\nround.select = []", "should not be empty"),
        ("[factors]\nalgorithm.name = ['fedavg', 'fedprx']", "Did you mean 'fedprox'"),
        ("[factors]\nround.select = [{ times = 'two' }]", "times should be a number"),
        ("[factors]\ntraining.max_samples = [{ times = 2 }]", "not a number in the experiment"),
        ("[factors.x]\nkey = 'rounds'", "either a key and its values, or named levels"),
        ("[factors.x]\nkey = 'rounds'\nvalue = [1]", "Did you mean 'values'"),
        ("[factors]\nrounds = [{ times = 1e308 }]", "times should be a number"),
        ("[factors]\nround.select = [4]\n'round.select' = [5]", "names round.select twice"),
        ("set.round.select = 4\nset.'round.select' = 5", "sets round.select twice"),
        ("[factors]\nseed = [1, 2]", "List the study's seeds"),
        ("[factors.x.levels]\na = { population.scenario = 'U' }", "List the study's scenarios"),
        (
            "design = 'grid'\n[factors]\nrounds = [1, 2]\nx.levels.a = { rounds = 3 }",
            "the factors rounds and x both set rounds",
        ),
        ("seeds = [1, -1]", "at least 0"),
        ("seeds = 5", "list the seeds"),
        ("seeds = [1, 1]", "names 1 twice"),
        ("seeds = [1]\nset.seed = 2", "set by the study's list of seeds"),
        ("scenarios = ['X']", "'X' is not a scenario"),
        ("design = 'random'\n[factors]\nrounds = [1]", "samples"),
        ("samples = 3", 'for design = "random"'),
        ("set.rounds = 0", "rounds = 0"),
        ("set.model = 'resnet'", "unknown for digits"),
        ("format = 2", "newer fedrig"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(laid_out, text, message):
    with pytest.raises(InputError, match=r"study\.toml") as refusal:
        laid_out(text)
    assert message in str(refusal.value)


def test_an_experiment_is_not_mistaken_for_a_study(laid_out):
    with pytest.raises(InputError, match="is an experiment"):
        laid_out('task = "digits"', head="")


REMEDIES = {"remedies": (500, 15_000), "remedies-femnist": (200, 9000)}  # rounds, and device seconds


@pytest.fixture
def _made_up_femnist(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    writers = {"a": ([[1.0] * 784], [3])}
    prepare_on_request("femnist", source=leaf_folder(tmp_path / "files", writers, writers))


@pytest.mark.parametrize("name", REMEDIES)
def test_the_remedies_get_equal_tuning_and_their_baselines_time(name, request):
    if name == "remedies-femnist":
        request.getfixturevalue("_made_up_femnist")
    work, (rounds, budget_s) = lay_out(load_study(name)), REMEDIES[name]
    assert work.warnings == set()
    assert len({len(arm.candidates) for arm in work.arms}) == 1
    for arm in work.arms:
        run = arm.spec(arm.candidates[0], 101, 1).experiment
        has_budget = arm.record.scenario == "H" and arm.record.levels
        length = run["rounds"], run.get("max_device_time_s")
        assert length == ((10 * rounds, budget_s) if has_budget else (rounds, None))
        assert rounds * (run["round"]["window_s"] + run["round"]["deadline_s"]) == budget_s


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("name", shipped("experiments/studies"))
def test_every_run_of_a_shipped_study_is_valid(name, quick, request):
    if name == "remedies-femnist":
        request.getfixturevalue("_made_up_femnist")
    without_downloads = (
        [] if name in REMEDIES else ["fleet.timing_only=true"]
    )  # Oort and tuning need training
    work = lay_out(load_study(name, quick), without_downloads)
    assert work.refusals == {}
    if (name, quick) == ("paper1", False):
        assert len({trial.run_id for trial in work.plan.trials if trial.experiment == "synthetic"}) == 1030
        assert len(work.plan.factors) == 5
    if (name, quick) == ("paper2", False):
        assert len(work.specs) == 6 * 2 * 6 * 3


OWN_ALGORITHM = (
    "import fedrig\nclass Mine(fedrig.FedAvg):\n    defaults = {'a': 0, 'b': 0, 'c': 0, 'path': ''}\n"
)


@pytest.fixture
def with_options(laid_out, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_ALGORITHM)
    return lambda text: laid_out('set.algorithm = { name = "mine.py", options.c = 7 }\n' + text)


def test_options_are_set_one_by_one(with_options):
    work = with_options(
        'design = "grid"\n[factors.one.levels]\nx = { algorithm.options.a = 1 }\n'
        "[factors.other.levels]\ny = { algorithm.options = { b = 2, c = { times = 2 }, path = 'none' } }"
    )
    assert values_of(work, "algorithm.options") == [{"c": 7}, {"a": 1, "b": 2, "c": 14, "path": "none"}]


def test_options_that_differ_only_in_a_folder_are_different_runs(with_options, tmp_path):
    paths = [(tmp_path / name / "train.npy").as_posix() for name in "ab"]
    work = with_options(f"[factors]\nalgorithm.options.path = {paths}")
    assert [each["path"] for each in values_of(work, "algorithm.options")[2:]] == paths
    assert work.plan.settings["demo"]["algorithm"]["name"] == "mine.py"


def test_a_misspelt_option_is_named_before_anything_runs(with_options):
    with pytest.raises(InputError, match="Did you mean 'path'"):
        with_options("[factors]\nalgorithm.options.paht = ['x']")


def test_a_flower_app_keeps_its_own_rounds_and_refuses_idle_factors(laid_out, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/pyproject.toml").write_text(
        "[tool.flwr.app]\nconfig.num-server-rounds = 3\ncomponents = { serverapp = 'a:s', clientapp = 'a:c' }"
    )
    (tmp_path / "app.toml").write_text('task = "./app"')
    head = 'experiments = "app.toml"\n[factors]\n'
    work = laid_out("rounds = [10, { times = 2 }]", head=head)
    assert [spec.experiment.get("rounds") for spec in work.specs.values()] == [None, 10, 6]
    with pytest.raises(InputError, match="no effect on a Flower app"):
        laid_out("training.epochs = [2]", head=head)


def test_multiples_start_from_the_devices_that_a_table_has(laid_out, tmp_path, data_root):
    lines = [f"d{row % 20},{row % 7},{'ab'[row % 3 > 0]}" for row in range(200)]
    (tmp_path / "own.csv").write_text("\n".join(["device,x,y", *lines]))
    (tmp_path / "own.toml").write_text(
        'task = "own.csv"\ntable = { device_column = "device", target_column = "y" }'
    )
    work = laid_out("[factors]\nround.select = [{ times = 0.5 }]", head='experiments = "own.toml"\n')
    assert work.plan.factors["own.toml"] == {"round.select": ["10"]}
    assert work.plan.settings["own.toml"]["data"]["devices"] == 20


def test_multiples_round_half_up_and_may_meet(laid_out):
    work = laid_out("set.rounds = 50\n[factors]\nrounds = [{ times = 1.15 }, { times = 1.16 }, 9]")
    assert work.plan.factors["demo"] == {"rounds": ["58", "9"]}


def test_keys_may_be_in_any_case(laid_out):
    work = laid_out('set."Round.Min_Select" = 2\n[factors]\nROUND.SELECT = [{ times = 0.5 }]')
    assert (values_of(work, "round.select")[-1], values_of(work, "round.min_select")[-1]) == (4, 2)


def test_a_flag_that_a_factor_undoes_gets_a_warning(laid_out):
    factors = "[factors]\nround.select = [4]\nround.deadline_s = [{ times = 2 }]"
    work = laid_out(factors, "round.select=5", "round.deadline_s=9", "rounds=2")
    assert work.warnings == {
        "--set round.select has no effect wherever the factor round.select sets round.select."
    }


def test_a_benchmark_is_known_by_its_samples_and_not_their_count(laid_out, tmp_path, monkeypatch):
    def baseline_id(folder, pixel):
        monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / folder))
        samples = Samples(np.full((2, 28, 28), pixel, np.uint8), np.zeros(2, int), np.array([0, 1, 2]))
        save_prepared(tmp_path / folder / "femnist", Prepared(samples, samples, ("a", "b")))
        return laid_out("", head='experiments = "femnist"').plan.trials[0].run_id

    assert baseline_id("first", 0) == baseline_id("same", 0) != baseline_id("other", 1)
