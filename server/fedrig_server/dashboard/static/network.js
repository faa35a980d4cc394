// The load on the server and on each bottleneck over the run, and what was to blame for late updates.

import { chart, line, pen, penKey, rangeOf, timeUnit } from "fedrig/chart.js";
import { card, html, named, note, svg } from "fedrig/dom.js";
import * as f from "fedrig/format.js";
import { bar, blameWords, legend, paint, swatch } from "fedrig/outcomes.js";

const WAYS = [
  { name: "downloads", verb: "sent", color: "var(--download)" },
  { name: "uploads", verb: "received", color: "var(--upload)" },
];
const CAPACITY = { stroke: "var(--late)", "stroke-dasharray": "6 4" };
const MEAN = { ...pen(4), "stroke-dasharray": null, style: "stroke-width:1" };

export function network(run, ui) {
  if (!run.loads?.end_s) return null;
  const { links, peak_mbps, remark, column_s } = run.loads;
  const [server, ...bottlenecks] = links;
  // A bottleneck that everyone shares carries the server's traffic.
  const shown = bottlenecks.some((link) => link.copies === 1) ? bottlenecks : [...bottlenecks, server];
  const [sent, received] = WAYS.map(({ verb }) =>
    html("b", { "data-figure": `server_peak_${verb}` }, f.rate(peak_mbps[verb])),
  );
  const columnWords = column_s > 1 && ` Each column spans ${f.duration(column_s)}, and shows its busiest second.`;
  return [
    html("div.section", null, html("h2", null, "Network")),
    html(
      "p.about-network",
      null,
      ["At its peak, the server sent ", sent, " and received ", received, ". "],
      remark && html("span.warning", null, remark, " "),
      html("span.note", null, run.network_means.join(" "), columnWords),
    ),
    shown.map((link) =>
      html(
        "div.cards.roomy",
        null,
        WAYS.map((_, way) => loadCard(run, ui, link, way)),
      ),
    ),
  ];
}

function loadCard(run, ui, link, way) {
  const { column_s, end_s, links } = run.loads;
  const [mbps, limit, { name, color }] = [link.mbps[way], link.limits_mbps[way], WAYS[way]];
  const means = link.copies > 1 && links[0].mbps[way].map((total) => total / link.copies);
  const unit = timeUnit(end_s);
  const edge = (column) => Math.min(column * column_s, end_s) / unit.seconds;
  const busiest = means ? `Busiest of ${f.count(link.copies)}` : "Load";
  const meanWords = `Mean of all ${f.count(link.copies)}`;
  const x = { label: `Device time (${unit.name})`, range: [0, end_s / unit.seconds] };
  const y = { label: "Mbit/s", range: rangeOf([...mbps, limit ?? 0]) };

  function marks(scale) {
    const tops = mbps.map((value, at) => `V${scale.y(value).toFixed(1)}H${scale.x(edge(at + 1)).toFixed(1)}`);
    const stairs = (values) => values.flatMap((value, at) => [at, at + 1].map((side) => [edge(side), value]));
    return [
      svg("path", { class: "load", d: `M${scale.x(0)} ${scale.bottom}${tops.join("")}V${scale.bottom}Z`, fill: color }),
      means && line(stairs(means), scale, MEAN, false),
      limit && line(x.range.map((at) => [at, limit]), scale, CAPACITY, false),
    ];
  }

  function probe(at) {
    const column = Math.min(Math.max(0, Math.floor((at * unit.seconds) / column_s)), mbps.length - 1);
    const time_s = (column + 0.5) * column_s;
    const { round } = run.rounds.find((each) => each.end_s >= time_s) ?? run.rounds.at(-1);
    const share = limit ? `, ${f.percent(mbps[column] / limit)} of its capacity` : "";
    const lines = [
      `Round ${f.count(round)}, at ${f.duration(time_s)}`,
      [`${busiest}: `, html("b", null, f.rate(mbps[column])), share],
      means && [`${meanWords}: `, html("b", null, f.rate(means[column]))],
    ];
    return { x: (edge(column) + edge(column + 1)) / 2, round, lines: lines.filter(Boolean) };
  }

  const keys = [
    [swatch(color), `${busiest}, at most ${f.rate(f.most(mbps, (value) => value))}`],
    means && [penKey(MEAN), meanWords],
    limit ? [penKey(CAPACITY), `Capacity, ${f.rate(limit)}`] : "No limit",
  ];
  const title = [link.name === null ? "The server" : ["Bottleneck ", named(link.name)], `: devices' ${name}`];
  const who = means ? `Each is shared by ${f.plural(link.devices, "device")}.` : "Every device shares it.";
  const plot = chart({ x, y, marks, probe, pick: ui.show });
  return card("plot.loads", title, plot, legend(keys), link.name !== null && note(who));
}

/** Counts the updates that the deadline stopped, and those that missed their round and ran on. */
export function lateBlame(run) {
  const { late_blame: counts, late_by_bottleneck: shared } = run.summary;
  const total = f.sum(Object.values(counts));
  const rows = [
    ...["device", "own_link"].map((blame) => [blame, undefined, counts[blame]]),
    ...Object.entries(shared).map(([name, count]) => ["shared_link", name, count]),
  ].map(([blame, name, count]) => [
    named(f.capital(blameWords(blame, name))),
    bar([[count, paint("late")]], total),
    html("span.figure", { "data-blame": name ?? blame }, f.count(count)),
  ]);
  return total > 0 && [html("h3", null, "What made updates late"), html("div.bars.blame", null, rows)];
}
