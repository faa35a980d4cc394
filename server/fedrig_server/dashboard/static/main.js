// A report draws the runs that it holds. The live page follows its server's feed.

import { board } from "fedrig/board.js";
import { paintCharts } from "fedrig/chart.js";
import { choice, empty, fill, html, named } from "fedrig/dom.js";
import { patterns } from "fedrig/outcomes.js";
import { overlay } from "fedrig/overlay.js";
import { masthead, titleOf } from "fedrig/overview.js";
import { Run } from "fedrig/run.js";

const TICK_MS = 500; // the page shares its machine with the workers, so it animates nothing
const RETRY_MS = 1000;

const root = html("div.page");
document.body.append(patterns(), root);

function mount(view, title, tabs = null) {
  document.title = `${title} · fedrig`;
  fill(root, tabs, view.element);
  view.draw();
}

function showReport(runs, chosen = -1) {
  if (runs.length === 1) return mount(board(runs[0]), titleOf(runs[0]));
  const options = [[-1, "All runs"], ...runs.map((run, at) => [at, named(run.name)])];
  const tabs = html(
    "nav",
    null,
    choice("Run", options, chosen, (at) => showReport(runs, at)),
  );
  if (chosen < 0) mount(overlay(runs), `${runs.length} runs`, tabs);
  else mount(board(runs[chosen]), runs[chosen].name, tabs);
}

function follow() {
  let [run, view] = [null, null];
  const draw = () => document.hidden || view?.draw();

  function hear(event) {
    const [wall_s, messages] = JSON.parse(event.data);
    if (event.type === "whole") [run, view] = [new Run(), null]; // perhaps of another run than before
    run.contact = "open";
    run.take(messages, wall_s);
    if (view) draw();
    else if (run.totals) mount((view = board(run)), titleOf(run));
  }

  function connect() {
    const source = new EventSource("feed");
    source.addEventListener("whole", hear);
    source.addEventListener("news", hear);
    // A browser gives up for good on some failures, such as a proxy's error page.
    source.onerror = () => {
      source.close();
      setTimeout(connect, RETRY_MS);
      if (run) run.contact = "lost";
      draw();
    };
  }

  fill(root, html("main", null, masthead("Live dashboard"), empty("Waiting for the run to begin.")));
  connect();
  setInterval(() => run?.isGoing && draw(), TICK_MS);
  document.addEventListener("visibilitychange", draw);
}

let width = root.clientWidth;
new ResizeObserver(() => {
  if (width !== root.clientWidth) paintCharts(".chart");
  width = root.clientWidth;
}).observe(root);

const stored = JSON.parse(document.getElementById("runs").textContent);
if (stored) showReport(stored.map(([name, messages]) => new Run(name, messages)));
else follow();
