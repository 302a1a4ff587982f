"""Bounds with one vector for each action: blind policies from below, and the fast informed bound above."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxmdp.pomdp.tables import FORBIDDEN, Tables, Vectors, is_forbidden, magnitude, saturated
from jaxmdp.pomdp.undiscounted import Totals

_MOST_DESCENTS = 10_000


def blind_backup(tables: Tables, values: Float[np.ndarray, "a+1 s"]) -> Float[np.ndarray, "a+1 s"]:
    """One more step of repeating each action and, in the last row, of taking any allowed one at random."""
    repeated = [tables.backed_up(action, values[action]) for action in range(tables.actions)]
    q = _q_values(tables, values[-1])
    # Where the choices depend on the belief, only the worst of them is sure.
    anything = np.where(tables.allowed, q, np.inf).min(0) if tables.masks_differ else q[tables.safe].mean(0)
    return np.stack([*repeated, anything])


def revealed_backup(tables: Tables, q: Float[np.ndarray, "a s"]) -> Float[np.ndarray, "a s"]:
    """A backup in which the next state is revealed, as QMDP assumes."""
    return _q_values(tables, q.max(0))


def informed_backup(tables: Tables, q: Float[np.ndarray, "a s"]) -> Float[np.ndarray, "a s"]:
    """A backup in which the state is revealed one step late (Hauskrecht 2000).

    Q(s, a) = R(s, a) + discount * sum over o of max over b of E[P(o | a, s') Q(s', b) | s, a]
    """
    ahead = np.empty_like(q)
    for action, emissions in enumerate(tables.emissions):
        emissions = emissions[emissions.any(1)]
        joint = tables.expect(action, (q[:, None] * emissions).reshape(-1, tables.states))
        ahead[action] = np.ascontiguousarray(joint).reshape(len(q), len(emissions), -1).max(0).sum(0)
    return saturated(tables.reward + tables.discount * ahead)


def _q_values(tables: Tables, values: Float[np.ndarray, " s"]) -> Float[np.ndarray, "a s"]:
    return saturated(tables.reward + tables.discount * (tables.rows @ values).reshape(tables.reward.shape))


def blind(
    tables: Tables, horizon: int | None, totals: Totals | None, tol: float, until: float
) -> list[Vectors]:
    """Lower bounds on the values of `blind_backup`'s policies: at each stage and at the horizon, or at all.

    They are valid however early the clock reaches `until`.
    """
    stages = [np.zeros((tables.actions + 1, tables.states))]
    if horizon is None:
        if tables.discount == 1 and totals is not None:
            return [totals.below(tables)]
        return [_bracket(tables, blind_backup, stages[0], 1, tol, until)[0]]
    for _ in range(horizon):
        stages.append(blind_backup(tables, stages[-1]) - tables.slack(magnitude(stages[-1], 1))[:, None])
    return stages[::-1]


def informed(
    tables: Tables, horizon: int | None, totals: Totals | None, tol: float, until: float
) -> list[Vectors]:
    """Like `blind`, for upper bounds [a, s] on the fast informed Q-values, and so on the optimal ones."""
    stages = [np.zeros_like(tables.reward)]
    if horizon is None:
        if tables.discount == 1 and totals is not None:
            return [_descended(tables, totals.above()[None], tol, until)]
        # These cheap sweeps carry rewards across the model, and leave less to the dear ones.
        _, revealed = _bracket(tables, revealed_backup, stages[0], None, tol, until)
        if tables.is_past(until):
            return [revealed]
        return [np.minimum(_bracket(tables, informed_backup, revealed, None, tol, until)[1], revealed)]
    for _ in range(horizon):
        backup = revealed_backup if tables.is_past(until) else informed_backup
        stages.append(backup(tables, stages[-1]) + tables.slack(magnitude(stages[-1])))
    return stages[::-1]


def _descended(tables: Tables, values: Float[np.ndarray, "1 s"], tol: float, until: float) -> Vectors:
    """Without a discount nothing is sure to converge, but a backup of an upper bound is another."""
    q = revealed_backup(tables, values) + tables.slack(magnitude(values))
    for _ in range(_MOST_DESCENTS):
        old, q = q, np.minimum(q, informed_backup(tables, q) + tables.slack(magnitude(q)))
        if (old - q).max() <= tol or tables.is_past(until):
            break
    return q


def _bracket(
    tables: Tables,
    backup: Callable[[Tables, Vectors], Vectors],
    values: Vectors,
    axis: int | None,
    tol: float,
    until: float,
) -> tuple[Vectors, Vectors]:
    """MacQueen's bounds on the fixed point of `backup`. With `axis` 1, each row is a problem of its own."""
    horizon = 1 / (1 - tables.discount)
    while True:
        new = backup(tables, values)
        # An entry that has only now met a forbidden action shows that the others may yet do so.
        settled = np.array_equal(ruled_out := is_forbidden(new), is_forbidden(values))
        change = np.ma.masked_array(new - values, ruled_out) if ruled_out.any() else new - values
        low, high = (np.ma.filled(extreme(change, axis, keepdims=True), 0) for extreme in (np.min, np.max))
        if tables.leaks:
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        slack = np.reshape(tables.slack(np.maximum(magnitude(new, axis), magnitude(values, axis))), (-1, 1))
        close = (tables.discount * (high - low) <= np.maximum(tol / horizon, slack)).all()
        values = new
        if settled and (close or tables.is_past(until) or not np.isfinite(slack).all()):
            ends = (tables.discount * low * horizon, tables.discount * high * horizon)
            margins = [horizon * (slack + tables.slack(abs(end))) for end in ends]
            low, high = new + ends[0] - margins[0], new + ends[1] + margins[1]
            return np.where(ruled_out, FORBIDDEN, low), np.where(ruled_out, FORBIDDEN, high)
