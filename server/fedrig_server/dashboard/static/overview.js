// The top of the page: what ran, how it stands, and its main figures.

import { html, note } from "fedrig/dom.js";
import * as f from "fedrig/format.js";
import { outcomesIn } from "fedrig/outcomes.js";

const PHASES = {
  waiting: "Workers are starting",
  selecting: "Selection window",
  training: "Devices at work",
  closing: "Waiting for the deadline",
  aggregating: "Aggregating",
  evaluating: "Evaluating",
};

export const pill = (tone, text, name) => html(`span.pill.${tone}`, { "data-figure": name }, text);

export function verdictPill(run) {
  const verdict = run.summary.fidelity.trustworthy;
  if (verdict === null)
    return pill("plain", run.fleet === "simulated" ? "Simulated times" : "No verdict", "verdict");
  const soFar = run.isGoing ? " so far" : "";
  return verdict
    ? pill("good", `✓ Trustworthy${soFar}`, "verdict")
    : pill("bad", "✕ Not trustworthy", "verdict");
}

export function statusPill(run) {
  if (run.isGoing) return pill("live", "● Live", "status");
  if (!run.run_ended && run.contact === "lost") return pill("bad", "No contact with the server", "status");
  const { status } = run.summary;
  return pill({ finished: "plain", failed: "bad" }[status] ?? "warn", f.capital(status), "status");
}

export function masthead(title, lines, ...pills) {
  const heading = html("div", null, html("h1", null, html("span.brand", null, "fedrig"), title), lines);
  return html("header.masthead", null, heading, html("div.pills", null, pills));
}

const fileName = (task) => task.split("/").at(-1).split(":")[0];
export const titleOf = (run) => `${run.summary.method} on ${fileName(run.experiment.task)}`;

export function header(run) {
  const { created, experiment, run_started: started } = run;
  const kind = run.fleet === "pooled" ? "pool" : `${run.fleet} fleet`;
  const fleet = started?.workers ? `${kind} of ${f.plural(started.workers, "worker")}` : run.fleet;
  const about = [
    [experiment.model !== "own" && experiment.model, created.model_bytes && f.bytes(created.model_bytes)]
      .filter(Boolean)
      .join(", "),
    f.plural(run.devices, "device"),
    `scenario ${experiment.population.scenario}`,
    fleet && fleet + (started.speed ? ` at speed ${+started.speed.toPrecision(3)}` : ""),
    started?.boards.length && f.plural(started.boards.length, "board"),
    run.summary.resumes && `resumed ${f.plural(run.summary.resumes, "time")}`,
    created.created_at.slice(0, 16).replace("T", " "),
  ];
  const isJudged = run.fleet === "simulated" || run.summary.fidelity.trustworthy !== null;
  const lines = [html("p", null, about.filter(Boolean).join(" · ")), note(run.population_words.join(" "))];
  return [masthead(titleOf(run), lines, isJudged && verdictPill(run), statusPill(run)), alarm(run)];
}

function alarm(run) {
  const banner = (text) => html("p.banner", { role: "alert" }, text);
  return [
    run.summary.error && banner(`The run failed: ${run.summary.error}`),
    run.summary.diverged &&
      banner("Training has diverged: the loss, or most updates, blew up. Try a lower learning rate."),
    run.summary.fidelity.trustworthy === false &&
      banner(`Do not publish these figures: ${run.totals.verdict_reason}.`),
    !run.run_ended &&
      run.contact === null &&
      banner("This run's log has no end. It was killed, or was still going when this report was made."),
  ];
}

function tile(label, name, value, unit, remark) {
  const figure = html("span", { "data-figure": name }, value);
  return html(
    "div.tile",
    null,
    html("h2", null, label),
    html("p.value", null, figure, unit && [" ", html("small", null, unit)]),
    html("p.remark", { "data-figure": `${name}_remark` }, remark),
  );
}

