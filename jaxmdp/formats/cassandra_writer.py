"""Write an MDP or a POMDP in Cassandra's format."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Sequence
from typing import IO, Any

import numpy as np

from jaxmdp.formats import labels
from jaxmdp.formats.cassandra import NOTE
from jaxmdp.formats.listing import listed
from jaxmdp.model.checks import Checks
from jaxmdp.model.fields import PAIR
from jaxmdp.model.mdp import MDP
from jaxmdp.pomdp.model import POMDP

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_RESERVED = re.compile(
    "discount|values|states|actions|observations|T|O|R|uniform|identity|reward|cost|start|include|exclude|reset"
)


def write(file: IO[bytes], model: MDP | POMDP) -> None:
    """Write one model, whose leaves are NumPy arrays. A terminal state absorbs, and pays nothing."""
    mdp = model.mdp if isinstance(model, POMDP) else model
    checks = Checks(mdp.state_labels, mdp.action_labels)
    refusal = (
        f"Cassandra's format cannot hold {{}}; save the model as {'.csv or ' * (mdp is model)}.npz".format
    )
    checks.require(mdp.mask, PAIR, refusal("a forbidden action"))
    checks.require(mdp.terminal_value == 0, PAIR[:1], refusal("a terminal value"))
    entries = listed(mdp, mdp.mask & mdp.terminal[:, None], 0.0)
    places = entries.pairs * mdp.num_states + entries.next_states
    places, first, merged = np.unique(places, return_index=True, return_inverse=True)
    rewards, chances = entries.rewards[first], np.bincount(merged, entries.probabilities)
    entries.require(checks, rewards[merged] == entries.rewards, refusal("two rewards for one move"), merged)

    note: dict[str, Any] = {"dtype": mdp.dtype.name} if mdp.dtype != np.float64 else {}
    if mdp.terminal.any():
        note["terminal"] = np.flatnonzero(mdp.terminal).tolist()
    lines = [f"discount: {_number(mdp.discount)}", f"values: {'reward' if mdp.sense == 'max' else 'cost'}"]

    def declare(kind: str, given: tuple[Hashable, ...] | None, count: int) -> Sequence[Hashable]:
        plain = all(
            isinstance(x, str) and _NAME.fullmatch(x) and not _RESERVED.fullmatch(x) for x in given or [0]
        )
        if given and not plain:
            note[f"{kind}_labels"] = labels.to_json(given)
        lines.append(f"{kind}s: {' '.join(map(str, given)) if given and plain else count}")
        return given if given and plain else range(count)

    states = declare("state", mdp.state_labels, mdp.num_states)
    actions = declare("action", mdp.action_labels, mdp.num_actions)
    sights = []
    if isinstance(model, POMDP):
        observations = declare("observation", model.observation_labels, model.num_observations)
        index = np.nonzero(model.emissions)
        for action, to, seen, chance in zip(
            *(x.tolist() for x in (*index, np.asarray(model.emissions)[index])), strict=True
        ):
            sights.append(f"O: {actions[action]} : {states[to]} : {observations[seen]} {_number(chance)}")
    starts = np.flatnonzero(mdp.initial)
    lines.append(f"start: {states[starts[0]] if len(starts) == 1 else ' '.join(map(_number, mdp.initial))}\n")
    index = np.unravel_index(places, (*entries.shape, mdp.num_states))
    for state, action, to, chance, reward in zip(
        *(x.tolist() for x in (*index, chances, rewards)), strict=True
    ):
        slots = f"{actions[action]} : {states[state]} : {states[to]}"
        lines.append(f"T: {slots} {_number(chance)}")
        if reward:
            lines.append(f"R: {slots}{' : *' * bool(sights)} {_number(reward)}")
    file.write("\n".join([NOTE + json.dumps(note)] * bool(note) + lines + sights + [""]).encode())


def _number(value: Any) -> str:
    """All the digits, without an exponent, so that the simplest parser reads them."""
    return np.format_float_positional(float(value), trim="0")
