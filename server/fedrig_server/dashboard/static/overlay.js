// Several runs at once: their figures side by side, the settings that differ, and their curves.

import { paintCharts, pen, penKey } from "fedrig/chart.js";
import { card, empty, fill, html, named, table } from "fedrig/dom.js";
import * as f from "fedrig/format.js";
import { acrossRuns, axisChoice, curves, overlaidLearning } from "fedrig/learning.js";
import { describe, legend, outcomeBar, outcomeKeys, outcomesIn } from "fedrig/outcomes.js";
import { cameLate, causesOf, masthead, pill, scoredIn, statusPill, titleOf, verdictPill } from "fedrig/overview.js";
import { epsilon } from "fedrig/privacy.js";

const label = (run, at) => html("span.keyed", null, penKey(pen(at)), named(run.name));
const lostShare = (run, key) =>
  f.sum(run.losses, (tally) => tally[key]) / f.sum(run.tallies, (tally) => tally[key]);

export function overlay(runs) {
  const element = html("main");
  const ui = {
    axis: "round",
    set(changes) {
      Object.assign(ui, changes);
      draw();
    },
  };
  function draw() {
    fill(
      element,
      masthead(`${runs.length} runs compared`, html("p", null, [...new Set(runs.map(titleOf))].join(" · "))),
      figures(runs),
      axisChoice("Progress", ui),
      html("div.cards.roomy", null, overlaidLearning(runs, ui), accepted(runs, ui)),
      html("div.section", null, html("h2", null, "Differences")),
      html("div.cards.roomy", null, outcomes(runs), settings(runs)),
    );
    paintCharts();
  }
  return { element, draw };
}

function figures(runs) {
  const columns = [
    ["Accuracy", (run) => [f.percent(run.summary.accuracy), scoredIn(run)].filter(Boolean).join(" ")],
    ["Jain's index", (run) => f.index(run.summary.jain)],
    ["Loss", (run) => f.number(run.summary.loss)],
    ["Rounds failed", (run) => `${f.count(run.summary.rounds_failed)} of ${f.count(run.rounds.length)}`],
    ["Updates lost", (run) => f.percent(lostShare(run, "tasks"))],
    ["Training wasted", (run) => f.percent(lostShare(run, "training_s"))],
    ["Device time", (run) => f.duration(run.summary.device_time_s)],
    ["Status", (run) => [run.summary.diverged && pill("bad", "✕ Diverged"), " ", statusPill(run)]],
    ["Fidelity", verdictPill],
  ];
  if (runs.some((run) => run.privacy))
    columns.splice(3, 0, ["Epsilon", (run) => (run.privacy ? epsilon(run.privacy.figures.epsilon) : "–")]);
  if (runs.some((run) => run.summary.method !== runs[0].summary.method))
    columns.unshift(["Method", (run) => html("span.method", null, run.summary.method)]);
  const rows = runs.map((run, at) => [label(run, at), ...columns.map(([, of]) => of(run))]);
  return card("figures", null, table(["Run", ...columns.map(([name]) => name)], rows));
}

function accepted(runs, ui) {
  const measure = { label: "Updates accepted so far", of: (point) => point.updates, format: f.count };
  const series = runs.map((run, at) => {
    let updates = 0;
    const point = ({ round, end_s, outcomes }) => ({
      round,
      time_s: end_s,
      updates: (updates += outcomes.accepted ?? 0),
    });
    return { name: run.name, points: run.rounds.map(point), measure, style: pen(at) };
  });
  const hasRounds = runs.some((run) => run.rounds.length);
  return card(
    "plot",
    "Accepted updates",
    hasRounds ? curves(series, acrossRuns(runs, ui)) : empty("No round was completed."),
  );
}

function outcomes(runs) {
  const rows = runs.map((run, at) => {
    const causes = causesOf(run).map(
      (cause) => `${f.count(cause.tasks)} ${describe(cause).label.toLowerCase()}`,
    );
    const tasks = f.plural(
      f.sum(run.tallies, (tally) => tally.tasks),
      "task",
    );
    const head = html("p.head", null, label(run, at), html("span", null, [tasks, cameLate(run)].filter(Boolean).join(", ")));
    return html(
      "div.cause",
      null,
      head,
      outcomeBar(run.tallies),
      html("p.note", null, causes.join(" · ") || "None was lost."),
    );
  });
  return card(
    "outcomes",
    "Why updates were lost",
    rows,
    legend(outcomeKeys(outcomesIn(runs.flatMap((run) => run.tallies)))),
  );
}

function flattened(values, prefix = "") {
  return Object.entries(values).flatMap(([key, value]) => {
    if (value?.constructor === Object) return flattened(value, `${prefix}${key}.`);
    return [[prefix + key, typeof value === "string" ? value : JSON.stringify(value)]];
  });
}

function settings(runs) {
  const each = runs.map((run) => {
    const inputs = Object.entries(run.created.input_sha256).map(([name, hash]) => [
      `SHA-256 of ${name}`,
      hash.slice(0, 8),
    ]);
    return new Map([...flattened(run.experiment), ["fleet", run.fleet], ...inputs]);
  });
  const keys = [...new Set(each.flatMap((values) => [...values.keys()]))];
  const differing = keys.filter((key) => each.some((values) => values.get(key) !== each[0].get(key)));
  const rows = differing.map((key) => [key, ...each.map((values) => named(values.get(key) ?? "–"))]);
  const headings = ["Key", ...runs.map((run) => named(run.name))];
  return card(
    "settings",
    "Settings that differ",
    rows.length ? table(headings, rows) : empty("The settings are the same."),
  );
}
