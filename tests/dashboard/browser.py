"""Watching the page in real Chromium. The benchmark uses this too."""

import math
import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from fedrig_core.record import events
from fedrig_core.record.log import FILE_NAME, read_events

expect.set_options(timeout=30_000)

# When each task's row first showed it as over, and each round as closed, by the machine's clock.
_SIGHTINGS = """
window.sightings = {};
new MutationObserver(() => {
  const round = document.querySelector(".round h2")?.textContent;
  for (const row of document.querySelectorAll(".row.arrived, .row.lost"))
    sightings[`${round}/${row.dataset.device}`] ??= Date.now() / 1000;
  if (document.querySelector(".standing .succeeded, .standing .failed"))
    sightings[round] ??= Date.now() / 1000;
}).observe(document, { childList: true, subtree: true });
"""


@contextmanager
def chromium():
    """While this is open, the thread has an event loop running, so keep it to one module."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        reason = "needs Chromium on the PATH"
        (pytest.fail if os.environ.get("FEDRIG_TESTS_NEED_DOCKER") else pytest.skip)(reason)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


def open_page(browser, address, width=1280, **options):
    """The page collects its console's complaints in `problems`, and the addresses it asks for in `asked`."""
    page = browser.new_page(viewport={"width": width, "height": 800}, **options)
    page.problems, page.asked = [], []
    page.on("console", lambda message: page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(error.stack))
    page.on("request", lambda request: request.url.startswith("data:") or page.asked.append(request.url))
    page.add_init_script(_SIGHTINGS)
    page.goto(address)
    return page


def figure(page, name):
    return page.locator(f'[data-figure="{name}"]').first


def show_round(page, number):
    page.get_by_label("Round", exact=True).fill(str(number))
    page.keyboard.press("Enter")
    expect(page.locator(".round h2")).to_have_text(f"Round {number:,}")


def lags_s(page, folder):
    """From each task's end and each round's close to its showing, in a run that has ended."""
    history, seen = list(read_events(folder)), page.evaluate("sightings")
    zero_s = (folder / FILE_NAME).stat().st_mtime - history[-1].wall_s
    happened = {}
    for event in history:
        if isinstance(event, events.RoundEnded):
            happened[f"Round {event.round}"] = zero_s + event.wall_s
        elif isinstance(event, events.TaskProgressed) and event.phase in ("arrived", "stopped"):
            # If the round is played again, the sighting is still that of its first attempt.
            happened.setdefault(f"Round {event.round}/{event.device}", zero_s + event.wall_s)
    return sorted(seen.get(what, math.inf) - at_s for what, at_s in happened.items())


def assert_shows_summary(page, summary):
    outcomes = summary["outcomes"]
    texts = {
        "status": summary["status"].capitalize(),
        "round_remark": f"{summary['rounds_succeeded']:,} succeeded, {summary['rounds_failed']:,} failed",
        "accepted": f"{outcomes['accepted']:,}",
        "lost": f"{sum(outcomes.values()) - outcomes['accepted']:,}",
    }
    for outcome, tasks in outcomes.items():
        if tasks and outcome != "accepted":
            expect(figure(page, "lost_remark")).to_contain_text(f"{tasks:,} {outcome}")
    if (verdict := summary["fidelity"]["trustworthy"]) is not None:
        texts["verdict"] = "✓ Trustworthy" if verdict else "✕ Not trustworthy"
    for name, text in texts.items():
        expect(figure(page, name)).to_have_text(text)

    numbers = {
        "device_time_s": summary["device_time_s"],
        "device_time_s_remark": summary["wall_time_s"],
        "accuracy": summary["accuracy"],
        "accuracy_remark": summary["jain"],
        "task_error_p50": summary["fidelity"]["task_error_p50"],
        "task_error_p95": summary["fidelity"]["task_error_p95"],
    }
    numbers |= {f"server_peak_{way}": mbps for way, mbps in summary["server_peak_mbps"].items()}
    for name, value in numbers.items():
        if value is not None:
            assert_rounds_to(figure(page, name).inner_text(), value)
    traffic = figure(page, "moved_bytes").inner_text().partition(" of ")[2]
    assert_rounds_to(traffic, summary["downloaded_bytes"] + summary["uploaded_bytes"])

    shown = {
        row.get_attribute("data-cause"): row.locator(".count").inner_text()
        for row in page.locator("[data-cause]").all()
    }
    causes = summary["causes"].items()
    assert shown == {f"{outcome}/{cause}": f"{n:,}" for outcome, each in causes for cause, n in each.items()}


def assert_rounds_to(text, value):
    """The first number in `text`, with its unit, is `value` to the last digit shown."""
    words = text.replace("%", " %").split()
    at = next(at for at, word in enumerate(words) if word[0].isdigit())
    units = {"%": 0.01, "min": 60, "h": 3600, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "Gbit/s": 1e3}
    scale, decimals = units.get([*words, ""][at + 1], 1), len(words[at].partition(".")[2])
    assert float(words[at]) == pytest.approx(value / scale, abs=0.501 * 10**-decimals), text
