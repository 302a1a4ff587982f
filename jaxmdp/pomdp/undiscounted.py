"""First bounds at discount 1, where only the MDP solvers can prove a total finite."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxmdp import bellman, precision, solvers
from jaxmdp.pomdp.model import POMDP
from jaxmdp.pomdp.tables import FORBIDDEN, Tables, Vectors
from jaxmdp.pytrees import leaf, pytree
from jaxmdp.solvers import Status


@pytree
class Totals:
    """Values to maximise, each followed by its error bound: of the MDP, and of `blind_backup`'s policies."""

    optimal: Float[Array, "*batch s+1"] = leaf(1)
    blind: Float[Array, "*batch a+1 s+1"] | None = leaf(2)

    def above(self) -> Float[np.ndarray, " s"]:
        return np.maximum(self.optimal[:-1].astype(float) + float(self.optimal[-1]), FORBIDDEN)

    def below(self, tables: Tables) -> Vectors:
        assert self.blind is not None
        values, errors = self.blind[:, :-1].astype(float), self.blind[:, -1:]
        usable = (
            np.append(tables.safe, not tables.masks_differ)[:, None] & np.isfinite(values) & (errors < np.inf)
        )
        return np.where(usable, np.where(usable, values, 0) - errors, FORBIDDEN)


def failure(tables: Tables, horizon: int | None, totals: Totals | None) -> Status | None:
    """Why no upper bound can be built, if none can."""
    if horizon is not None or tables.discount < 1:
        return None
    if totals is None or not ((values := totals.optimal[:-1]) < np.inf).all():
        return Status.UNDISCOUNTED
    if np.isinf(values[tables.start > 0]).any():
        return Status.UNBOUNDED
    return None if totals.optimal[-1] < np.inf else Status.UNDISCOUNTED


def totals(pomdp: POMDP, horizon: int | None, *, blind: bool) -> Totals | None:
    """None unless some discount is known to be 1, and there is no horizon."""
    mdp = pomdp.mdp
    known = not precision.is_traced(mdp.discount) and (np.asarray(mdp.discount) == 1).any()
    if horizon is not None or not (mdp.undiscounted or known):
        return None
    xp = np if precision.is_eager() else jnp

    def joined(solution: solvers.Solution) -> Array:
        return xp.concatenate([bellman.sign(mdp) * solution.value, solution.error_bound[..., None]], -1)

    optimal = joined(solvers.solve(mdp, throw=False))
    if not blind:
        return Totals(optimal, None)
    mask = xp.asarray(mdp.mask)
    # Where its action is forbidden a blind policy acts at random, and `below` then discards its values.
    choices = [
        xp.where(mask[..., a, None], np.arange(mdp.num_actions) == a, mask) for a in range(mdp.num_actions)
    ]
    policies = [(x / x.sum(-1, keepdims=True)).astype(optimal.dtype) for x in (*choices, mask)]
    return Totals(optimal, xp.stack([joined(solvers.evaluate(mdp, x, throw=False)) for x in policies], -2))
