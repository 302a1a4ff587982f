"""Pictures of models, solutions and training. Each function takes `ax=None` and returns matplotlib axes."""

from jaxmdp.plot.beliefs import alpha_vectors, bounds
from jaxmdp.plot.curves import convergence
from jaxmdp.plot.graphs import graph
from jaxmdp.plot.grids import grid
from jaxmdp.plot.learning import learning_curves
from jaxmdp.plot.recovered import rewards
from jaxmdp.plot.sweeps import sensitivity

__all__ = [
    "alpha_vectors",
    "bounds",
    "convergence",
    "graph",
    "grid",
    "learning_curves",
    "rewards",
    "sensitivity",
]
