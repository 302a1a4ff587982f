"""The alpha vectors of a POMDP with two states, and the bounds of a solve over time."""

from __future__ import annotations

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from jaxmdp import bellman
from jaxmdp.plot.canvas import axes_or_new, legend, verbatim
from jaxmdp.plot.reading import names, one_member
from jaxmdp.pomdp import AlphaPolicy, Solution
from jaxmdp.pomdp.beliefs import checked_index
from jaxmdp.pomdp.policy import ANY_ACTION

_POINTS = 1001


def alpha_vectors(solution: Any, *, stage: int = 0, ax: Axes | None = None) -> Axes:
    """Draw the value against the belief, with each vector that is somewhere the best, coloured by action.

    Args:
        solution: What a solver that makes alpha vectors returned, or its policy. The model must have two
            states, apart from terminal ones.
        stage: Which step of a finite horizon, from 0.
    """
    policy = getattr(solution, "policy", solution)
    if not isinstance(policy, AlphaPolicy):
        raise ValueError(f"a {type(policy).__name__} has no alpha vectors")
    mdp = policy.pomdp.mdp
    states = np.flatnonzero(~one_member(mdp.terminal, 1, "terminal"))
    if len(states) != 2:
        raise ValueError(f"the model has {len(states)} states that are not terminal, but the plot needs 2")
    stage = int(checked_index(stage, "stage", policy.horizon or 1))
    plans = one_member(policy.candidates, 2, "the policy")[stage]
    ends = one_member(policy.vectors, 2, "the policy")[plans][:, states]
    actions = one_member(policy.actions, 1, "the policy")[plans]
    beliefs = np.linspace(0, 1, _POINTS)
    values = ends @ [1 - beliefs, beliefs]
    best = (bellman.sign(mdp) * values).argmax(0)
    envelope = values[best, np.arange(_POINTS)]

    ax = axes_or_new(ax, (5.5, 3.8))
    labels, handles = _named(mdp.action_labels, mdp.num_actions, "action"), list[Line2D]()
    for number, action in enumerate(np.unique(actions[best])):
        colour, own = f"C{number}", actions[best] == action
        lines = [[(0, left), (1, right)] for left, right in ends[np.unique(best[own])]]
        ax.add_collection(LineCollection(lines, colors=colour, linewidths=0.8, alpha=0.4), autolim=False)
        shown = own | np.append(False, own[:-1])
        label = "any" if action == ANY_ACTION else labels[action]
        handles += ax.plot(
            beliefs, np.where(shown, envelope, np.nan), color=colour, linewidth=2.5, label=label
        )
    # The lines fall far below their maximum, and would flatten it if they set the scale.
    span = np.ptp(envelope) or abs(envelope[0]) or 1
    below, above = (1, 0.15)[:: bellman.sign(mdp)]
    ax.set(xlim=(0, 1), ylim=(envelope.min() - below * span, envelope.max() + above * span))
    state = _named(mdp.state_labels, mdp.num_states, "state")[states[1]]
    verbatim(ax.set_xlabel(f"chance of {state}"))
    ax.set_ylabel("value" if mdp.sense == "max" else "cost")
    legend(ax, handles, loc="lower center" if mdp.sense == "max" else "upper center", edgecolor="none")
    return ax


def _named(labels: Any, count: int, noun: str) -> list[str]:
    return [name if labels else f"{noun} {name}" for name in names(labels, count)]


def bounds(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draw the lower and the upper bound at the start belief against the time that the solve had taken."""
    if not isinstance(solution, Solution):
        raise ValueError(f"a {type(solution).__name__} has no bounds over time; use jm.pomdp.solve")
    trace: Float[np.ndarray, "steps 3"] = one_member(solution.trace, 2, "the trace").astype(float)
    seconds, lower, upper = np.where(np.isfinite(trace), trace, np.nan)[~np.isnan(trace[:, 0])].T
    ax = axes_or_new(ax, (5.5, 3.8))
    style: dict[str, Any] = {"drawstyle": "steps-post", "marker": "o", "markersize": 4, "markevery": [-1]}
    handles = ax.plot(seconds, upper, label=f"upper bound, {trace[len(upper) - 1, 2]:.5g}", **style)
    handles += ax.plot(seconds, lower, label=f"lower bound, {trace[len(lower) - 1, 1]:.5g}", **style)
    ax.fill_between(seconds, lower, upper, step="post", color="0.92", zorder=0)
    noun = "value" if solution.policy.pomdp.sense == "max" else "cost"
    ax.set(xlabel="seconds", ylabel=f"optimal {noun} at the start", xlim=(0, None))
    legend(ax, handles, loc="best", edgecolor="none")
    return ax
