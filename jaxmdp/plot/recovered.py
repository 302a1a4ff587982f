"""A model's true reward beside one that was recovered from demonstrations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from jaxmdp.model import MDP
from jaxmdp.model.checks import as_array
from jaxmdp.plot.canvas import whole_ticks
from jaxmdp.plot.grids import grid
from jaxmdp.plot.reading import labelled_cells, names, one_member

_MOST_NAMED = 24


def rewards(
    mdp: MDP,
    recovered: Any,
    *,
    ax: Sequence[Axes] | None = None,
    shape: tuple[int, int] | None = None,
    cmap: str | Colormap = "viridis",
) -> tuple[Axes, Axes]:
    """Draw the reward of `mdp` on the left, and the `recovered` one on the right.

    Each has its own colour scale, since behaviour does not reveal a reward's units. A grid shows each state's
    mean over its allowed actions, and any other model shows every pair. A terminal state shows its value.

    Args:
        recovered: What inverse RL returned, or rewards [s] or [s, a].
        ax: Two axes.
        shape: (rows, columns), to lay the states out row by row whatever their labels.
    """
    allowed, terminal = one_member(mdp.mask, 2, "mask"), one_member(mdp.terminal, 1, "terminal")[:, None]
    ends = one_member(mdp.terminal_value, 1, "terminal_value")[:, None]
    true = np.where(terminal, ends, one_member(mdp.reward, 2, "reward"))
    found = as_array(getattr(recovered, "reward", recovered), "recovered")
    if found.shape not in (true.shape, true.shape[:1]):
        raise ValueError(
            f"recovered has shape {found.shape}, but it must be {true.shape[:1]} or {true.shape}"
        )
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(1, 2, figsize=(10, 4.6), layout="compressed")[1]
    if isinstance(ax, Axes) or len(ax) != 2:
        raise ValueError("ax must be two axes, such as those of plt.subplots(1, 2)")
    noun = "reward" if mdp.sense == "max" else "cost"
    for axes, table, title in zip(
        ax, (true, found.reshape(len(true), -1)), ("True", "Recovered"), strict=True
    ):
        shown = np.where(allowed | terminal, table, np.nan)
        if shape is not None or labelled_cells(mdp) is not None:
            grid(mdp, np.nanmean(shown, 1), ax=axes, shape=shape, cmap=cmap, colorbar=True)
        else:
            _pairs(axes, mdp, shown, cmap)
        axes.set_title(f"{title} {noun}")
    return ax[0], ax[1]


def _pairs(ax: Axes, mdp: MDP, table: Float[np.ndarray, "s a"], cmap: str | Colormap) -> None:
    ax.figure.colorbar(ax.imshow(table, cmap=cmap, aspect="auto", interpolation="nearest"), ax=ax)
    ax.set(xlabel="action", ylabel="state")
    for axis, labels in ((ax.xaxis, mdp.action_labels), (ax.yaxis, mdp.state_labels)):
        if labels is not None and len(labels) <= _MOST_NAMED:
            axis.set_ticks(range(len(labels)), names(labels, len(labels)), parse_math=False)
        else:
            axis.set_major_locator(whole_ticks())
