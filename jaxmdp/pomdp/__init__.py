"""Partially observable models: filters, environments, and solvers with bounds."""

from typing import TYPE_CHECKING

from jaxmdp.lazy import on_first_use

if TYPE_CHECKING:
    from jaxmdp.pomdp.augmented import AugmentedPolicy, augmented_mdp, solve_augmented
    from jaxmdp.pomdp.envs import belief_env, observation_env
    from jaxmdp.pomdp.exact import solve_exact
    from jaxmdp.pomdp.filters import BayesFilter, Filter, Gaussian, KalmanFilter, ParticleFilter, Particles
    from jaxmdp.pomdp.model import POMDP
    from jaxmdp.pomdp.optimistic import fast_informed_bound, qmdp
    from jaxmdp.pomdp.point_based import solve
    from jaxmdp.pomdp.policy import AlphaPolicy, BeliefPolicy
    from jaxmdp.pomdp.problems import rock_sample, tiger
    from jaxmdp.pomdp.solution import Approximation, Solution

__all__ = [
    "POMDP",
    "AlphaPolicy",
    "Approximation",
    "AugmentedPolicy",
    "BayesFilter",
    "BeliefPolicy",
    "Filter",
    "Gaussian",
    "KalmanFilter",
    "ParticleFilter",
    "Particles",
    "Solution",
    "augmented_mdp",
    "belief_env",
    "fast_informed_bound",
    "observation_env",
    "qmdp",
    "rock_sample",
    "solve",
    "solve_augmented",
    "solve_exact",
    "tiger",
]

# Reading a file needs only the model, and should not wait for the solvers.
__getattr__, __dir__ = on_first_use(
    __name__,
    {
        "augmented": ["AugmentedPolicy", "augmented_mdp", "solve_augmented"],
        "envs": ["belief_env", "observation_env"],
        "exact": ["solve_exact"],
        "filters": ["BayesFilter", "Filter", "Gaussian", "KalmanFilter", "ParticleFilter", "Particles"],
        "model": ["POMDP"],
        "optimistic": ["fast_informed_bound", "qmdp"],
        "point_based": ["solve"],
        "policy": ["AlphaPolicy", "BeliefPolicy"],
        "problems": ["rock_sample", "tiger"],
        "solution": ["Approximation", "Solution"],
    },
)
