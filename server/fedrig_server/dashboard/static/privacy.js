// A private run's epsilon, what it assumes, and its spread over the devices.

import { chart, columns, nearest, rangeOf } from "fedrig/chart.js";
import { card, empty, facts, html, note } from "fedrig/dom.js";
import * as f from "fedrig/format.js";

/** JSON has no infinity, so a run without noise has null. */
export const epsilon = (value) => (value === null ? "unbounded" : f.number(value));

export function privacy(run) {
  if (!run.privacy) return null;
  const assumed = run.privacy.figures.assumptions.map((text) => note(text));
  return [
    html("div.section", null, html("h2", null, "Privacy")),
    html("div.cards", null, guarantee(run), spread(run), card("assumed", "What it assumes", assumed)),
  ];
}

function guarantee(run) {
  const { figures, round } = run.privacy;
  const { device_epsilons: devices, poisson } = figures;
  const headline = html("span", { "data-figure": "epsilon" }, epsilon(figures.epsilon));
  return card(
    "guarantee",
    "Epsilon",
    html("p.value", null, headline, " ", html("small", null, `at delta ${figures.delta.toExponential()}`)),
    note(
      `This is the largest of any device: one that was selected ${f.plural(figures.most_selections, "time")} `,
      `by round ${f.count(round)}. A device that was never selected has 0.`,
    ),
    facts([
      ["Median device", epsilon(devices.p50)],
      ["90th percentile", epsilon(devices.p90)],
      ["Noise multiplier", f.number(figures.noise_multiplier)],
      figures.target_epsilon && ["Target", f.number(figures.target_epsilon)],
      ["If sampling were Poisson", `${epsilon(poisson.epsilon)} (not valid here)`],
    ]),
    note(poisson.caveat),
  );
}

function spread(run) {
  const [title, { figures, histogram }] = ["How often devices were selected", run.privacy];
  if (!histogram.length) return card("plot", title, empty("No device has been selected."));
  const boxes = histogram.map(([least, most, devices]) => [least - 0.5, most + 0.5, 0, devices]);
  function probe(at) {
    const [least, most, devices, value] = nearest(histogram, (bin) => (bin[0] + bin[1]) / 2, at);
    const times = (least < most ? `${f.count(least)} to ` : "") + f.plural(most, "time");
    const lines = [`${f.plural(devices, "device")}, selected ${times}`, `Epsilon up to ${epsilon(value)}`];
    return { x: (least + most) / 2, lines };
  }
  const x = { label: "Times selected", range: [0.5, boxes.at(-1)[1]], isWhole: true };
  const counts = boxes.map((box) => box[3]);
  const y = { label: "Devices", range: rangeOf(counts, true), isWhole: true };
  return card(
    "plot",
    title,
    chart({ x, y, marks: (scale) => columns(boxes, scale, "var(--series-0)"), probe }),
    note(
      `Of ${f.plural(run.devices, "device")}, ${f.count(figures.selected_devices)} took part. `,
      "Epsilon grows with each selection, so the devices that are online most lose the most privacy.",
    ),
  );
}
