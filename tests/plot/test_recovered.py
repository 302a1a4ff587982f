import numpy as np
import pytest

import jaxmdp as jm


def test_a_grid_shows_each_state_and_the_values_of_its_exits():
    mdp = jm.problems.grid_world("S.+", living_reward=-0.5)
    true, found = jm.plot.rewards(mdp, np.arange(12.0).reshape(3, 4))
    assert true.images[0].get_array().tolist() == [[-0.5, -0.5, 1]]
    assert found.images[0].get_array().tolist() == [[1.5, 5.5, 9.5]]
    assert (true.get_title(), found.get_title()) == ("True reward", "Recovered reward")


def test_another_model_shows_each_allowed_pair():
    mask = [[True, False], [True, True]]
    mdp = jm.MDP.from_dense(np.full((2, 2, 2), 0.5), [[1, 2], [3, 4]], 0.9, mask=mask, sense="min")
    true, found = jm.plot.rewards(mdp, [7, 8])
    assert true.images[0].get_array().tolist() == [[1, None], [3, 4]]
    assert found.images[0].get_array().tolist() == [[7, None], [8, 8]]
    assert found.get_title() == "Recovered cost"
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        jm.plot.rewards(mdp, [1, 2, 3])
