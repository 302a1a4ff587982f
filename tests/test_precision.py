import jax
import numpy as np

import jaxmdp as jm


def test_a_model_that_a_jit_has_closed_over_is_still_float64_outside_it():
    mdp = jm.MDP.from_dense([[[1.0]]], [0.1], 0.5)
    inside = jax.jit(lambda value: jm.bellman.q_values(mdp, value))
    assert inside(np.ones(1)).dtype == np.float32
    assert jm.bellman.q_values(mdp, np.ones(1)).item() == 0.1 + 0.5
