"""Partially observable models: filters, environments, and solvers with bounds."""

from jaxmdp.pomdp.envs import belief_env, observation_env
from jaxmdp.pomdp.filters import BayesFilter, Filter, Gaussian, KalmanFilter, ParticleFilter, Particles
from jaxmdp.pomdp.model import POMDP
from jaxmdp.pomdp.point_based import solve
from jaxmdp.pomdp.policy import AlphaPolicy, BeliefPolicy
from jaxmdp.pomdp.problems import rock_sample, tiger
from jaxmdp.pomdp.solution import Approximation, Solution
