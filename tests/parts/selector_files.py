"""Writes users' selectors into files, and reads what they noted."""

import json
import textwrap
from types import SimpleNamespace

from fedrig_core.user_code.lookup import forget_files

_HEAD = """\
import dataclasses, itertools, json, pathlib, random, sys
import numpy as np
import torch
import fedrig

def note(kind, **fields):
    with open(pathlib.Path({folder!r}, kind + ".jsonl"), "a") as file:
        print(json.dumps(fields), file=file)

class Mine(fedrig.Selector):
"""
SPY = """
def observe(self, seen):
    note("seen", **dataclasses.asdict(seen))

def select(self, online, count, context):
    told = {name: getattr(context, name) for name in ("round", "call", "time_s", "deadline_s")}
    draws = [random.random(), np.random.rand(), torch.rand(1).item()]
    draws.append(torch.rand(1, generator=context.generator("mine")).item())
    note("asked", online=online, count=count, classes=list(context.classes), draws=draws,
         samples=context.samples.tolist(), **told)
    return online[:count]
"""


def selector(folder, body):
    """Returns the override that names a class with this body."""
    path = folder / "chooser.py"
    path.write_text(_HEAD.format(folder=str(folder)) + textwrap.indent(textwrap.dedent(body), "    "))
    forget_files()
    return f"round.selection={path}:Mine"


def answering(folder, expression):
    return selector(folder, f"def select(self, online, count, context):\n    return {expression}")


def noted(folder, kind):
    """Returns the notes of one kind, and starts them anew."""
    path = folder / f"{kind}.jsonl"
    lines = path.read_text().splitlines()
    path.unlink()
    return [SimpleNamespace(**json.loads(line)) for line in lines]
