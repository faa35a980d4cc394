"""Shows a sweep's progress in the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedrig.studies.records import Plan, Result, Trial, level_names
from fedrig.terminal import plain_console, printable, progress_bar

_REMEMBERED_S = 1800  # runs differ much in length, so the time left comes from many of them


class SweepDisplay:
    """Prints a line for each run that ends, above a progress bar."""

    def __init__(self, plan: Plan, done: int) -> None:
        self._trials = {trial.run_id: trial for trial in reversed(plan.trials)}
        self._done = done
        self._console = plain_console()
        self._progress = progress_bar(self._console, speed_estimate_period=_REMEMBERED_S)
        self._bar = self._progress.add_task("runs", total=len(self._trials), completed=done)

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._progress.start()
        try:
            yield
        finally:
            if not self._progress.disable:  # or it prints an empty line
                self._progress.stop()

    def show(self, result: Result) -> None:
        self._done += 1
        self._progress.advance(self._bar)
        total, (outcome, style) = str(len(self._trials)), _outcome(result)
        place = _place(self._trials[result.run_id])
        self.say(f"{self._done:>{len(total)}}/{total}  {result.run_id}  {place}: {outcome}", style)


def _place(trial: Trial) -> str:
    return "; ".join([f"{trial.experiment} {trial.scenario} seed {trial.seed}", *level_names(trial.levels)])


def _outcome(result: Result) -> tuple[str, str | None]:
    if result.status == "failed":
        return f"failed: {result.error}", "red"
    summary = result.summary
    parts = [f"{summary['rounds_succeeded']} of {len(result.counts.online)} rounds succeeded"]
    if summary["accuracy"] is not None:
        parts.insert(0, f"last accuracy {summary['accuracy']:.1%}")
    elif summary["loss"] is not None:
        parts.insert(0, f"last loss {summary['loss']:.3g}")
    caveats = ["diverged"] * summary["diverged"]
    caveats += ["not trustworthy"] * (summary["fidelity"]["trustworthy"] is False)
    return ", ".join(parts + caveats), "yellow" if caveats else None
