import json

import pytest
from typer.testing import CliRunner

from fedrig.commands.link import app


@pytest.fixture
def link(tmp_path, monkeypatch):
    """Runs `fedrig link` in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def stats(link):
    return lambda *words: json.loads(link("stats", *words, "--json"))
