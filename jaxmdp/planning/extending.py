"""A model whose actions include options."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax import lax

from jaxmdp import precision
from jaxmdp.model import MDP, Dense, ModelError
from jaxmdp.model.checks import Checks
from jaxmdp.model.closing import LONGEST_ROW
from jaxmdp.model.fields import Audit, checked_labels
from jaxmdp.model.implicit import with_rows
from jaxmdp.model.mdp import finish
from jaxmdp.planning.option_models import OptionModel, concrete_models, traced_models
from jaxmdp.planning.options import Option, Tables, listed, require_mdp, tables_of


def with_options(mdp: MDP, options: Option | Iterable[Option]) -> MDP:
    """`mdp` with one more action for each option, numbered after its own. The optimal values do not change.

    An option's `reward` is the expected discounted sum until it ends, and `discount` times its row is the
    discounted chance of ending in each state. `solve`, `evaluate` and the Bellman operators take the result;
    what needs single steps refuses it. Under a transformation the result is dense.

    >>> from jaxmdp import problems
    >>> west = Option(initiation=True, policy=1, termination=0.0)
    >>> with_options(problems.corridor(discount=0.5), [west]).reward[1:4, -1].tolist()
    [10.0, 5.0, 2.5]
    """
    require_mdp(mdp)
    if not (options := listed(options)):
        return mdp
    tables = [tables_of(mdp, option, number) for number, option in enumerate(options)]
    labels = _labels(mdp, options)
    base = dataclasses.replace(mdp, transitions=with_rows(mdp.transitions.without_rewards()))
    base = precision.on_host(base)
    shapes = [x.shape[:-1] for own in tables for x in (own.starts, own.goes_on, own.faulty)]
    try:
        batch = np.broadcast_shapes(mdp.batch_shape, *shapes)
    except ValueError:
        raise ModelError(f"the batch axes of the options do not broadcast: {sorted(set(shapes))}") from None
    transitions, models = (traced_models if precision.is_traced(base, tables) else concrete_models)(
        base, tables, batch
    )

    xp = precision.namespace(transitions, [model.sums for model in models])
    dtype = precision.cast(xp, 0, mdp.dtype).dtype

    def joined(own: Any, added: list[Any]) -> Any:
        columns = xp.stack([xp.broadcast_to(x, (*batch, mdp.num_states)) for x in added], -1)
        return xp.concatenate([xp.broadcast_to(own, batch + own.shape[-2:]), columns], -1)

    found = dataclasses.replace(
        base,
        transitions=transitions,
        reward=joined(base.reward, [model.sums[..., 0] for model in models]).astype(dtype),
        mask=joined(base.mask, [own.starts for own in tables]),
        audit=_audit(base, transitions, tables, models, dtype),
        action_labels=labels,
        has_options=True,
    )
    return finish(found)


def _labels(mdp: MDP, options: list[Option]) -> Any:
    if mdp.action_labels is None and all(option.name is None for option in options):
        return None
    first = sum(str(label).startswith("option ") for label in mdp.action_labels or ())
    names = (f"option {i}" if x.name is None else x.name for i, x in enumerate(options, first))
    return checked_labels((*(mdp.action_labels or range(mdp.num_actions)), *names), None, "action_labels")


def _audit(mdp: MDP, transitions: Any, tables: list[Tables], models: list[OptionModel], dtype: Any) -> Audit:
    """The error of the linear solves, stated as the rounding of a longer row.

    A model is off by at most its residual times the option's expected discounted duration. Below discount 1
    the future is discounted for that long too, so the values are off by only residual / (1 - discount), as
    if it were the rounding of one step.
    """
    parts = [(model.sums, model.residuals) for model in models]
    xp = precision.namespace(parts, transitions)
    parts = parts if xp is np else lax.stop_gradient(parts)
    sums, residuals = (xp.stack(xp.broadcast_arrays(*x)) for x in zip(*parts, strict=True))
    size, steps = (sums[..., i].max((0, -1)) for i in (1, 2))
    rows, reward = (residuals[..., i].max((0, -1)) for i in (0, 1))
    residual = xp.maximum(rows, reward / xp.where(size > 0, size, 1)) / (np.finfo(dtype).eps / 2)
    # Each step's own row and reward are rounded, and so is the residual.
    mixed = xp.stack(xp.broadcast_arrays(*((own.weights > 0).sum(-1).max(-1) for own in tables))).max(0)
    terms = residual + 2 * (mixed * (mdp.audit.row_length + 1.0) + 4)
    terms = terms * xp.where(mdp.discount < 1, 1, steps)
    valid = mdp.audit.valid & xp.isfinite(terms) & xp.isfinite(size.astype(dtype))
    for own, model in zip(tables, models, strict=True):
        valid = valid & own.valid & model.valid
    if isinstance(transitions, Dense):
        # As long as the row of a policy that mixes all the actions, which gets no more allowance.
        longest = (transitions.probabilities > 0).any(-2).sum(-1).max(-1)
    else:
        extra = transitions.overflow
        longest = transitions.width + (0 if extra is None else np.diff(extra.starts).max(-1))
    length = xp.maximum(longest, mdp.audit.row_length) + 2 + xp.ceil(terms)
    fits = length <= LONGEST_ROW
    if xp is np:
        Checks().require(valid | ~mdp.audit.valid, (), "an option's total reward is too large to hold")
        cause = "an option lasts about {} steps, too long to certify; let it end sooner"
        Checks().require(fits | ~valid, (), cause, steps)
    length = xp.fmin(length, LONGEST_ROW).astype(np.int32)
    return Audit(valid & fits, length, (mdp.audit.cancellation + size).astype(dtype))
