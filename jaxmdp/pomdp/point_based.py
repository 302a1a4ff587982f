"""`solve`: anytime, with bounds from both sides."""

from __future__ import annotations

from jaxmdp.pomdp.members import checked_task, delivered, solve_members
from jaxmdp.pomdp.model import POMDP
from jaxmdp.pomdp.search.driver import search
from jaxmdp.pomdp.solution import Solution
from jaxmdp.pomdp.undiscounted import totals
from jaxmdp.solvers import Status


def solve(
    pomdp: POMDP,
    *,
    tol: float = 1e-3,
    time_limit: float | None = None,
    horizon: int | None = None,
    max_vectors: int | None = None,
    throw: bool = True,
) -> Solution:
    """Bound the optimal value at the start belief, with a policy that is sure to reach the worse bound.

    The bounds hold whenever the search stops, rounding included. On a hard model the gap may never close, so
    give a `time_limit`. Stopping at that is no failure, and `converged` tells whether the gap closed first.

    Args:
        pomdp: A model or a batch.
        tol: The gap at which to stop. In float32 it is raised to what that precision can certify.
        time_limit: In seconds, for the whole batch. Without one, a solve warns after a minute and goes on.
        horizon: The number of decisions. By default there is no last one.
        max_vectors: The most alpha vectors to keep. By default what fits in 2 GiB, or about 16,000 under a
            transformation, where the policy is padded to this size.
        throw: Whether a failure raises `SolveError`. Under a transformation, only `status` reports it.

    >>> from jaxmdp.pomdp import tiger
    >>> round(float(solve(tiger(discount=0.75)).lower_bound), 2)
    1.93
    """
    task = checked_task(pomdp, tol, time_limit, horizon, max_vectors)
    solution = solve_members(search, pomdp, task, totals(pomdp, horizon, blind=True), follows_plans=True)
    return delivered(solution, throw, () if time_limit is None else (Status.TIME_LIMIT, Status.MEMORY))
