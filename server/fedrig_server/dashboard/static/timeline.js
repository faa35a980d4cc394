// A round's tasks against its deadline, a row to a device.

import { ticks, timeUnit } from "fedrig/chart.js";
import { html, named, note, svg } from "fedrig/dom.js";
import { capital, count, most, number, plural, rate, seconds, sum } from "fedrig/format.js";
import { blameWords, describe, evidence, legend, paint, swatch } from "fedrig/outcomes.js";
import { stageKey, stageLines, stageName, stageRow, stagesOf } from "fedrig/stages.js";
import { PHASES, blank, partsOf } from "fedrig/tasks.js";

const WHOLE_POPULATION_UP_TO = 12; // devices; so few keep their rows even when they sit a round out
const FIRST_ROWS = 200;
const THICKNESS = { download: 8, training: 14, upload: 8 };
const TRANSFERS = ["download", "upload"];
const STATES = {
  queued: "Waiting for a worker",
  download: "Downloading",
  training: "Training",
  upload: "Uploading",
  offline: "Offline",
  gone: "Offline past the deadline",
  arrived: "Arrived",
  ahead: "Arrives later",
  running: "Still running",
  waiting: "Waiting for the next stage",
};

const isLost = (task) =>
  task.outcome ? task.outcome !== "accepted" : ["stopped", "gone"].includes(task.state);

/** A long list starts with those at work, then the lost, then the rest. */
function rank(task) {
  if (["queued", "running"].includes(task.state)) return 4;
  if (isLost(task)) return task.hasArrived ? 2 : 1;
  return task.hasArrived ? 3 : 0;
}

/** What a lost task still had to do. */
function shortfall_s(task) {
  const isCutShort = ["late", "offline"].includes(task.outcome);
  return isCutShort ? Math.max(0, task.intended_s - sum(task.measured_s)) : 0;
}

export function timelineKey() {
  const ghost = svg("rect", { class: "ghost", x: 0.5, y: 1.5, width: 15, height: 9 });
  return legend([
    ...PHASES.map((phase) => [swatch(`var(--${phase})`, THICKNESS[phase] - 2), capital(phase)]),
    [swatch(paint("offline")), "Offline"],
    [svg("svg", { class: "swatch", width: 16, height: 12 }, ghost), "Work left undone"],
  ]);
}

/** The rows, and the axis that goes under them. */
export function timeline(run, round, ui) {
  const { tasks } = round;
  const hasStages = tasks.some((task) => task.parts);
  const deadline_s = hasStages ? null : round.deadline_s; // each stage has its own
  const longest_s = Math.max(
    most(tasks.flatMap(partsOf), (part) => part.from_s + part.elapsed_s),
    hasStages && !round.isOpen ? round.end_s - round.selected_s : 1e-3,
  );
  const stages = stagesOf(tasks, longest_s);
  const growing_s = 2 ** Math.ceil(Math.log2(Math.max(longest_s, 8))); // so that the axis seldom moves
  const deadlines = [1.25, 2.5].find((times) => longest_s <= times * deadline_s) ?? 5; // late tasks run past it
  const span_s = deadline_s ? deadline_s * deadlines : round.isOpen ? growing_s : longest_s * 1.02;
  const at = (s) => (100 * Math.min(s, span_s * 1.1)) / span_s; // what goes on past the edge stays open
  const x = `${100 / deadlines}%`;
  const cutoff = () => deadline_s && svg("line", { class: "deadline", x1: x, x2: x, y2: "100%" });
  const tops_mbps = TRANSFERS.map((_, way) => most(tasks, (task) => peak_mbps(task, way)));
  const hasRates = tops_mbps.some((top) => top > 0);
  const lane = (kind, marks) => svg("svg", { class: kind, "aria-hidden": "true" }, marks, cutoff(), stageLines(stages, at));
  const drawn = (task, draw) => partsOf(task).map((part) => draw(part, (s) => at(part.from_s + s)));
  const row = (task) =>
    taskRow(run, round, task, [
      lane("track", drawn(task, spans)),
      hasRates && lane("rates", drawn(task, (part, within) => rateMarks(part, within, tops_mbps))),
    ]);
  let rows;
  if (run.devices <= WHOLE_POPULATION_UP_TO) {
    const unselected = round.online === round.selected ? "Not online at selection" : "Not selected";
    const state = run.hasCohorts ? unselected : "No task in this round";
    const absent = (device) => ({ ...blank(device), idle: state });
    const byDevice = Array.from({ length: run.devices }, (_, n) => tasks.filter((task) => task.device === n));
    rows = byDevice.flatMap((own, n) => (own.length ? own : [absent(n)])).map(row); // a round may have two
  } else {
    const slowest = (one, other) => (round.isOpen ? 0 : other.elapsed_s - one.elapsed_s);
    const ordered = [...tasks].sort((one, other) => rank(one) - rank(other) || slowest(one, other));
    rows = ordered.slice(0, ui.allRows ? Infinity : FIRST_ROWS).map(row);
    const more = html(
      "button.link",
      { click: () => ui.set({ allRows: true }) },
      `Show all ${count(tasks.length)} devices`,
    );
    if (rows.length < tasks.length) rows.push(note(more));
  }
  const isDense = run.devices > WHOLE_POPULATION_UP_TO;
  const order = isDense && note(`${plural(tasks.length, "device")}, ${round.isOpen ? "busy" : "lost"} first`);
  const scales = TRANSFERS.flatMap((name, way) => (tops_mbps[way] > 0 ? `${rate(tops_mbps[way])} for ${name}s` : []));
  const key = hasRates && html("p.note.rate-key", null, `Beneath each task is its rate, up to ${scales.join(" and ")}.`);
  const [above, below] = hasStages ? [stageRow(stages, at), stageKey(stages)] : [];
  return { rows, axis: [above, axis(span_s, deadline_s, at, order), key, below], isDense };
}

