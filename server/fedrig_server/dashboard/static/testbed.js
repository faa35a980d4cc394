// The testbed itself: whether it kept to the limits, how its workers are, and what it has had to say.

import { card, empty, facts, html, named, note, table } from "fedrig/dom.js";
import * as f from "fedrig/format.js";
import { verdictPill } from "fedrig/overview.js";

const MEANS = { cgroup: "cgroup quotas", tc: "tc", pacing: "pacing in user space", none: "nothing" };
const ERRORS = {
  task: "Whole tasks",
  arrival: "Tasks meant to arrive",
  compute: "Training",
  transfer: "Transfers",
};
const error = (share) => (share == null ? "–" : `${(100 * share).toFixed(2)}%`);

export function fidelity(run) {
  const { fidelity: figures, enforcement, step_time_is_estimate } = run.summary;
  const estimate =
    step_time_is_estimate && note("The devices' step times are estimates, not measurements of this workload.");
  const top = html("div.top", null, html("h2", null, "Fidelity"), verdictPill(run));
  if (run.fleet === "simulated") {
    const text = "Every task took the time that was computed for it, so there is nothing to check.";
    return card("fidelity", null, top, html("p", null, text), estimate);
  }
  const kinds = figures.attempts_set_aside ? { ...ERRORS, all_attempts: "Tasks of all attempts" } : ERRORS;
  const rows = Object.entries(kinds).map(([kind, label]) => [
    label,
    ...[50, 95].map((at) =>
      html("span", { "data-figure": `${kind}_error_p${at}` }, error(figures[`${kind}_error_p${at}`])),
    ),
  ]);
  const allowed = ["Allowed for tasks", ...run.totals.allowed_errors.map(error)].map((text) =>
    html("span.note", null, text),
  );
  const unchecked = run.isGoing
    ? "No task has been checked yet."
    : "No task had an intended time to be checked against.";
  return card(
    "fidelity",
    null,
    top,
    figures.tasks_checked
      ? table(["Timing error", "Median", "95th percentile"], [...rows, allowed])
      : empty(unchecked),
    linkFindings(run),
    run.run_started &&
      facts([
        ["Tasks checked", f.count(figures.tasks_checked)],
        ["Lost by the testbed", f.count(figures.tasks_wrongly_lost)],
        ["Attempts set aside", f.count(figures.attempts_set_aside)],
        ["CPU limited by", MEANS[enforcement.cpu] ?? enforcement.cpu],
        ["Links limited by", MEANS[enforcement.link] ?? enforcement.link],
      ]),
    prediction(figures),
    estimate,
  );
}

function linkFindings({ totals }) {
  const items = totals.link_findings.map(([subject, holds, text]) => {
    const [tag, sign] = holds === null ? ["b", "Unchecked:"] : holds ? ["b.succeeded", "✓"] : ["b.failed", "✕"];
    return html("li", null, html(tag, null, `${sign} ${f.capital(subject)}.`), ` They ${text}.`);
  });
  const heading = html("h3", null, "TCP decided the transfers' times, so the links are judged");
  return items.length > 0 && [heading, html("ul.findings", null, items)];
}

function prediction(figures) {
  const [p50, p90] = [50, 90].map((at) =>
    html("b", { "data-figure": `prediction_error_p${at}` }, f.percent(figures[`prediction_error_p${at}`])),
  );
  const over = `Over ${f.plural(figures.transfers_predicted, "transfer")}, the simulator's prediction was off by `;
  const rest = " at the 90th percentile. This does not affect the verdict.";
  return figures.transfers_predicted > 0 && note(over, p50, " at the median and ", p90, rest);
}

export function workers(run) {
  if (!run.workers) return null;
  const { attached, each } = run.workers;
  const expected = run.run_started?.workers ?? run.expected_workers;
  const isShort = run.run_started && attached < expected;
  const boards = run.experiment.fleet?.boards?.length ?? 0;
  const present = each.filter((worker) => worker.latest.board && worker.is_attached).length;
  const counts = [
    expected > 0 && `${f.count(attached)} of ${f.count(expected)} attached`,
    boards > 0 && `${f.count(present)} of ${f.count(boards)} boards`,
  ];
  const state = `${isShort ? "✕ " : ""}${counts.filter(Boolean).join(", ")}`;
  const top = html(
    "div.top",
    null,
    html("h2", null, "Workers"),
    html(`span.pill.${isShort ? "bad" : "plain"}`, null, state),
  );
  const rows = [...each]
    .sort((one, other) => one.latest.worker - other.latest.worker)
    .map((worker) => {
      const { latest, is_attached } = worker;
      const now = is_attached ? [latest.cpu_share, latest.resident_bytes] : [];
      const [cpu, memory] = run.isGoing ? now : [worker.mean_cpu_share, worker.peak_bytes];
      const troubles = [
        !is_attached && "gone",
        latest.throttled && "throttled",
        latest.under_voltage && "low voltage",
      ];
      const name = [
        latest.board ? named(latest.board) : `Worker ${latest.worker}`,
        latest.temperature_c !== null && html("span.note", null, ` ${f.count(latest.temperature_c)} °C`),
        troubles.map((trouble) => trouble && html("div", null, html("b.failed", null, `✕ ${trouble}`))),
      ];
      return [name, f.percent(cpu), f.bytes(memory)];
    });
  const headings = run.isGoing ? ["", "CPU, of a core", "Memory"] : ["", "Mean CPU", "Peak memory"];
  return card("workers", null, top, rows.length > 0 && table(headings, rows));
}

export function notices(run) {
  if (!run.notices.length) return null;
  const [warnings, others] = [true, false].map((wanted) =>
    run.notices.filter((notice) => (notice.level === "warning") === wanted).slice(-100),
  );
  const items = [...warnings, ...others].map(({ level, text }) =>
    html("li", null, level === "warning" && html("b.warning", null, "Warning: "), text),
  );
  return card("notices", "Notices", html("ul.scrolls", null, items));
}
