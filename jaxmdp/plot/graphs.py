"""The transition graph of a small model."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool
from matplotlib.axes import Axes
from matplotlib.patches import Circle, PathPatch, Polygon
from matplotlib.path import Path

from jaxmdp.model import MDP
from jaxmdp.model.layouts import entries_of
from jaxmdp.plot.canvas import POINTS_PER_INCH, axes_or_new, extent, number, write
from jaxmdp.plot.graph_layout import Layout, Points, arrange, spread
from jaxmdp.plot.reading import action_chances, labelled_cells, names

MOST_STATES = 30
MOST_TRANSITIONS = 120

_FONT_SIZE = 10
_LARGEST_INCHES = 20
_INK, _FILL, _START_FILL = "0.25", "#eef2f7", "#ffe3a3"


def graph(
    mdp: MDP, policy: Any = None, *, ax: Axes | None = None, positions: Mapping[Hashable, Any] | Any = None
) -> Axes:
    """Draw states as circles and transitions as arrows, each line on which reads "action: chance, reward".

    A reward of 0 is left out, as is the action if the model has only one. A terminal state has a double
    circle, with its value unless that is 0. If only some states are starts, they are yellow.

    Args:
        mdp: One model, with at most 30 states and 120 transitions to draw.
        policy: Actions [s] or probabilities [s, a]. Only the actions that it takes are drawn.
        positions: An (x, y) for each state, as [s, 2] or by label, at any scale. By default, states
            labelled (row, column) lie on their grid, and others near those that they lead to.
    """
    if mdp.batch_shape:
        raise ValueError(f"the model is a batch of shape {mdp.batch_shape}; plot one member at a time")
    if mdp.num_states > MOST_STATES:
        raise ValueError(
            f"the model has {mdp.num_states:,} states, and a graph is readable with at most {MOST_STATES}; "
            "plot.grid draws larger models"
        )
    terminal = np.asarray(mdp.terminal)
    taken = np.asarray(mdp.mask) & ~terminal[:, None] if policy is None else action_chances(mdp, policy) > 0
    captions = _captions(mdp, taken)
    titles = [
        "\n".join(textwrap.wrap(name, 12, break_long_words=len(name) > 24))
        + (f"\n{_amount(value)}" if value else "")
        for name, value in zip(
            names(mdp.state_labels, mdp.num_states), np.asarray(mdp.terminal_value), strict=True
        )
    ]
    links = list(captions)
    needed = np.array([max(np.hypot(*extent(title)) / 2 + 0.35, 1.4) for title in titles])
    # Nodes look best at one size, but one long name should not swell them all.
    radii = np.maximum(needed, min(needed.max(), 1.5 * np.median(needed))) + 0.3 * terminal
    sizes = np.array([complex(*extent(caption)) for caption in captions.values()], complex)
    layout = arrange(_places(mdp, links, positions), radii, links, sizes)

    ax = _frame(ax, layout, radii, sizes)
    starts = np.asarray(mdp.initial) > 0
    starts &= not starts[~terminal].all()
    for node, radius, title, ends, start in zip(layout.nodes, radii, titles, terminal, starts, strict=True):
        for ring in (radius, radius - 0.3)[: 1 + int(ends)]:
            fill = _START_FILL if start else _FILL
            ax.add_patch(Circle((node.real, node.imag), ring, facecolor=fill, edgecolor=_INK, linewidth=1))
        write(ax, (node.real, node.imag), title, 1)
    paper = {"boxstyle": "square,pad=0.05", "facecolor": ax.figure.get_facecolor(), "linewidth": 0}
    for curve, label, caption in zip(layout.curves, layout.labels, captions.values(), strict=True):
        _arrow(ax, curve)
        write(ax, (label.real, label.imag), caption, 1, multialignment="left", bbox=paper)
    return ax


def _captions(mdp: MDP, taken: Bool[np.ndarray, "s a"]) -> dict[tuple[int, int], str]:
    """The label of each arrow (state, next state), with a line for each action and reward."""
    entries = entries_of(mdp.transitions)
    paid = np.asarray(mdp.reward).ravel()[entries.pairs] if entries.rewards is None else entries.rewards
    kept = taken.ravel()[entries.pairs]
    states, actions = np.divmod(entries.pairs, mdp.num_actions)
    outcomes, repeats = np.unique(
        np.column_stack([states, entries.next_states, actions, paid])[kept], axis=0, return_inverse=True
    )
    if len(outcomes) > MOST_TRANSITIONS:
        raise ValueError(
            f"there are {len(outcomes):,} transitions, and a graph is readable with at most "
            f"{MOST_TRANSITIONS}; pass a policy to draw only its actions"
        )
    chances = np.bincount(repeats.ravel(), entries.probabilities[kept])
    labels, lines = names(mdp.action_labels, mdp.num_actions), collections.defaultdict(list)
    for (state, after, action, reward), chance in zip(outcomes, chances, strict=True):
        who = f"{labels[int(action)]}: " if mdp.num_actions > 1 else ""
        pays = f", {_amount(reward)}" if reward else ""
        # Three digits would show a chance just short of certain as 1.
        odds = number(chance, ".3g" if chance < 0.999 else ".7g")
        lines[int(state), int(after)].append(f"{who}{odds}{pays}")
    return {link: "\n".join(words) for link, words in lines.items()}


def _amount(reward: float) -> str:
    return number(reward, "+.3g" if abs(reward) < 10 else "+.5g")


def _places(mdp: MDP, links: list[tuple[int, int]], positions: Any) -> Points:
    if positions is None:
        cells = labelled_cells(mdp)
        return spread(mdp.num_states, links) if cells is None else cells[:, 1] - 1j * cells[:, 0]
    if isinstance(positions, Mapping):
        labels = mdp.state_labels or range(mdp.num_states)
        if missing := [label for label in labels if label not in positions]:
            raise ValueError(f"positions has no entry for state {missing[0]!r}")
        positions = [positions[label] for label in labels]
    points = np.asarray(positions, float)
    if points.shape != (mdp.num_states, 2) or not np.isfinite(points).all():
        raise ValueError(f"positions must hold a finite (x, y) for each of the {mdp.num_states} states")
    if len(np.unique(points, axis=0)) < len(points):
        raise ValueError("positions puts two states in the same place")
    return points[:, 0] + 1j * points[:, 1]


def _frame(ax: Axes | None, layout: Layout, radii: np.ndarray, sizes: Points) -> Axes:
    """Bare axes around all that will be drawn. A new figure is as large as its text needs."""
    centres, reach = (
        np.concatenate([layout.nodes, layout.labels]),
        np.concatenate([radii * (1 + 1j), sizes / 2]),
    )
    corners = np.concatenate([centres - reach, centres + reach, *layout.curves])
    x, y = ((part.min() - 0.5, part.max() + 0.5) for part in (corners.real, corners.imag))
    inches = np.array([x[1] - x[0], y[1] - y[0]]) * _FONT_SIZE / POINTS_PER_INCH
    width, height = inches * min(1, _LARGEST_INCHES / inches.max()) + 0.1
    ax = axes_or_new(ax, (width, height))
    ax.set(xlim=x, ylim=y, aspect="equal")
    ax.set_axis_off()
    return ax


def _arrow(ax: Axes, curve: Points) -> None:
    """The head is drawn in the units of the data, so that it shrinks with the text."""
    shaft = curve[: np.flatnonzero(abs(curve - curve[-1]) > 0.6)[-1] + 1]
    heading = np.sign(curve[-1] - shaft[-1])
    shaft = np.append(shaft, curve[-1] - 0.5 * heading)
    head = curve[-1] + heading * np.array([0, -0.8 + 0.28j, -0.8 - 0.28j])
    ax.add_patch(
        PathPatch(Path(np.column_stack([shaft.real, shaft.imag])), fill=False, color=_INK, linewidth=0.9)
    )
    ax.add_patch(Polygon(np.column_stack([head.real, head.imag]), color=_INK, linewidth=0))
