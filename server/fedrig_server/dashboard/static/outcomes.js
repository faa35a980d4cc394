// How outcomes and causes are worded and drawn. Ones that this file does not know still show, by their codes.

import { html, svg } from "fedrig/dom.js";
import { capital, count, seconds, sum, words } from "fedrig/format.js";

const OUTCOMES = ["accepted", "discarded", "late", "offline", "rejected", "lost"];

const CAUSES = new Map([
  ["late download", ["Late in download", "The deadline came before the model had reached the device."]],
  ["late training", ["Late in training", "The deadline came while the device was still training."]],
  ["late upload", ["Late in upload", "Training was done, and the deadline came during the upload."]],
  ["late setup", ["Late in set-up", "The stage's deadline came before its public keys had arrived."]],
  ["late share_keys", ["Late in key sharing", "The stage's deadline came before its shares had arrived."]],
  ["offline paused", ["Offline too long", "The device was offline during its task, and so missed the deadline."]],
  ["offline dropped", ["Went offline", "The device left, and its task was dropped."]],
  ["offline disconnected", ["Board disconnected", "A real board lost its power or its network, or was turned away."]],
  ["discarded round_failed", ["Discarded", "It arrived in a round that failed."]],
  ["discarded round_closed", ["Not waited for", "The round closed on the first updates while it still ran."]],
  ["discarded round_halted", ["Round halted", "Secure aggregation lost too many devices before any could train."]],
  ["discarded stale", ["Too stale", "Its model was older than algorithm.max_staleness or the staleness rule allows."]],
  ["discarded run_ended", ["Run ended", "It was still running when the last round closed."]],
  ["rejected not_finite", ["Rejected: not finite", "It arrived with NaN or infinite values."]],
  ["lost out_of_memory", ["Out of memory", "The task needed more memory than the device has."]],
  ["lost worker_lost", ["Worker lost", "Its worker died. That is the testbed's fault, not the device's."]],
]);

const FAILURES = new Map([
  ["too_few_online", "too few devices were online"],
  ["too_few_updates", "too few updates"],
  ["too_few_shares", "too few shares to unmask the sum"],
  ["state_reset", "a device's state was reset"],
]);

export function failureWords(failure, run) {
  const mayBeBusy = failure === "too_few_online" && run.run_started.keeps_late_updates;
  return (FAILURES.get(failure) ?? words(failure)) + (mayBeBusy ? " and free" : "");
}

export function describe({ outcome, cause }) {
  const plain = capital(words(outcome)) + (cause ? `: ${words(cause)}` : "");
  const [label, meaning] = CAUSES.get(`${outcome} ${cause}`) ?? [plain, null];
  return { label, meaning };
}

export const blameWords = (blame, bottleneck) =>
  ({ device: "the device", own_link: "its own link" })[blame] ?? `bottleneck ${bottleneck}`;

/** The figures behind an ended task's outcome. */
export function evidence(task, deadline_s) {
  const offline = `${seconds(sum(task.outages, ([leaves_s, returns_s]) => returns_s - leaves_s))} offline`;
  if (task.outcome === "late" && task.intended_s > 0) {
    const isTooMuch = task.intended_s > deadline_s;
    return isTooMuch ? `needed ${seconds(task.intended_s)}` : `overran its ${seconds(task.intended_s)} plan`;
  }
  if (task.outcome === "offline" && task.cause === "paused") return offline;
  if (task.parts && !task.hasArrived) return `at ${seconds(task.parts.at(-1).from_s + task.elapsed_s)}`;
  if (!task.hasArrived) return `at ${seconds(task.elapsed_s)}`;
  if (task.cause === "round_failed") return "its round failed";
  if (task.outcome !== "accepted") return `arrived in ${seconds(task.elapsed_s)}`;
  const part = task.steps < task.fullSteps ? `, ${count(task.steps)} of ${count(task.fullSteps)} steps` : "";
  return `in ${seconds(task.elapsed_s)}${part}`;
}

/** The outcomes that occur in `tallies`, in their usual order. */
export function outcomesIn(tallies) {
  const found = new Set(tallies.map((tally) => tally.outcome));
  return [...new Set([...OUTCOMES.filter((outcome) => found.has(outcome)), ...found])];
}

/** Each outcome has a pattern as well as a colour. */
export const paint = (outcome) => `url(#${OUTCOMES.includes(outcome) ? outcome : "other"})`;

export function patterns() {
  const marks = {
    accepted: "",
    late: "",
    offline: "M-1 1l2-2M0 6l6-6M5 7l2-2",
    discarded: "M2.2 3h1.6",
    rejected: "M0 3h6",
    lost: "M0 0l6 6M6 0l-6 6",
    other: "M3 0v6",
  };
  const each = Object.entries(marks).map(([id, d]) =>
    svg(
      "pattern",
      { id, width: 6, height: 6, patternUnits: "userSpaceOnUse" },
      svg("rect", { width: 6, height: 6, fill: `var(--${id})` }),
      d && svg("path", { d, stroke: "var(--card)", "stroke-width": 1.3, opacity: 0.75 }),
    ),
  );
  return svg("svg", { class: "patterns", "aria-hidden": "true" }, svg("defs", null, each));
}

export function swatch(fill, height = 12) {
  const mark = svg("rect", { y: (12 - height) / 2, width: 12, height, rx: 2, fill });
  return svg("svg", { class: "swatch", width: 12, height: 12, "aria-hidden": "true" }, mark);
}

export const legend = (items) =>
  html(
    "ul.legend",
    null,
    items.map((item) => item && html("li", null, item)),
  );
export const outcomeKeys = (outcomes) => outcomes.map((each) => [swatch(paint(each)), capital(words(each))]);

/** A bar of [amount, fill] parts, where `whole` is its full width. */
export function bar(parts, whole, ...extra) {
  let from = 0;
  const rects = parts.map(([amount, fill]) => {
    const [x, width] = [from, whole ? (100 * amount) / whole : 0];
    from += width;
    return svg("rect", { x: `${x}%`, width: `${width}%`, height: "100%", fill });
  });
  return svg("svg", { class: "bar", "aria-hidden": "true" }, rects, extra);
}

export function outcomeBar(tallies, ...extra) {
  const tasksOf = (outcome) => sum(tallies, (tally) => (tally.outcome === outcome ? tally.tasks : 0));
  const parts = outcomesIn(tallies).map((outcome) => [tasksOf(outcome), paint(outcome)]);
  return bar(
    parts,
    sum(tallies, (tally) => tally.tasks),
    extra,
  );
}
