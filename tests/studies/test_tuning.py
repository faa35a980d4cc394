"""`[tune]`, and the copy of a study in its folder."""

import csv
import shutil

import pytest

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.folder import StudyFolder
from fedrig.studies.records import Result
from fedrig.studies.report import comparison, sections
from fedrig.studies.sweep import sweep
from fedrig.studies.tuning import hopeless
from fedrig_core.errors import InputError
from fedrig_core.user_code.lookup import forget_files
from tests.studies.made_up import failed, finished

HEAD = """
experiments = "demo"
scenarios = ["H"]
seeds = [1, 2]
set = { rounds = 10, max_device_time_s = 400, training.learning_rate = 1.0 }
"""
STUDY = """
[tune]
seeds = [101, 102]
training.learning_rate = [{ times = 0.25 }, { times = 1 }, { times = 4 }, { times = 16 }]
[factors.arm.levels]
prox = { algorithm.name = "fedprox", tune.algorithm.mu = [0, 1] }
fixed = { training.learning_rate = 0.5 }
"""


def laid_out(folder, text, *overrides, head=HEAD, **options):
    (folder / "mine.toml").write_text(head + text, encoding="utf-8")
    return lay_out(load_study(str(folder / "mine.toml"), **options), overrides)


class Scripted:
    """Stands in for the simulator. The best rate is 1 under U, and 4 under H, where 16 diverges."""

    def __init__(self, most=None):
        self.ran, self._most = [], most

    def __call__(self, specs):
        for spec in specs:
            if len(self.ran) == self._most:
                raise KeyboardInterrupt
            self.ran.append(spec)
            yield Result(run_id=spec.run_id, **self.outcome(spec.experiment))

    def outcome(self, experiment):
        rate, is_u = experiment["training"]["learning_rate"], experiment["population"]["scenario"] == "U"
        accuracy = ({1: 0.8, 4: 0.79} if is_u else {1: 0.6, 4: 0.7}).get(rate, 0.2)
        accuracy += 0.01 * experiment.get("algorithm", {}).get("mu", 0)
        return finished(
            accuracy, accuracy=accuracy, diverged=rate == 16 and not is_u, step_time_is_estimate=False
        )


def test_each_arm_gets_its_own_best_on_other_seeds(tmp_path, capsys):
    folder, execute, work = StudyFolder(tmp_path / "out"), Scripted(), laid_out(tmp_path, STUDY)
    assert [arm.most_runs for arm in work.arms] == [12, 12, 24, 0]
    assert ["tries 8 settings, and arm = fixed under H tries 1" in each for each in work.warnings] == [True]
    assert sweep(work, folder, execute) == 0
    plan, ran = folder.plan(), {spec.run_id: spec.experiment for spec in execute.ran}
    finals = [
        (ran[each.run_id]["seed"], ran[each.run_id]["training"]["learning_rate"]) for each in plan.trials
    ]
    assert finals == [(seed, rate) for seed in (1, 2) for rate in (1, 4, 4, 0.5)]
    under_u = [
        (each["seed"], each["rounds"], each["max_device_time_s"], each["training"]["learning_rate"])
        for each in ran.values()
        if each["population"]["scenario"] == "U" and each["seed"] > 100
    ]
    short = [(101, 3, 100, rate) for rate in (0.25, 1, 4, 16)]
    full = (101, 1), (101, 4), (101, 0.25), (102, 1), (102, 4)  # 0.25 comes back, as the best's neighbour
    assert under_u == short + [(seed, 10, 400, rate) for seed, rate in full]
    assert [each.dropped for each in plan.tuning[1].tried] == ["hopeless", "hopeless", None, "diverged"]
    said = " ".join(capsys.readouterr().out.split())
    assert "tuning stage 1 (short runs):" in said and "tuning stage 2 (seed 101):" in said
    assert "tuning stage 3 (seed 101, a second chance for dropped settings):" in said
    assert "tuning chose training.learning_rate" in said
    assert said.index("runs finished") < said.index("Under H, there is no winner")
    assert said.count("at the edge") == 1 and "the best algorithm.mu lies at the edge" in said

    comparison.write_comparison_sheets(plan, sections.of_study(plan, folder.results(plan)), tmp_path)
    assert list(csv.reader((tmp_path / "tuned.csv").read_text(encoding="utf-8-sig").splitlines())) == [
        ["experiment", "factor", "level", "scenario", "training.learning_rate", "algorithm.mu"],
        ["demo", "", "baseline", "U", "1.0", ""],
        ["demo", "", "baseline", "H", "4.0", ""],
        ["demo", "arm", "prox", "H", "4.0", "1"],
        ["demo", "arm", "fixed", "H", "", ""],
    ]


def test_an_interrupted_sweep_repeats_no_run_and_chooses_the_same(tmp_path):
    whole, broken = StudyFolder(tmp_path / "whole"), StudyFolder(tmp_path / "broken")
    unbroken, first, second = Scripted(), Scripted(most=19), Scripted()
    sweep(laid_out(tmp_path, STUDY), whole, unbroken)
    assert sweep(laid_out(tmp_path, STUDY), broken, first) == 130
    assert broken.results(broken.plan()) == {} and broken.plan().tuning[0].chosen is None
    sweep(laid_out(tmp_path, STUDY), broken, second)
    assert first.ran + second.ran == unbroken.ran and broken.plan() == whole.plan()


def test_an_arm_whose_settings_all_fail_says_so(tmp_path, capsys):
    execute = Scripted()
    usual = execute.outcome
    execute.outcome = lambda experiment: (
        failed("no memory") if experiment["seed"] > 100 else usual(experiment)
    )
    sweep(laid_out(tmp_path, STUDY), StudyFolder(tmp_path / "out"), execute)
    said = " ".join(capsys.readouterr().out.split())
    assert "so that arm runs untuned" in said and "The first one's error: no memory" in said


