"""The interface of every filter, and the loop over a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PRNGKeyArray

from jaxmdp.parallel import vectorize_members

# From a state, an action and the observation that followed it, to the next state and the log-likelihood.
Advance = Callable[[Any, Any, Any], tuple[Any, Array]]


class Filter:
    """`state = init(key)`, then `state, log_likelihood = update(state, action, observation)` at each step.

    An update predicts with the action, and then conditions on the observation. The log-likelihood is that
    of the observation given all that came before, so the terms add up to that of a sequence.

    A subclass is a `pytree` that writes `start` and `stepper` for one member.
    """

    # The number of axes that one state, if it is a plain array, one action and one observation have.
    ranks = (0, 0, 0)

    def start(self, key: PRNGKeyArray | None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define start")

    def stepper(self) -> Advance:
        """One update, with whatever does not change from step to step worked out beforehand."""
        raise NotImplementedError(f"{type(self).__name__} must define stepper")

    def checked(self, action: Any, observation: Any) -> tuple[Any, Any]:
        """Inputs with any leading axes, as arrays."""
        return action, observation

    def checked_state(self, state: Any) -> Any:
        return state

    def init(self, key: PRNGKeyArray | None = None) -> Any:
        """The state before anything has happened. Only a filter that samples needs `key`."""
        return self._apply(_init, (key,), (0,))

    def update(self, state: Any, action: Any, observation: Any) -> tuple[Any, Float[Array, "*batch"]]:
        """The next state, and the log-likelihood of `observation`."""
        return self._apply(
            _update, (self.checked_state(state), *self.checked(action, observation)), self.ranks
        )

    def run(
        self, actions: Any, observations: Any, key: PRNGKeyArray | None = None
    ) -> tuple[Any, Float[Array, "*batch t"]]:
        """The state and the log-likelihood after each step of a sequence, from `init(key)` on."""
        inputs, ranks = self.checked(actions, observations), [rank + 1 for rank in self.ranks[1:]]
        lengths = {
            self._length(x, rank)
            for given, rank in zip(inputs, ranks, strict=True)
            for x in jax.tree.leaves(given)
        }
        if len(lengths) != 1 or None in lengths:
            actions, observations = ([np.shape(x) for x in jax.tree.leaves(given)][:1] for given in inputs)
            raise ValueError(
                f"actions {actions} and observations {observations} must have a time axis of the same length"
            )
        return self._apply(_run, (key, *inputs), (0, *ranks))

    def _length(self, sequence: Any, rank: int) -> int | None:
        return sequence.shape[-rank] if sequence.ndim >= rank else None

    def _apply(self, function: Callable[..., Any], arguments: tuple[Any, ...], ranks: Any) -> Any:
        return vectorize_members(function, self, *arguments, ranks=(0, *ranks))


def _init(model: Filter, key: PRNGKeyArray | None) -> Any:
    return model.start(key)


def _update(model: Filter, state: Any, action: Any, observation: Any) -> tuple[Any, Array]:
    return model.stepper()(state, action, observation)


def _run(model: Filter, key: PRNGKeyArray | None, actions: Any, observations: Any) -> tuple[Any, Array]:
    advance = model.stepper()

    def step(state: Any, inputs: tuple[Any, Any]) -> tuple[Any, Any]:
        state, log_likelihood = advance(state, *inputs)
        return state, (state, log_likelihood)

    return lax.scan(step, model.start(key), (actions, observations))[1]
