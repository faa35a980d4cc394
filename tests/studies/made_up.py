"""Studies whose results are written by hand."""

from itertools import product

from fedrig.studies.folder import StudyFolder
from fedrig.studies.records import Counts, Evaluation, Plan, Result, Trial
from fedrig_core import __version__

ROUND_S = 10.0


def plan_of(factors, design="grid", scenarios=("U",), seeds=(1,), experiments=("demo",), **keys):
    places = [("U", {})]
    if design == "one_at_a_time" or not factors:
        places += [(scenario, {}) for scenario in scenarios if scenario != "U"]
        places += [(s, {name: label}) for name in factors for label in factors[name] for s in scenarios]
    else:
        crossed = product(*factors.values())
        places += [(s, dict(zip(factors, labels, strict=True))) for labels in crossed for s in scenarios]
    trials = [
        Trial(f"run{at}", experiment, scenario, seed, levels)
        for at, (experiment, seed, (scenario, levels)) in enumerate(product(experiments, seeds, places))
    ]
    keys = {"title": "A study", "on": "sim", "target_accuracy": None, "last_rounds": 1} | keys
    by_experiment = dict.fromkeys(experiments, factors)
    return Plan(design=design, factors=by_experiment, settings={}, trials=trials, **keys)


def finished(*accuracies, losses=(), every=1, trustworthy=None, **summary):
    """What makes a run's result: an evaluation for each accuracy or loss, `every` rounds apart."""
    scores = [(each, 1 - each) for each in accuracies] or [(None, loss) for loss in losses]
    rounds = every * len(scores) or 3
    evaluations = [
        Evaluation(at * every, at * every * ROUND_S, accuracy, accuracy, accuracy and accuracy**0.5, loss)
        for at, (accuracy, loss) in enumerate(scores, start=1)
    ]
    summary = {"diverged": False, "rounds_succeeded": rounds, "device_time_s": rounds * ROUND_S} | summary
    summary.setdefault("fedrig_version", __version__)
    summary |= {"rounds_failed": rounds - summary["rounds_succeeded"], "uploaded_bytes": 1000 * rounds}
    return {
        "status": "finished",
        "summary": summary | {"fidelity": {"trustworthy": trustworthy}},
        "evaluations": evaluations,
        "counts": Counts([20] * rounds, [7] * rounds, [1] * rounds, [2] * rounds),
        "accepted_labels": {"cat": 30.0, "dog": 10.0} if accuracies else {},
        "population_labels": {"cat": 5.0, "dog": 5.0} if accuracies else {},
    }


def failed(error):
    return {"status": "failed", "error": error}


def results_of(plan, outcome):
    """`outcome` gives, for a trial, `finished(...)`, `failed(...)`, or None if the run is missing."""
    made = {trial.run_id: outcome(trial) for trial in plan.trials}
    return {run_id: Result(run_id=run_id, **fields) for run_id, fields in made.items() if fields}


def stored(path, plan, outcome):
    folder = StudyFolder(path)
    with folder.claimed(plan):
        for result in results_of(plan, outcome).values():
            folder.save(result)
    return folder
