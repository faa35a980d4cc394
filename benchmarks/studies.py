"""Measures what it costs to refuse a mistyped key, to read a long run, and to play the first paper's runs.

    python -m benchmarks.studies [refusal] [reading] [sample] [study] [--keep FOLDER]

`study` plays all of the paper's Synthetic runs, and `sample` a few of them with this code and with the last
release's. Both hold their results to that release's. None of its corrections since concerns these runs.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from benchmarks.release import RELEASE, extract_release
from benchmarks.report import Check, finish
from benchmarks.simulator_runs import ROOT, python_path, simulate

REPEATS = 3
LONG_ROUNDS, STUDY_RUNS, SAMPLE_RUNS = 5000, 1030, 30
MOST_REFUSAL_S, MOST_READING_S, MOST_STUDY_CPU_MIN = 1, 8, 50
_OF_A_RESULT = ("status", "evaluations", "counts", "accepted_labels", "population_labels")
_OF_AN_EVALUATION = ("round", "time_s", "accuracy", "weighted_accuracy", "jain", "loss")
_OF_A_SUMMARY = ("model_sha256", "accuracy", "jain", "loss", "diverged", "outcomes", "device_time_s")
# No command plays a part of a study. This prints the plan, and the results of the runs that it is given.
_PLAY = """
import dataclasses, json, pathlib, sys
from fedrig.studies import definition, design, local