SHORT = {1: 0.1, 2: 0.2, 4: 0.3, 8: 0.5, 16: 0.6, 32: 0.7}  # by rate; 1, 2 and 4 look hopeless


@pytest.mark.parametrize(
    ("full", "diverging", "best"),
    [
        ({1: 0.7, 2: 0.9, 4: 0.8, 8: 0.7, 16: 0.6, 32: 0.5}, (), 2),
        (SHORT, [(seed, rate) for seed in (101, 102) for rate in (8, 16, 32)], 4),
        (SHORT, [(102, 16), (102, 32)], 8),
        (SHORT, [("short", 32)], 32),
    ],
    ids=["slow starter", "the fast ones diverge", "they diverge on the second seed", "a loss recovers"],
)
def test_a_fast_start_does_not_decide(tmp_path, full, diverging, best):
    def outcome(experiment):
        rate, is_short = experiment["training"]["learning_rate"], experiment["rounds"] < 10
        diverged = ("short" if is_short else experiment["seed"], rate) in diverging
        score = (SHORT if is_short else full)[rate]
        return finished(score, accuracy=score, diverged=diverged, step_time_is_estimate=False)

    folder, execute = StudyFolder(tmp_path / "out"), Scripted()
    execute.outcome = outcome
    text = "[tune]\nseeds = [101, 102]\ntraining.learning_rate = [32, 1, 16, 2, 8, 4]"
    sweep(laid_out(tmp_path, text), folder, execute)
    assert [arm.chosen for arm in folder.plan().tuning] == [{"training.learning_rate": best}] * 2


def test_only_what_is_both_in_the_worse_half_and_far_behind_is_hopeless():
    assert hopeless({0: 0.80, 1: 0.79, 2: 0.77, 3: 0.75}) == [3]
    assert hopeless({0: 0.8, 1: 0.3, 2: 0.2, 3: 0.1}) == [2, 3]
    assert hopeless({0: -1.0, 1: -1.04, 2: -1.06}) == [2]  # losses


def test_a_key_without_effect_is_not_tried(tmp_path):
    text = '[tune]\nseeds = [9]\nalgorithm.mu = [1, 2]\n[factors]\nalgorithm.name = ["fedprox"]'
    work = laid_out(tmp_path, text)
    assert [arm.most_runs for arm in work.arms] == [0, 0, 2]
    assert any("algorithm.mu is not tuned for the baseline under U" in each for each in work.warnings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tune]\nseeds = [2]\ntraining.epochs = [1, 2]", "also a seed of the study"),
        ("[tune]\ntraining.epochs = [1, 2]", "needs seeds"),
        ("[tune]\nseeds = [9]", "no key to tune"),
        ("[tune]\nseeds = [9]\nrounds = [1, 2]", "rounds cannot be tuned"),
        ("[tune]\nseeds = [9]\ntraining.epochs = 2", "should list the values"),
        ("[tune]\nseeds = [9]\ntraining.epochs = [1, -1]", "with training.epochs -1"),
        ("[tune]\nseeds = [9]\ntraining.epoch = [1, 2]", "epochs"),
        ("[factors.a.levels]\nb = { tune.training.epochs = [1, 2] }", r"needs a \[tune\] table"),
    ],
)
def test_mistakes_stop_the_sweep_before_it_starts(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        laid_out(tmp_path, text)


TASK = """
import pandas as pd
from torch import nn
import fedrig

def data():
    rows = pd.read_csv("rows.csv")
    return {name: (own[["x"]], own["y"]) for name, own in rows.groupby("who")}

task = fedrig.Task(model=lambda: nn.Linear(1, 2), data=data)
"""
OWN = """
experiments = ["../elsewhere/study.toml"]
set.population.mix = { le = 0.5, m = 0.5 }
quick = { seeds = [7], set.rounds = 2 }
[tune]
seeds = [9]
training.epochs = [1, 2]
[factors]
algorithm.name = ["a/own.py:Own", "b/own.py:Own", "fedprox"]
"""


def test_the_folder_alone_gives_the_same_runs_elsewhere(tmp_path, monkeypatch):
    home = tmp_path / "home"
    files = {
        "elsewhere/study.toml": 'task = "task.py"\nround.deadline_s = 9',
        "elsewhere/task.py": TASK,
        "elsewhere/rows.csv": "who,x,y\n" + "".join(f"d{at % 3},{at / 7},{at % 2}\n" for at in range(60)),
        "work/a/own.py": "import fedrig\nimport beside\nclass Own(fedrig.FedAvg): pass\n",
        "work/a/beside.py": "",
        "work/b/own.py": "import fedrig\nclass Own(fedrig.FedAvg):\n    label = 'b'\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text, encoding="utf-8")
    flags = "population.mix.le=0.25", "population.mix.m=0.75", "round.deadline_s=none"
    work = laid_out(home / "work", OWN, *flags, head="", quick=True)
    (home / "out").mkdir()
    work.save_copy(home / "out")
    moved = shutil.move(home / "out", tmp_path / "moved")
    shutil.rmtree(home)
    forget_files()
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "other data"))
    again = lay_out(load_study(f"{moved}/study.toml"))
    assert len(work.specs) == 4 and list(again.specs) == list(work.specs)
    assert [each.levels for each in again.plan.trials] == [each.levels for each in work.plan.trials]
    assert [arm.candidates for arm in again.arms] == [arm.candidates for arm in work.arms]


def test_a_file_of_the_users_is_not_overwritten_by_the_copy(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "study.toml").write_text("# mine", encoding="utf-8")
    with pytest.raises(InputError, match="Move that file"):
        laid_out(tmp_path, "").save_copy(tmp_path / "out")
