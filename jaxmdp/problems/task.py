"""A model together with what a search of it needs."""

from __future__ import annotations

from typing import Any, NamedTuple

from jaxmdp.model import MDP, Rule


class Task(NamedTuple):
    """A model with defaults for the arguments of the planners in `jm.planning`, which describe them."""

    model: MDP | Rule
    start: Any = None
    discount: Any = None
    heuristic: Any = None
    guarantee: Any = None
