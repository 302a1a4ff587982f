"""Grid worlds from a text map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmdp import precision
from jaxmdp.model import MDP, ModelError
from jaxmdp.problems.parameters import (
    Numbers,
    build,
    chance,
    chance_of_neither,
    parameter,
    problem,
    side_by_side,
)

DIRECTIONS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}

_EXITS = {"G": 1.0, "+": 1.0, "-": -1.0}


@problem
def grid_world(
    layout: str | Sequence[str],
    discount: Numbers = 0.99,
    *,
    living_reward: Numbers = 0.0,
    slip: Numbers = 0.0,
    reverse: Numbers = 0.0,
    bump_reward: Numbers = None,
    exits: Mapping[str, Numbers] | None = None,
    jumps: Mapping[str, tuple[str, Numbers]] | None = None,
    traps: Mapping[str, tuple[str, Numbers]] | None = None,
) -> MDP:
    """A grid in which the actions are up, right, down and left.

    The states are the cells that are not walls, row by row, labelled (row, column). In the map `#` is a
    wall, `.` an open cell and `S` a start. A move into a wall or off the edge stays put.

    Args:
        layout: The rows, from the top, in one string or a list. Spaces are ignored.
        living_reward: Paid for each move.
        slip: The chance of moving sideways instead, split evenly between the two sides.
        reverse: The chance of moving backwards instead.
        bump_reward: Paid, in place of `living_reward`, for a move that is blocked.
        exits: The value of each character that ends the episode. By default `G` and `+` are 1, and `-` is -1.
        jumps: For a character, the one to which every action from it leads, and the reward of that.
        traps: For a character, the one to which a move onto it is diverted, and the reward of that.

    >>> grid_world("S.G", 0.5).state_labels
    ((0, 0), (0, 1), (0, 2))
    """
    jumps, traps = jumps or {}, traps or {}
    if exits is None:
        used = {*jumps, *traps}
        exits = {symbol: value for symbol, value in _EXITS.items() if symbol not in used}
    targets = [target for target, _ in (*jumps.values(), *traps.values())]
    grid = read_map(layout, {".", "#", "S", *exits, *jumps, *traps, *targets})
    cells, symbols = np.argwhere(grid != "#"), grid[grid != "#"]
    states = np.arange(len(cells))
    numbers = np.full(np.add(grid.shape, 2), -1)
    numbers[1:-1, 1:-1][grid != "#"] = states
    neighbours = np.stack([numbers[tuple((cells + 1 + step).T)] for step in DIRECTIONS.values()], -1)

    turns, chances = _turns(slip, reverse)
    next_states = neighbours[:, (np.arange(4)[:, None] + turns) % 4]
    blocked = next_states < 0
    next_states = np.where(blocked, states[:, None, None], next_states)
    special = [] if bump_reward is None else [(blocked, bump_reward, "bump_reward")]
    landed = symbols[next_states]
    for kind, rules, where in (("traps", traps, landed), ("jumps", jumps, symbols[:, None, None])):
        for symbol, (target, reward) in rules.items():
            if np.count_nonzero(symbols == target) != 1:
                raise ModelError(
                    f"{kind}[{symbol!r}] leads to {target!r}, which must be on the map exactly once"
                )
            next_states = np.where(where == symbol, np.argmax(symbols == target), next_states)
            special.append((where == symbol, reward, f"{kind}[{symbol!r}]"))

    starts = symbols == "S"
    model = build(
        next_states,
        chances,
        _overlay(parameter(living_reward, "living_reward", 3), special, 3),
        discount,
        terminal=np.isin(symbols, list(exits)),
        initial=starts / starts.sum() if starts.any() else None,
        state_labels=map(tuple, cells.tolist()),
        action_labels=DIRECTIONS,
    )
    values = [(symbols == symbol, value, f"exits[{symbol!r}]") for symbol, value in exits.items()]
    return model.replace(terminal_value=_overlay(np.zeros(len(states)), values, 1))


def read_map(layout: str | Sequence[str], known: set[str]) -> np.ndarray:
    lines = layout.splitlines() if isinstance(layout, str) else layout
    rows = [row for line in lines if (row := "".join(line.split()))]
    if not "".join(rows).strip("#"):
        raise ModelError("the map has no open cell")
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ModelError(f"row {number} of the map has {len(row)} cells, but row 0 has {len(rows[0])}")
        if unknown := set(row) - known:
            column = min(map(row.index, unknown))
            raise ModelError(
                f"row {number}, column {column} of the map is {row[column]!r}; "
                f"use one of {' '.join(sorted(known))}, or give it a meaning in exits, jumps or traps"
            )
    return np.array([list(row) for row in rows])


def _turns(slip: Numbers, reverse: Numbers) -> tuple[np.ndarray, Any]:
    """The quarter turns that a move may take, and their chances [*batch, 1, 1, k]."""
    slip, reverse = chance(slip, "slip", 0), chance(reverse, "reverse", 0)
    every = {0: chance_of_neither(slip, reverse, "slip and reverse"), 1: slip / 2, 3: slip / 2, 2: reverse}
    possible = {turn: odds for turn, odds in every.items() if precision.is_traced(odds) or odds.any()}
    return np.array(list(possible)), side_by_side(*possible.values())[..., None, None, :]


def _overlay(base: Any, cases: Sequence[tuple[np.ndarray, Numbers, str]], rank: int) -> Any:
    """`base`, with each case's value where its flags hold."""
    for flags, value, name in cases:
        value = parameter(value, name, rank)
        base = precision.namespace(base, value).where(flags, value, base)
    return base
