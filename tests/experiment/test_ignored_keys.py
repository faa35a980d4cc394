"""A key that is set and has no effect gets one warning, and no other key gets any."""

import re
from dataclasses import asdict
from pathlib import Path

import pytest

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.algorithms import ALGORITHMS
from fedrig_core.experiment.schema import Experiment, values_by_key
from fedrig_core.loading.files import load_experiment
from fedrig_core.loading.ignored_keys import ALWAYS_USED, RULES, ignored_keys
from fedrig_core.loading.resolve import resolve
from fedrig_core.loading.run_setup import RunSetup
from fedrig_core.record.events import Evaluated, RoundEnded, TaskEnded
from fedrig_core.resources import shipped
from tests.runs import events_of, summary_of

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = {
    "small.toml": 'task = "digits"\nmodel = "logistic"\nrounds = 3\n'
    "data.devices = 6\ntraining.max_samples = 25",
    "linked.toml": '[classes.wired]\nstep_ms.femnist = 100\nlinks = ["flash-3"]',
    "split.csv": "device,x,label,split\n"
    + "".join(f"d{row % 2},{row / 7},{row > 9:d},{'train' if row % 5 else 'test'}\n" for row in range(20)),
    "mine.py": """import fedrig
from fedrig_core.algorithms.fedprox import FedProx

class Damped(FedProx):
    defaults = {"eta": 0.5}

    def __init__(self, experiment):
        super().__init__(experiment)
        self.eta = self.options["eta"]

    def combine(self, x, replies, population_weight):
        step = super().combine(x, replies, population_weight) - x
        return x + self.eta * self.settings.server_learning_rate * step
""",
    "rateless.py": """import fedrig

class Half(fedrig.ServerOptimizer):
    def step(self, x, move, state):
        return x + self.settings.server_beta2 * move, state
""",
    "picky.py": """import fedrig

class Even(fedrig.Selector):
    def select(self, online, count, context):
        return [device for device in online if device % 2 == 0][:count]
""",
    "strict.py": """import fedrig

class Fresh(fedrig.StalenessRule):
    def factor(self, staleness, context):
        return 0
""",
}
DH = "population.scenario=DH round.deadline_s=0.35 round.update_fraction=0.1"
BH = "population.scenario=BH round.deadline_s=60 population.trace=lively"
UNEQUAL = "data.partition=dirichlet training.max_samples=200"
ONE_STEP = "training.max_samples=none training.batch_size=500"
BUFFERED = "algorithm.name=fedbuff algorithm.buffer=2"
OVERLAPPING = "round.select=2 round.over_select=2 population.scenario=DH round.partial_work=wait"
STALENESS = "algorithm.staleness=constant algorithm.staleness_exponent=2 algorithm.max_staleness=0"
ADAPTIVE = "algorithm.server_momentum=0.5 algorithm.server_beta2=0.5 algorithm.server_epsilon=0.5"
WIRED = "population.profiles=linked.toml population.uniform_class=wired"
TABLE = "task=split.csv model=none data.devices=none"
TRAINING = (
    "evaluate_every=2 algorithm.weighting=uniform algorithm.mu=3 algorithm.q=2 algorithm.eta=2 "
    "algorithm.server_learning_rate=2 training.optimizer=momentum training.learning_rate=1 "
    "training.momentum=0.5 "
    "training.nesterov=true training.weight_decay=1 training.loss_reduction=sum training.max_gradient_norm=1 "
    "corruption.share=0.5 corruption.kind=not_finite corruption.scale=2 flower.strategy=FedAvgM "
    "flower.options={server_momentum=0.5}"
)
ALGORITHM_KEYS = {
    "algorithm.weighting=uniform": set(ALGORITHMS) - {"fedmed", "fedbuff"},
    "algorithm.mu=3": {"fedprox"},
    "algorithm.q=3": {"qfedavg"},
    "algorithm.server_learning_rate=0.5": {"scaffold", "fedbuff"},
    "algorithm.eta=0.5": {"fedpd", "fedpd_faithful"},
    "algorithm.skip_probability=0.9": {"fedpd_faithful"},
    "algorithm.buffer=3": {"fedbuff"},
    "algorithm.max_staleness=0": {"fedbuff"},
    "algorithm.options={a=1}": set(),
}
# An experiment, and the keys that it ignores.
IGNORED = [
    ("fleet.timing_only=true", f"{TRAINING} round.update_fraction=1"),
    (
        "",
        "data.alpha=9 data.shards_per_device=3 training.momentum=0.5 compression.bits=2 compression.share=1",
    ),
    (
        "",
        "table.device_column=a table.target_column=b table.features=c table.categories=d table.missing=drop "
        "table.missing_words=e",
    ),
    (
        "",
        'table.test_share=0.5 table.problem=regression table.decimal="," corruption.kind=noise',
    ),
    (
        "",
        "round.deadline_s=0.01 round.deadline_schedule={2=0.01} round.partial_work=accept "
        "round.safety_margin=0.5",
    ),
    ("", "round.fit_work=true round.min_select=5 round.adapt_min_select=true round.selection=oort"),
    ("", "population.mix={he=1} population.links=flash-1 population.profiles=linked.toml"),
    ("", "corruption.scale=3 population.trace=lively population.start_s=500 population.on_offline=drop"),
    ("", "corruption.share=0.05"),
    (
        "model=mlp",
        "algorithm.widths={le=0.5} algorithm.score_slices=true base.charge_download=true base.save=false",
    ),
    ("", "privacy.shares=3 privacy.threshold=3 privacy.stage_work_s=2 privacy.value_range=0.001"),
    ("", "fleet.workers=2 fleet.speed=3 fleet.cpu=pacing fleet.link=tc fleet.boards_follow=link"),
    ("bottlenecks.wifi.uplink_mbps=1", "fleet.congestion_control=bbr"),
    (TABLE, "table.test_share=0.5"),
    *(
        (f"{UNEQUAL} flower.strategy={name}", "algorithm.weighting=uniform")
        for name in ("FedMedian", "FedTrimmedAvg", "Krum", "Bulyan round.min_select=6")
    ),
    (
        f"{UNEQUAL} flower.strategy=QFedAvg algorithm.name=qfedavg",
        "algorithm.q=3 algorithm.weighting=uniform",
    ),
    ("algorithm.name=mine.py", "algorithm.eta=3 algorithm.q=3"),
    ("flower.strategy=FedAdam", "flower.options.eta_l=0.5"),
    ("algorithm.name=scaffold", "algorithm.weighting=uniform"),
    (
        f"{ONE_STEP} algorithm.name=fedprox",
        "algorithm.mu=3 training.optimizer=momentum training.momentum=0.5",
    ),
    (DH, "round.deadline_schedule={4=0.01}"),
    (
        "population.scenario=DH round.partial_work=wait",
        "round.deadline_s=0.01 round.deadline_schedule={2=0.01}",
    ),
    (
        "population.scenario=DH round.deadline_schedule={1=30}",
        "round.deadline_s=0.01 round.safety_margin=0.5",
    ),
    (
        f"{DH} training.epochs=2 round.deadline_s=1",
        "population.uniform_class=he population.uniform_link=flash-1",
    ),
    (f"{DH} training.epochs=2 round.deadline_s=1", "population.stragglers=0.05"),
    (f"{BH} {BUFFERED}", "round.min_select=6 round.update_fraction=1"),
    (f"{BH} algorithm.name=fedpd_faithful data.devices=2", "round.min_select=2 round.update_fraction=0"),
    (WIRED, "population.uniform_link=flash-1"),
    (f"{DH} population.profiles=linked.toml population.mix={{wired=1}}", "population.links=flash-1"),
    ("corruption.share=0.2 corruption.kind=not_finite", "corruption.scale=3"),
    ("", f"round.late_updates=keep {STALENESS} {ADAPTIVE} algorithm.trim_share=0.4 algorithm.krum_faults=0"),
    (OVERLAPPING, STALENESS),
    (f"{BUFFERED} algorithm.staleness=constant", "algorithm.staleness_exponent=2"),
    (
        f"{BUFFERED} fleet.timing_only=true",
        "algorithm.staleness=constant algorithm.combiner=median algorithm.server_optimizer=adam",
    ),
    ("algorithm.server_optimizer=sgd", ADAPTIVE),
    ("algorithm.server_optimizer=momentum", "algorithm.server_epsilon=0.5"),
    ("algorithm.server_optimizer=adagrad", "algorithm.server_beta2=0.5"),
    ("algorithm.server_optimizer=rateless.py algorithm.name=scaffold", "algorithm.server_learning_rate=3"),
    (f"{UNEQUAL} algorithm.combiner=trimmed_mean", "algorithm.weighting=uniform algorithm.krum_faults=0"),
    (f"{UNEQUAL} algorithm.combiner=krum", "algorithm.weighting=uniform algorithm.trim_share=0.4"),
]
# An experiment, and keys that it uses though others ignore them.
USED = [
    ("data.partition=dirichlet", "data.alpha=9"),
    (f"{UNEQUAL} flower.strategy=FedAvgM", "algorithm.weighting=uniform"),
    ("flower.strategy=FedAdam", "flower.options.eta=0.5"),
    (f"{ONE_STEP} training.epochs=2 algorithm.name=fedprox", "algorithm.mu=3 training.optimizer=momentum"),
    (ONE_STEP, "training.optimizer=adam"),
    (f"{ONE_STEP} training.optimizer=momentum training.nesterov=true", "training.momentum=0.5"),
    (DH, "round.deadline_schedule={3=0.01}"),
    ("privacy.secure_aggregation=true", "privacy.shares=3 privacy.stage_work_s=2 privacy.value_range=0.001"),
    ("data.partition=shards", "data.shards_per_device=3"),
    ("training.optimizer=momentum", "training.momentum=0.5"),
    (
        "fleet.timing_only=true population.uniform_class=pi4",
        "training.optimizer=adam training.weight_decay=1 training.max_gradient_norm=1",
    ),
    (f"{ONE_STEP} population.uniform_class=pi4", "training.optimizer=momentum"),
    ("compression.kind=quantised", "compression.bits=2"),
    ("compression.kind=sparse", "compression.share=0.5"),
    (
        f"model=mlp {DH} round.deadline_s=30 algorithm.widths.le=0.5",
        "algorithm.widths.m=0.5 algorithm.score_slices=true",
    ),
    ("corruption.share=0.2", "corruption.kind=noise corruption.scale=3"),
    ("algorithm.name=mine.py", "algorithm.mu=3 algorithm.server_learning_rate=2 algorithm.options={eta=1}"),
    ("round.select=2", "round.selection=oort population.uniform_link=flash-1 population.uniform_class=he"),
    ("training.epochs=2 round.deadline_s=9 population.stragglers=0.5", "round.partial_work=accept"),
    (
        "training.epochs=2 round.deadline_s=9 population.stragglers=0.5 round.partial_work=wait",
        "round.deadline_s=20",
    ),
    (BH, "population.start_s=500 round.min_select=5"),
    (f"{DH} round.deadline_s=30", "population.mix={he=1} population.links=flash-1"),
    ("", "round.selection=picky.py"),
    (OVERLAPPING, "round.late_updates=keep"),
    (f"{OVERLAPPING} round.late_updates=keep round.window_s=0", STALENESS),
    ("round.schedule=buffer algorithm.buffer=2", f"algorithm.buffer=3 {STALENESS}"),
    (f"{BUFFERED} fleet.timing_only=true", "algorithm.staleness=strict.py algorithm.max_staleness=0"),
    ("algorithm.server_optimizer=yogi", "algorithm.server_learning_rate=0.1"),
    ("algorithm.server_optimizer=adam algorithm.server_learning_rate=0.1", ADAPTIVE),
    ("algorithm.server_optimizer=rateless.py", "algorithm.server_beta2=0.5"),
    ("algorithm.combiner=trimmed_mean", "algorithm.trim_share=0.4"),
    (f"{UNEQUAL} algorithm.combiner=median algorithm.name=scaffold", "algorithm.weighting=uniform"),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def simulate(files, tmp_path_factory, monkeypatch):
    """Returns all that a run computed, and the keys that it warned of."""
    monkeypatch.chdir(files)

    def run(keys, replay=None):
        out = run.folder = tmp_path_factory.mktemp("run")
        assert run_simulated(Request("small.toml", keys.split(), out), replay, port=None) == 0
        summary = summary_of(out)
        logged = [asdict(each) for each in events_of(out, TaskEnded | RoundEnded | Evaluated)]
        for each in logged:  # a run whose tasks may outlast their rounds also logs these two
            each.pop("started_round", None)
            each.get("diagnostics", {}).pop("mean_staleness", None)
        results = [each | {"wall_s": 0, "task_id": "", "loss_rms": None} for each in logged]
        warned = [
            found[1] for text in summary["warnings"] if (found := re.match(r"(\S+) has no effect: \w", text))
        ]
        return (summary["model_sha256"], results), sorted(warned)

    return run


def names_in(keys):
    return sorted(each.partition("=")[0] for each in keys.split())


def set_up(keys, platform="simulator", source="small.toml"):
    return RunSetup(resolve(load_experiment(str(source), keys.split())), platform)


def test_every_key_has_a_rule_or_is_always_used():
    """Add a new key to one of the two."""
    ruled = {".".join(key.split(".")[:2]) for rule in RULES for key in rule.keys}
    assert sorted([*ruled, *ALWAYS_USED]) == sorted(values_by_key(Experiment(task="digits")))


@pytest.mark.parametrize(("experiment", "keys"), IGNORED)
def test_an_ignored_key_gets_one_warning_and_changes_no_result(simulate, experiment, keys):
    plain, warned = simulate(experiment)
    assert warned == []
    assert simulate(f"{experiment} {keys}") == (plain, names_in(keys))


@pytest.mark.parametrize(("experiment", "keys"), USED)
def test_a_key_that_changes_a_result_gets_no_warning(simulate, experiment, keys):
    plain = simulate(experiment)[0]
    for key in keys.split():
        results, warned = simulate(f"{experiment} {key}")
        assert (results != plain, warned) == (True, []), key


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_algorithm_warns_of_just_the_keys_that_leave_its_results_alone(simulate, name):
    experiment = f"{UNEQUAL} algorithm.name={name}"
    experiment += f" {BUFFERED}" * (name == "fedbuff")
    plain = simulate(experiment)[0]
    ignored = " ".join(key for key, users in ALGORITHM_KEYS.items() if name not in users)
    assert simulate(f"{experiment} {ignored}") == (plain, names_in(ignored))
    for key in (key for key, users in ALGORITHM_KEYS.items() if name in users):
        results, warned = simulate(f"{experiment} {key}")
        assert (results != plain, warned) == (True, []), key


def test_a_replay_warns_only_of_keys_that_differ_from_the_replayed_runs(simulate):
    experiment = f"{BH} round.window_s=3 round.select=3"
    simulate(experiment)
    original = simulate.folder
    plain, warned = simulate(experiment, original)
    assert warned == []
    keys = (
        "round.window_s=99 round.select=4 round.min_select=3 round.adapt_min_select=true round.selection=oort"
    )
    assert simulate(f"{experiment} {keys}", original) == (plain, names_in(keys))


def test_the_terminal_shows_the_reason_once(simulate, capsys):
    simulate("algorithm.name=fedmed algorithm.server_learning_rate=0.5")
    reason = "FedMed uses it only where algorithm.server_optimizer is set."
    assert (
        capsys.readouterr().out.count(f"Warning: algorithm.server_learning_rate has no effect: {reason}") == 1
    )


@pytest.mark.parametrize(
    ("keys", "platform", "ignored"),
    [
        ("fleet.gpu=false fleet.workers=2 fleet.speed=2 fleet.cpu=pacing", "network", ["fleet.gpu"]),
        ("fleet.gpu=false fleet.workers=2", "superlink", ["fleet.workers", "fleet.gpu"]),
        ("fleet.gpu=false", "simulator", []),
        ("fleet.congestion_control=bbr", "network", []),
        ("round.min_select=3", "network", []),  # a live fleet may lose workers
        ("round.min_select=3 fleet.workers=2", "network", ["round.min_select"]),
        ("data.devices=1 fleet.boards=a fleet.boards_follow=link fleet.cpu=pacing", "network", ["fleet.cpu"]),
    ],
)
def test_fleet_keys_by_platform(files, keys, platform, ignored):
    assert list(ignored_keys(set_up(keys, platform, files / "small.toml"))) == ignored


def test_a_slowdown_needs_a_class_that_devices_have():
    app = EXAMPLES / "flower_app" / "experiment.toml"
    assert ignored_keys(set_up("flower.slowdown={le=3}", "network", app)) == {}
    assert list(ignored_keys(set_up("flower.slowdown={le=3} population.mix={m=1}", "network", app))) == [
        "flower.slowdown"
    ]


@pytest.mark.parametrize("source", [*shipped("experiments"), *sorted(EXAMPLES.glob("*/experiment.toml"))])
def test_presets_and_examples_are_quiet(source):
    platforms = ["network"] + ["simulator"] * ("flower_app" not in str(source))
    assert [ignored_keys(set_up("", platform, source)) for platform in platforms] == [{}] * len(platforms)
