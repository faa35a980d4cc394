"""Prepares LEAF's sample of Reddit's comments of December 2017, from its JSON."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig.data.download import tell
from fedrig.data.leaf import LeafFiles, find_leaf, read_leaf
from fedrig.data.owners import write_owners
from fedrig.data.sources import nothing_in
from fedrig_core.errors import InputError
from fedrig_core.tasks.reddit import MAX_TOKENS, PADDING, PIECE, REDDIT, RESERVED, UNKNOWN, VOCABULARY

VOCABULARY_FILE = "vocabulary.json"
BY_HAND = (
    "Reddit's comments have to be fetched by hand. Download LEAF's sample from "
    "https://drive.google.com/file/d/1ISzp69JmaIJqBpQCX-JJ8-kVyUns8M7o/view, unpack it, and run "
    "`fedrig data prepare reddit --from FOLDER`."
)
_PAD = RESERVED[0]


def convert_reddit(draft: Path, source: Path, files: Sequence[Path]) -> list[str]:
    leaf = find_leaf(files)
    if not leaf:
        raise nothing_in(source, "the folder that holds LEAF's train and test")
    if None in leaf:  # the vocabulary would be taken from the test comments too
        raise InputError(f"--from {source}: name the folder that holds both LEAF's train and its test.")
    words, lengths = _vocabulary(leaf), Counter[bool]()
    encode = partial(_encode, {word: number for number, word in enumerate(words)}, lengths)
    names = write_owners(draft, source, read_leaf(leaf, encode), REDDIT.census)
    (draft / VOCABULARY_FILE).write_text(json.dumps(words), encoding="utf-8")
    if lengths[True]:
        tell(f"Cut {lengths[True]:,} of {lengths.total():,} comments to their first {MAX_TOKENS:,} tokens.")
    return names


def _vocabulary(leaf: LeafFiles) -> list[str]:
    """Returns the commonest words of the training comments, with ties in alphabetical order, as in LEAF."""
    counts = Counter[str]()

    def count(comment: Any, answer: Any) -> tuple[int, int]:
        counts.update(word for word in _tokens(comment) if word not in RESERVED)
        return 0, 0  # nothing is stored in this pass

    for _ in read_leaf({"train": leaf["train"]}, count):
        pass
    return [*RESERVED, *sorted(counts, key=lambda word: (-counts[word], word))][:VOCABULARY]


def _encode(
    numbers: Mapping[str, int], is_cut: Counter[bool], comment: Any, answer: Any
) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """Turns a comment into word numbers. An input whose target is padding becomes padding too."""
    words = _tokens(comment)
    following = _tokens(answer.get("target_tokens") if isinstance(answer, dict) else None)
    if len(words) != len(following) or following[0] == _PAD:
        raise ValueError("a comment's target_tokens should be its tokens, shifted by one")
    is_cut[any(word != _PAD for word in following[MAX_TOKENS:])] += 1
    inputs, targets = np.full((2, MAX_TOKENS), PADDING, dtype=np.int16)
    for place, (word, target) in enumerate(zip(words, following[:MAX_TOKENS], strict=False)):
        if target != _PAD:
            inputs[place], targets[place] = numbers.get(word, UNKNOWN), numbers.get(target, UNKNOWN)
    return inputs, targets


def _tokens(pieces: Any) -> list[str]:
    if isinstance(pieces, list) and all(isinstance(piece, list) and len(piece) == PIECE for piece in pieces):
        tokens = [token for piece in pieces for token in piece]
        if tokens and all(isinstance(token, str) for token in tokens):
            return tokens
    raise ValueError(f"each x, and each y's target_tokens, should be lists of {PIECE} tokens")
