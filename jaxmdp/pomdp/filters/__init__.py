"""Filters: what is known of a hidden state, step by step."""

from jaxmdp.pomdp.filters.bayes import BayesFilter
from jaxmdp.pomdp.filters.filter import Filter
from jaxmdp.pomdp.filters.kalman import Gaussian, KalmanFilter
from jaxmdp.pomdp.filters.particle import ParticleFilter, Particles

__all__ = ["BayesFilter", "Filter", "Gaussian", "KalmanFilter", "ParticleFilter", "Particles"]