work = design.lay_out(definition.load_study("paper1", False, ("synthetic",)))
planned = getattr(work, "specs", None) or work.orders  # as 0.1.0 calls them
chosen, runs = [planned[each] for each in sys.argv[2:]], pathlib.Path(sys.argv[1], "runs")
results = local.run_locally(chosen, runs, local.default_jobs(), False) if chosen else []
print(json.dumps([dataclasses.asdict(work.plan), [*map(dataclasses.asdict, results)]]))
"""


@dataclass(frozen=True)
class Timed:
    output: str
    errors: str
    wall_s: float
    cpu_s: float  # of the process and of all that it started


@dataclass(frozen=True)
class Played:
    trials: list[dict[str, Any]]  # of the whole study
    results: dict[str, Any]  # by run id
    cpu_s: float


def timed(*arguments: object, code: Path = ROOT, status: int = 0) -> Timed:
    """Runs Python with the fedrig of the checkout `code`."""
    command = [sys.executable, *map(str, arguments)]
    variables = {**os.environ, "PYTHONPATH": python_path(code)}
    began_s, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=code, env=variables, capture_output=True, text=True, check=False)
    wall_s, after = time.perf_counter() - began_s, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != status:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Timed(done.stdout, done.stderr, wall_s, cpu_s)


def median_wall(name: str, repeats: Sequence[Timed], most_s: float) -> Check:
    wall_s = statistics.median(each.wall_s for each in repeats)
    return Check(f"{name}: s, median of {len(repeats)}", wall_s, f"≤ {most_s}", wall_s <= most_s)


def refusal(scratch: Path) -> Iterator[Check]:
    for command in (("run", "synthetic", "--on=sim"), ("sweep", "paper1", "--only=synthetic")):
        arguments = "-m", "fedrig", *command, "--set=training.epoch=2", f"--out={scratch / 'refused'}"
        repeats = [timed(*arguments, status=2) for _ in range(REPEATS)]
        if "epochs" not in repeats[0].errors:
            sys.exit(f"fedrig {command[0]} was refused for another reason:\n{repeats[0].errors}")
        yield median_wall(f"fedrig {command[0]} refuses a mistyped key", repeats, MOST_REFUSAL_S)


def reading(scratch: Path) -> Iterator[Check]:
    run = simulate(scratch, "synthetic", f"rounds={LONG_ROUNDS}").folder
    # With itself, every task has a match, which is the most work.
    for command in (("report", run), ("compare", run, run)):
        repeats = [timed("-m", "fedrig", *command) for _ in range(REPEATS)]
        yield median_wall(f"fedrig {command[0]} on {LONG_ROUNDS:,} rounds", repeats, MOST_READING_S)


def play(scratch: Path, code: Path, run_ids: Sequence[str] = ()) -> Played:
    done = timed("-c", _PLAY, tempfile.mkdtemp(dir=scratch), *run_ids, code=code)
    plan, results = json.loads(done.output.splitlines()[-1])
    return Played(plan["trials"], {each["run_id"]: each for each in results}, done.cpu_s)


def drawn_run_ids(trials: Sequence[Mapping[str, Any]]) -> list[str]:
    """Draws runs from each factor in turn, and from those that move none."""
    by_factor = defaultdict(list)
    for trial in random.Random(0).sample(trials, len(trials)):
        by_factor[tuple(trial["levels"])].append(trial["run_id"])
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_factor.values())))
    return list(islice(dict.fromkeys(in_turn), SAMPLE_RUNS))


@cache
def released_sample(scratch: Path) -> Played:
    code = extract_release(scratch)
    return play(scratch, code, drawn_run_ids(play(scratch, code).trials))


def agreement(name: str, now: Played, then: Played) -> Iterator[Check]:
    def compared(result: Mapping[str, Any]) -> dict[str, str]:
        values = {key: result[key] for key in _OF_A_RESULT}
        values["evaluations"] = [[each[key] for key in _OF_AN_EVALUATION] for each in values["evaluations"]]
        values |= {key: result["summary"].get(key) for key in _OF_A_SUMMARY}
        return {key: json.dumps(value, sort_keys=True) for key, value in values.items()}

    same_plan = now.trials == then.trials
    yield Check(f"{name}: the plan and its run ids are {RELEASE}'s", str(same_plan), "True", same_plan)
    same = 0
    for run_id, result in then.results.items():
        ours = compared(now.results[run_id]) if run_id in now.results else {}
        if differing := [key for key, value in compared(result).items() if ours.get(key) != value]:
            yield Check(f"  run {run_id} differs in", ", ".join(differing))
        same += not differing and result["status"] == "finished"
    yield Check(
        f"{name}: runs with {RELEASE}'s model and scores", same, f"{SAMPLE_RUNS}", same == SAMPLE_RUNS
    )


def sample(scratch: Path) -> Iterator[Check]:
    then = released_sample(scratch)
    now = play(scratch, ROOT, list(then.results))
    yield from agreement("the sample", now, then)
    yield Check(f"the sample: CPU s, {now.cpu_s:.1f} against {then.cpu_s:.1f}", now.cpu_s / then.cpu_s)


def study(scratch: Path, folder: Path | None = None) -> Iterator[Check]:
    then, folder = released_sample(scratch), folder or scratch / "study"  # that has also prepared the data
    done = timed("-m", "fedrig", "sweep", "paper1", "--only=synthetic", f"--out={folder}")
    results = {path.stem: json.loads(path.read_bytes()) for path in folder.glob("results/*.json")}
    finished = sum(each["status"] == "finished" for each in results.values())
    minutes = done.cpu_s / 60
    yield Check("the study: runs that finished", finished, f"{STUDY_RUNS}", finished == STUDY_RUNS)
    yield Check("the study: CPU minutes", minutes, f"≤ {MOST_STUDY_CPU_MIN}", minutes <= MOST_STUDY_CPU_MIN)
    yield Check("  of those, in its runs", sum(each["cpu_s"] for each in results.values()) / 60)
    yield Check("the study: minutes on the wall", done.wall_s / 60)
    trials = json.loads((folder / "study.json").read_bytes())["trials"]
    yield from agreement("the study", Played(trials, results, done.cpu_s), then)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the study")
    given = parser.parse_args()
    parts: dict[str, Callable[[Path], Iterator[Check]]] = {
        **{part.__name__: part for part in (refusal, reading, sample)},
        "study": lambda scratch: study(scratch, given.keep and given.keep.absolute()),
    }
    if unknown := set(given.parts) - set(parts):
        parser.error(
            f"there is no part called {', '.join(sorted(unknown))}. Choose from: {', '.join(parts)}."
        )
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists, and runs that are done there would not be timed. Name a new one.")
    with tempfile.TemporaryDirectory() as scratch:
        checks = [check for name in given.parts or parts for check in parts[name](Path(scratch))]
    finish(checks)


if __name__ == "__main__":
    main()
