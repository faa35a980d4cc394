import sys

import pytest

from fedrig import cli


@pytest.fixture
def fedrig(monkeypatch, capsys):
    """Runs a command in this process, and returns its status and its error output."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedrig", *arguments])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr().err

    return call
