"""The planners that a config can name. Importing this loads every package that has one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jaxmdp import control, planning, pomdp, solvers
from jaxmdp.model import MDP


def optimal(mdp: MDP, *, tol: float | None = None) -> solvers.Solution:
    """`jm.solve`, to compare other planners with."""
    return solvers.solve(mdp, tol=tol)


PLANNERS: dict[str, Callable[..., Any]] = {
    "optimal": optimal,
    "acyclic": planning.solve_acyclic,
    "prioritised_sweeping": planning.prioritised_sweeping,
    "options": planning.plan_with_options,
    "forward_search": planning.forward_search,
    "real_time_dp": planning.real_time_dp,
    "rollout": planning.rollout,
    "tree_search": planning.tree_search,
    "point_based": pomdp.solve,
    "incremental_pruning": pomdp.solve_exact,
    "qmdp": pomdp.qmdp,
    "fast_informed_bound": pomdp.fast_informed_bound,
    "augmented_mdp": pomdp.solve_augmented,
    "grid": control.solve_on_grid,
    "fitted_value_iteration": control.fitted_value_iteration,
    "fitted_q_iteration": control.fitted_q_iteration,
    "lqr": control.regulator,
    "trajectory": control.optimize,
    "receding_horizon": control.receding_horizon,
}
