"""The manual is current, and names nothing that is not there."""

import ast
import builtins
import collections.abc
import re
import typing
from dataclasses import fields

import pytest
import typer
from typer.main import get_command

from docs.generate import commands, generated_pages
from docs.generate.docstrings import UndocumentedError
from docs.generate.keys import KeyReference
from fedrig_core.algorithms.fedavg import Coverage
from fedrig_core.experiment.schema import Experiment
from fedrig_core.userfiles import Table
from tests.manual import DOCS, PAGES, ROOT, text_of

MOST_WORDS = 33_000
CODE = "benchmarks", "client", "core", "lab", "server"
SOURCES = *CODE, "deploy", "device_profiles", "examples", "experiments", "traces"


@pytest.fixture(scope="module")
def generated():
    return generated_pages()


def test_the_generated_pages_are_current(generated):
    stale = [path.name for path, text in generated.items() if not path.exists() or text_of(path) != text]
    assert stale == [], "Run: python -m docs.generate"
    assert {page for page in PAGES if "*This page is generated from" in text_of(page)} == set(generated)


def test_the_pages_written_by_hand_stay_short(generated):
    assert sum(len(text_of(page).split()) for page in PAGES if page not in generated) < MOST_WORDS


def test_the_python_reference_explains_every_type_of_ours_that_it_names(generated):
    page = generated[DOCS / "reference" / "python.md"]
    blocks = re.findall(r"```python\n(.*?)\n```", page, re.DOTALL)
    signatures = [f"{block}: ..." if "def " in block else block for block in blocks]
    signatures += [row.replace(r"\|", "|") for row in re.findall(r"^\| `(\w+: .*?)` \|", page, re.MULTILINE)]
    nodes = [node for signature in signatures for node in ast.walk(ast.parse(signature))]
    named = {node.id for node in nodes if isinstance(node, ast.Name) and node.id[0].isupper()}
    explained = set(re.findall(r"^### `(?:fedrig\.)?(\w+)`", page, re.MULTILINE))
    standard = {*dir(builtins), *typing.__all__, *collections.abc.__all__}
    assert named - explained - standard == {"DataFrame", "Module", "NDArray", "Path", "Tensor"}
    assert all(f"| `{field.name}: {field.type.__name__}` |" in page for field in fields(Coverage))


def test_a_key_without_a_description_is_refused():
    class Bare(Table):
        speed: float = 1

    with pytest.raises(UndocumentedError, match="speed has no description"):
        list(KeyReference().blocks(Bare, 3))


@pytest.mark.parametrize(
    ("description", "lacking"), [(None, "fedrig bare"), ("Do it.", "fedrig bare --fast")]
)
def test_a_command_or_flag_without_a_description_is_refused(monkeypatch, description, lacking):
    def bare(fast: bool = False):
        pass

    (app := typer.Typer(add_completion=False)).command(help=description)(bare)
    monkeypatch.setattr(commands, "commands", lambda: {"fedrig bare": get_command(app)})
    with pytest.raises(UndocumentedError, match=f"^{lacking}.* has no description"):
        commands.page()


def test_every_compose_variable_is_listed():
    files = text_of(ROOT / "compose.yaml") + text_of(ROOT / "deploy" / "boards.yaml")
    listed = set(re.findall(r"`(\w+)`", text_of(DOCS / "reference" / "variables.md")))
    assert set(re.findall(r"\$\{(\w+)", files)) - listed == set()


def links_of(page):
    prose = re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_between_pages_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)} links to {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_no_line_break_turns_the_end_of_a_sentence_into_a_list():
    found = [(page.name, line) for page in PAGES for line in re.findall(r".*\w\n1\. .*", text_of(page))]
    assert found == []


def test_the_first_page_links_to_every_other():
    index = DOCS / "index.md"
    assert set(PAGES) - {target for target, _ in links_of(index)} - {index, ROOT / "README.md"} == set()


def test_the_commands_shown_have_real_flags_and_keys():
    flags = {
        name: {
            "--help",
            *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts)),
        }
        for name, command in commands.commands().items()
    }
    defaults = Experiment(task="digits").model_dump()
    text = "\n".join(map(text_of, PAGES)).replace("\\\n", "")
    shown = re.findall(rf"(?:^|`|\$ |bin/)({'|'.join(flags)})\b([^`#\n]*)", text, re.MULTILINE)
    assert len(shown) > 50
    for name, rest in shown:
        assert set(re.findall(r"--[\w-]+", rest)) <= flags[name], f"{name}{rest}"
    for table, key in re.findall(r"--set ['\"]?([a-z_]+)\.?(\w*)", text):
        is_fixed = key and table != "bottlenecks"  # whose names are the user's
        assert table in defaults and (not is_fixed or key in defaults[table]), f"--set {table}.{key}"


def test_every_path_in_the_repository_that_a_page_names_exists():
    folders = "|".join([*SOURCES, "docs", "tests"])
    named = {
        (page.name, path)
        for page in PAGES
        for path in re.findall(rf"[` ]((?:{folders})/[\w./-]*[\w/])(?![\w*{{/])", text_of(page))
    }
    assert len(named) > 50
    assert [(page, path) for page, path in named if not (ROOT / path).exists()] == []


def test_the_names_that_contributors_are_sent_to_are_in_those_files():
    pairs = re.findall(r"`(\w+)`(?: in|, from)\s+`([\w/]+\.py)`", text_of(DOCS / "contributing.md"))
    assert len(pairs) >= 10
    assert [(name, path) for name, path in pairs if not re.search(rf"\b{name}\b", text_of(ROOT / path))] == []


def test_every_page_that_a_message_or_a_comment_names_exists():
    files = [ROOT / "compose.yaml", *(path for name in SOURCES for path in (ROOT / name).rglob("*"))]
    named = {
        (path.name, page)
        for path in files
        if path.suffix in (".py", ".sh", ".toml", ".yaml", ".yml")
        for page in re.findall(r"\bdocs/[\w/-]+\.md", text_of(path))
    }
    assert len(named) > 10
    assert [(file, page) for file, page in named if not (ROOT / page).exists()] == []
