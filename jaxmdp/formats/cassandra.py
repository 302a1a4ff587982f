"""Read an MDP or a POMDP in Cassandra's format."""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxmdp.formats import labels
from jaxmdp.formats.cassandra_grammar import Description, parse
from jaxmdp.formats.files import Discount, read_text
from jaxmdp.formats.rules import Index, Rules
from jaxmdp.model.assemble import assemble
from jaxmdp.model.checks import ROW_SUM_TOLERANCE, Checks, ModelError, require_memory
from jaxmdp.model.layouts import Entries
from jaxmdp.model.mdp import MDP, finish
from jaxmdp.pomdp.model import POMDP

# A comment, which other programs skip, holds what the grammar has no words for.
NOTE = "# jaxmdp: "

_LOOKUPS_AT_ONCE = 2**20


def read(path: Path, discount: Discount, **options: Any) -> MDP | POMDP:
    """The model in a file. `options` are those of the constructors."""
    text = read_text(path)
    file = parse(text)
    shape = (file.states.count, file.actions.count)
    index, chances, lines = file.transitions.nonzeros()
    pairs = index[1] * shape[1] + index[0]
    own: Any = {
        "initial": file.start,
        "sense": file.sense,
        "state_labels": file.states.labels,
        "action_labels": file.actions.labels,
    } | _read_note(text, shape[0])
    observation_labels = own.pop("observation_labels", file.observations and file.observations.labels)
    emissions: Any = None if file.emissions is None else _emissions(file, file.emissions)
    rewards, cancellation = _rewards(file.rewards, index, emissions)
    layout = Entries(shape, pairs, index[2], chances.astype(own.pop("dtype", float)), rewards)
    try:
        fields = assemble(layout, None, discount(lambda: file.discount), own | options)
    except ModelError as error:
        if not error.about_row_sums:
            raise
        raise _with_line(error, lines[pairs == np.ravel_multi_index(error.index, shape)], "T") from None
    audit = fields["audit"]
    fields["audit"] = dataclasses.replace(audit, cancellation=audit.cancellation + cancellation)
    mdp = finish(MDP(**fields))
    return mdp if emissions is None else POMDP(mdp, emissions, observation_labels)


def _with_line(error: ModelError, lines: np.ndarray, letter: str) -> ModelError:
    """`error`, at the last of the `lines` that set its row."""
    return ModelError(f"line {lines.max()}: {error}" if len(lines) else f"{error}; no {letter} gives any")


def _emissions(file: Description, rules: Rules) -> Float[np.ndarray, "a s o"]:
    require_memory(rules.shape, 32, "Use fewer observations.", "emissions")
    index, chances, lines = rules.nonzeros()
    emissions = np.zeros(rules.shape)
    emissions[index] = chances
    total = emissions.sum(-1)
    try:
        Checks(file.states.labels, file.actions.labels).require(
            abs(total - 1) <= ROW_SUM_TOLERANCE,
            ("action", "next state"),
            "the probabilities of the observations sum to {}, not 1",
            total,
        )
    except ModelError as error:
        raise _with_line(
            error, lines[(index[0] == error.index[0]) & (index[1] == error.index[1])], "O"
        ) from None
    return emissions


def _rewards(rules: Rules, moves: Index, emissions: np.ndarray | None) -> tuple[np.ndarray, float]:
    """The reward of each move, averaged over the observations, and the most that cancels in an average."""
    if emissions is None:
        return rules.at(moves)[0], 0.0
    if not rules.depends_on_last_axis:
        return rules.at((*moves, np.zeros_like(moves[0])))[0], 0.0
    rewards, cancellation = np.empty(len(moves[0])), 0.0
    step = max(_LOOKUPS_AT_ONCE // emissions.shape[-1], 1)
    for first in range(0, len(rewards), step):
        part = [axis[first : first + step] for axis in moves]
        chances = emissions[part[0], part[2]]
        rows, observations = np.nonzero(chances)
        terms = rules.at((*(axis[rows] for axis in part), observations))[0] * chances[rows, observations]
        mean, size = (np.bincount(rows, x) / chances.sum(1) for x in (terms, abs(terms)))
        rewards[first : first + step], cancellation = mean, max(cancellation, float((size - abs(mean)).max()))
    return rewards, cancellation


def _read_note(text: str, states: int) -> dict[str, Any]:
    if not (found := re.search(f"^{NOTE}(\\{{.*)", text, re.MULTILINE)):
        return {}
    readers: dict[str, Any] = {
        "terminal": lambda data: np.bincount([range(states)[x] for x in data], minlength=states) > 0,
        "dtype": {"float32": np.float32}.__getitem__,
    }
    for kind in ("state", "action", "observation"):
        readers[f"{kind}_labels"] = lambda data: labels.from_json(list(data))
    try:
        return {name: readers[name](data) for name, data in json.loads(found[1]).items()}
    except (ValueError, LookupError, TypeError, RecursionError):
        line = text.count("\n", 0, found.start()) + 1
        raise ModelError(f"line {line}: this comment is not as jaxmdp.save writes it") from None
