// Who was online, and what became of the selected, round by round.

import { chart, columns, line, pen, rangeOf } from "fedrig/chart.js";
import { card, html, note, svg } from "fedrig/dom.js";
import { capital, count, sum, words } from "fedrig/format.js";
import { lastRound } from "fedrig/learning.js";
import { failureWords, legend, outcomeKeys, outcomesIn, paint } from "fedrig/outcomes.js";

const NARROWEST_COLUMN = 7; // pixels
const CROSSES_UP_TO = 40; // rounds; beyond that they would touch, and become ticks
const cross = (x, y) => `M${x - 3} ${y - 3}l6 6m0-6l-6 6`;
const tick = (x, y) => `M${Math.round(x)} ${y - 3}v6`;

export function participation(run, ui) {
  const x = { label: "Round", range: [0.5, lastRound(run) + 0.5], isWhole: true };
  const roundAt = (at) => run.rounds[Math.min(Math.max(Math.round(at), 1), run.rounds.length) - 1];
  return [byOutcome(run, ui, x, roundAt), online(run, ui, x, roundAt)];
}

function byOutcome(run, ui, x, roundAt) {
  const outcomes = outcomesIn(run.tallies);
  const remark = note();
  const sign = lastRound(run) <= CROSSES_UP_TO ? cross : tick;

  function marks(scale) {
    const size = Math.ceil((lastRound(run) * NARROWEST_COLUMN) / scale.width);
    const groups = Array.from({ length: Math.ceil(run.rounds.length / size) }, (_, at) => {
      const rounds = run.rounds.slice(at * size, (at + 1) * size);
      return { rounds, from: at * size + 0.5, to: at * size + rounds.length + 0.5, top: 0 };
    });
    const stacks = outcomes.map((outcome) => {
      const boxes = groups.map((group) => {
        const mean = sum(group.rounds, (round) => round.outcomes[outcome]) / group.rounds.length;
        return [group.from, group.to, group.top, (group.top += mean)];
      });
      return columns(boxes, scale, paint(outcome));
    });
    remark.textContent = size > 1 ? `Each column is the mean of ${count(size)} rounds.` : "";
    const signs = run.rounds
      .filter((round) => round.failure)
      .map(({ round }) => sign(scale.x(round), scale.bottom + 6));
    return [stacks, svg("path", { class: "failure", d: [...new Set(signs)].join("") })];
  }

  function probe(at) {
    const round = roundAt(at);
    const ending = round.failure ? `failed: ${failureWords(round.failure, run)}` : "succeeded";
    const counts = outcomes.filter((each) => round.outcomes[each]);
    const lines = counts.map((each) => `${capital(words(each))}: ${count(round.outcomes[each])}`);
    if (round.acceptedLate) lines[0] += ` (${count(round.acceptedLate)} came late)`;
    return { x: round.round, round: round.round, lines: [`Round ${count(round.round)} ${ending}`, ...lines] };
  }

  const y = {
    label: "Updates",
    range: rangeOf(
      run.rounds.map((round) => round.judged),
      true,
    ),
    isWhole: true,
  };
  const mark = svg(
    "svg",
    { class: "swatch", width: 12, height: 12 },
    svg("path", { class: "failure", d: sign(6, 6) }),
  );
  const failed = run.summary.rounds_failed;
  const keys = [...outcomeKeys(outcomes), failed > 0 && [mark, `Failed rounds (${count(failed)})`]];
  return card(
    "plot.wide",
    "Updates by round",
    chart({ x, y, marks, probe, pick: ui.show }),
    legend(keys),
    remark,
  );
}

function online(run, ui, x, roundAt) {
  const points = run.rounds.map((round) => [round.round, round.online]);
  const y = {
    label: "Devices",
    range: rangeOf(
      points.map(([, devices]) => devices),
      true,
    ),
    isWhole: true,
  };
  function probe(at) {
    const { round, online: devices } = roundAt(at);
    return {
      x: round,
      round,
      lines: [`Round ${count(round)}`, [html("b", null, count(devices)), " online"]],
    };
  }
  const plot = chart({ x, y, marks: (scale) => line(points, scale, pen(0)), probe, pick: ui.show });
  return card(
    "plot",
    "Devices online",
    plot,
    note(`Of ${count(run.devices)}, as each selection window ended.`),
  );
}