const peak_mbps = (task, way) =>
  most(
    partsOf(task).flatMap((part) => part.rates?.[way] ?? []),
    ([, , mbps]) => mbps,
  );

/** A round's rows share one scale for each direction, so that a slow link looks slow. */
function rateMarks(task, at, tops_mbps) {
  const areas = (task.rates ?? []).map((steps, way) => {
    const d = steps.map(([from_s, to_s, mbps]) => {
      const height = mbps > 0 ? Math.max(0.06, mbps / tops_mbps[way]) : 0;
      return `M${at(from_s).toFixed(2)} 1v${-height.toFixed(3)}H${at(to_s).toFixed(2)}V1Z`;
    });
    return svg("path", { class: `rate-${TRANSFERS[way]}`, d: d.join(""), fill: `var(--${TRANSFERS[way]})` });
  });
  return svg("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none" }, areas);
}

function spans(task, at) {
  const box = (from_s, to_s, thickness, attributes) => {
    const place = { x: `${at(from_s)}%`, width: `${Math.max(0, at(to_s) - at(from_s))}%` };
    return svg("rect", {
      ...place,
      y: "50%",
      height: thickness,
      transform: `translate(0 ${-thickness / 2})`,
      ...attributes,
    });
  };
  const phases = task.ends_s.map((end_s, index) => {
    const phase = PHASES[index];
    const isCryptography = phase === "training" && task.stage && task.stage !== "masked_update";
    return box(task.ends_s[index - 1] ?? 0, end_s, THICKNESS[phase], {
      class: phase,
      fill: `var(--${isCryptography ? "other" : phase})`,
    });
  });
  return [
    phases,
    task.outages.map((span) =>
      box(...span, THICKNESS.training, { class: "offline", fill: paint("offline") }),
    ),
    shortfall_s(task) > 0 && box(task.elapsed_s, task.elapsed_s + shortfall_s(task), 9, { class: "ghost" }),
  ];
}

/** Says in which stage of secure aggregation a device is at work, or has dropped out. */
function stageRemark(task) {
  const last = task.parts?.at(-1);
  if (!last || last.outcome === "accepted" || last.state === "arrived") return null;
  if (last.stage === "masked_update" && last.outcome) return null; // as its outcome says
  return `${last.outcome ? "Dropped out in" : "In"} ${stageName(last.stage)}`;
}

function taskRow(run, round, task, lanes) {
  const stopped = task.state === "stopped" && `Stopped in ${PHASES[task.ends_s.length - 1]}`;
  const isCryptography = task.state === "training" && task.stage && task.stage !== "masked_update";
  const state = isCryptography ? "Computing keys" : STATES[task.state];
  const label = task.idle ?? (task.outcome ? describe(task).label : stopped || state);
  const took = task.outcome ? evidence(task, round.deadline_s) : task.hasArrived && `in ${seconds(task.elapsed_s)}`;
  const detail = [took, task.since < round.round && `from round ${count(task.since)}`].filter(Boolean).join(", ");
  const [tone, sign] = isLost(task)
    ? ["lost", "✕"]
    : task.hasArrived
      ? ["arrived", "✓"]
      : [task.idle || task.state === "queued" ? "idle" : "busy", ""];
  const times = task.measured_s?.map((s, index) => `${PHASES[index]} ${seconds(s)}`).join(", ");
  const title = [
    task.outcome && describe(task).meaning,
    times,
    ...TRANSFERS.map((name, way) => peak_mbps(task, way) > 0 && `${name} at up to ${rate(peak_mbps(task, way))}`),
    task.bottleneck !== undefined && `held back longest by ${task.bottleneck}`,
    task.attempt > 1 && `attempt ${task.attempt}`,
  ];
  return html(
    `div.row.${tone}`,
    { "data-device": task.device, title: title.filter(Boolean).join("\n") || null },
    html(
      "div.who",
      null,
      named(run.deviceName(task.device)),
      task.device_class && html("span.tag", null, named(task.device_class)),
    ),
    html("div.lanes", null, lanes),
    html(
      "div.ending",
      null,
      html(
        "div.fate",
        null,
        html("span.sign", null, sign),
        html("b", null, label),
        detail && html("span.detail", null, `${isLost(task) ? " ·" : ""} ${detail}`),
      ),
      stageRemark(task) && html("div.blamed", null, stageRemark(task)),
      task.blame && html("div.blamed", null, `Made late by ${blameWords(task.blame, task.bottleneck)}`),
    ),
  );
}

function axis(span_s, deadline_s, at, remark) {
  const unit = timeUnit(span_s);
  const isClear = (s) => at(s) < 96 && !(deadline_s && Math.abs(at(s) - at(deadline_s)) <= 18);
  const marks = ticks(0, span_s / unit.seconds, 8).values.filter((value) => isClear(value * unit.seconds));
  const deadline = `Deadline ${number(deadline_s / unit.seconds)} ${unit.name}`;
  const text = (s, content, attributes) =>
    svg("text", { x: `${at(s)}%`, y: 14, "text-anchor": "middle", ...attributes }, content);
  return html(
    "div.row.scale",
    null,
    remark,
    svg(
      "svg",
      { class: "track" },
      svg("line", { class: "axis", x2: "100%", y1: 0.5, y2: 0.5 }),
      marks.map((value) => text(value * unit.seconds, number(value))),
      deadline_s && text(deadline_s, deadline, { class: "cutoff" }),
      svg(
        "text",
        { class: "label", x: "50%", y: 31, "text-anchor": "middle" },
        `Device time since selection (${unit.name})`,
      ),
    ),
  );
}
