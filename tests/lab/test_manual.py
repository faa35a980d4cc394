"""The manual names everything that is promised to stay stable, and nothing that is not there."""

import re
from pathlib import Path
from typing import get_args

from typer.main import get_command

from fedrig import cli
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.experiment.schema import Experiment
from fedrig_core.record.events import Event
from fedrig_server.metrics import Metrics
from tests.runs import summary_of

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))


def quoted(page):
    return set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / page).read_text(encoding="utf-8")))


def flags_by_command(group, prefix=""):
    found = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            found |= flags_by_command(command, f"{prefix}{name} ")
        elif not command.hidden:
            found[prefix + name] = {flag for each in command.params for flag in each.opts}
    return found


def test_every_summary_key_event_and_metric_is_listed(tmp_path):
    run_simulated(Request("demo", ("fleet.timing_only=true",), tmp_path))
    summary = summary_of(tmp_path)
    keys = {f"{table}.{key}" for table in ("enforcement", "fidelity") for key in summary.pop(table)} | set(
        summary
    )
    kinds = {kind.__dataclass_fields__["event"].default for kind in get_args(Event)}
    metrics = {each.name + "_total" * (each.type == "counter") for each in Metrics().registry.collect()}
    assert (keys | kinds | metrics) - quoted("results.md") == set()


def test_every_compose_variable_is_listed():
    variables = set(re.findall(r"\$\{(\w+)", (ROOT / "compose.yaml").read_text(encoding="utf-8")))
    assert variables - quoted("running.md") - quoted("data.md") == set()


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if not anchor:
                continue
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name} links to {name}#{anchor}"


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text(encoding="utf-8").partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_every_command_is_listed():
    page = (ROOT / "docs" / "running.md").read_text(encoding="utf-8")
    assert [name for name in flags_by_command(get_command(cli.app)) if f"`{name}`" not in page] == []


def test_the_commands_shown_have_real_flags_and_keys():
    flags, defaults = flags_by_command(get_command(cli.app)), Experiment(task="digits").model_dump()
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    shown = re.findall(rf"(?:^|`)fedrig ({'|'.join(flags)})\b([^`#\n]*)", text, re.MULTILINE)
    assert len(shown) > 50
    for name, rest in shown:
        assert set(re.findall(r"--[\w-]+", rest)) <= flags[name], f"fedrig {name}{rest}"
    for table, key in re.findall(r"--set ['\"]?([a-z_]+)\.?(\w*)", text):
        is_fixed = key and table != "bottlenecks"  # whose names are the user's
        assert table in defaults and (not is_fixed or key in defaults[table]), f"--set {table}.{key}"


def test_every_path_on_the_architecture_page_exists():
    """A short name lies in the folder of the full path before it."""
    page, folder = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), ROOT
    names = re.findall(r"`([\w./]*(?:/\w*|\.py|\.proto|\.yaml))`", page)
    assert len(names) > 50
    for name in names:
        if (ROOT / name).exists():
            folder = ROOT / name if name.endswith("/") else (ROOT / name).parent
        else:
            assert (folder / name).exists(), f"{name} is not in {folder}"
