// Why updates were lost, and whose they were.

import { card, empty, html, named } from "fedrig/dom.js";
import { count, percent, sum } from "fedrig/format.js";
import { lateBlame } from "fedrig/network.js";
import { bar, describe, paint } from "fedrig/outcomes.js";
import { causesOf } from "fedrig/overview.js";

const tasksIn = (tallies) => sum(tallies, (tally) => tally.tasks);

export function losses(run, ui) {
  const causes = causesOf(run);
  const nothing = run.tallies.length ? "No update was lost." : "No task has ended.";
  return card(
    "losses",
    "Why updates were lost",
    causes.length ? causes.map((cause) => causeRow(run, cause, causes[0].tasks, ui)) : empty(nothing),
    causes.length > 0 && [html("h3", null, "Share of each class's updates lost"), classRows(run)],
    lateBlame(run),
  );
}

function causeRow(run, cause, largest, ui) {
  const { label, meaning } = describe(cause);
  const classes = [...cause.classes].sort((one, other) => other.tasks - one.tasks);
  const round = Math.max(...classes.map((tally) => tally.last_round));
  const example = html("button.link", { click: () => ui.show(round) }, `last in round ${count(round)}`);
  return html(
    "div.cause",
    { "data-cause": `${cause.outcome}/${cause.cause}` },
    html("p.head", null, html("b", null, label), html("b.count", null, count(cause.tasks))),
    bar([[cause.tasks, paint(cause.outcome)]], largest),
    meaning && html("p.note", null, meaning),
    html(
      "p.classes",
      null,
      classes.map((tally) =>
        html("span.tag", null, named(tally.device_class), html("b", null, count(tally.tasks))),
      ),
      example,
    ),
  );
}

function classRows(run) {
  const names = [
    ...new Set([...Object.keys(run.created.class_counts), ...run.tallies.map((each) => each.device_class)]),
  ];
  const rows = names.map((name) => {
    const [all, lost] = [run.tallies, run.losses].map((each) =>
      each.filter((tally) => tally.device_class === name),
    );
    const title = `${count(tasksIn(lost))} of ${count(tasksIn(all))}`;
    const parts = causesOf(run).flatMap((cause) => lost.filter((tally) => cause.classes.includes(tally)));
    return [
      named(name),
      bar(
        parts.map((tally) => [tally.tasks, paint(tally.outcome)]),
        tasksIn(all),
      ),
      html("span.figure", { title }, percent(tasksIn(lost) / tasksIn(all))),
    ];
  });
  return html("div.bars", null, rows);
}