export function clockTiles(run) {
  const { summary, experiment } = run;
  const isBetween = run.isGoing && run.phase === "selecting" && run.rounds.length < experiment.rounds;
  const round = run.isGoing ? (run.openCohort?.round ?? run.rounds.length + isBetween) : run.rounds.length;
  const tally = `${f.count(summary.rounds_succeeded)} succeeded, ${f.count(summary.rounds_failed)} failed`;
  const budget_s = experiment.max_device_time_s;
  const wall_s =
    summary.wall_time_s + (run.isGoing && run.phase !== "waiting" ? run.wall_s() - run.window_wall_s : 0);
  return [
    tile(
      "Round",
      "round",
      f.count(round),
      `of ${budget_s ? "at most " : ""}${f.count(experiment.rounds)}`,
      run.isGoing ? PHASES[run.phase] : tally,
    ),
    tile(
      "Device time",
      "device_time_s",
      f.duration(run.deviceTime_s),
      budget_s ? `of ${f.duration(budget_s)}` : null,
      `${f.duration(wall_s)} of wall time`,
    ),
  ];
}

/** Which round the scores are of, if later ones have gone by without an evaluation. */
export const scoredIn = ({ summary, rounds, isGoing }) =>
  summary.accuracy !== null && summary.evaluated_round < rounds.length - isGoing // its own may be under way
    ? `in round ${f.count(summary.evaluated_round)}`
    : null;

function scoreTile(run) {
  const { summary, experiment } = run;
  if (summary.accuracy !== null) {
    return tile(
      "Accuracy",
      "accuracy",
      f.percent(summary.accuracy),
      scoredIn(run),
      `Jain's index ${f.index(summary.jain)}`,
    );
  }
  if (summary.evaluated_round === null) {
    return tile(
      "Accuracy",
      "accuracy",
      "–",
      null,
      experiment.fleet.timing_only ? "Timing only" : "Not evaluated",
    );
  }
  return tile(
    "Test loss",
    "loss",
    f.number(summary.loss),
    null,
    `After round ${f.count(summary.evaluated_round)}`,
  );
}

export const cameLate = ({ summary }) =>
  summary.accepted_late > 0 && `${f.count(summary.accepted_late)} came late`;

export function totalTiles(run) {
  const [tasks, lost] = [run.tallies, run.losses].map((tallies) => f.sum(tallies, (tally) => tally.tasks));
  const [spent_s, wasted_s] = [run.tallies, run.losses].map((tallies) =>
    f.sum(tallies, (tally) => tally.training_s),
  );
  const tasksOf = (outcome) => f.sum(run.losses, (tally) => (tally.outcome === outcome ? tally.tasks : 0));
  const why = outcomesIn(run.losses).map((outcome) => `${f.count(tasksOf(outcome))} ${f.words(outcome)}`);
  const share = (part, whole, what) => (whole ? `${f.percent(part / whole)} of ${what}` : "None yet");
  return [
    scoreTile(run),
    tile(
      "Updates accepted",
      "accepted",
      f.count(tasks - lost),
      `of ${f.count(tasks)}`,
      [share(tasks - lost, tasks, "all tasks"), cameLate(run) && [html("br"), cameLate(run)]],
    ),
    tile("Updates lost", "lost", f.count(lost), null, why.join(", ") || (run.isGoing ? "None yet" : "None")),
    tile("Total training wasted", "wasted_s", f.duration(wasted_s), null, share(wasted_s, spent_s, "all training")),
  ];
}

/** Losses by outcome and cause, the commonest first, each with its classes' tallies. */
export function causesOf(run) {
  const causes = new Map();
  for (const tally of run.losses) {
    const key = JSON.stringify([tally.outcome, tally.cause]);
    if (!causes.has(key))
      causes.set(key, { outcome: tally.outcome, cause: tally.cause, tasks: 0, classes: [] });
    causes.get(key).tasks += tally.tasks;
    causes.get(key).classes.push(tally);
  }
  return [...causes.values()].sort((one, other) => other.tasks - one.tasks);
}
