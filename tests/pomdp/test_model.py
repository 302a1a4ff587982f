import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.pomdp import belief_env, observation_env, rock_sample, solve_exact, tiger
from tests.pomdp.cases import random_pomdp, tree_values

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("emissions", "message"),
    [
        (np.ones((3, 3, 1)), r"shape \(3, 3, 1\).*3 actions and 2 states"),
        ([[0.5, 0.6], [1, 0]], "action 'listen', next state 'tiger-left': .*sum to 1.1"),
        ([[1, 0], [1.5, -0.5]], "'tiger-right', observation 'tiger-right': the probability is -0.5"),
        ([[1, 0], [np.nan, 1]], "negative or NaN"),
        (np.ones((2, 1)), "observation_labels has 2 entries"),
    ],
)
def test_bad_emissions(emissions, message):
    with pytest.raises(jm.ModelError, match=message):
        tiger().replace(emissions=emissions)


def test_a_belief_that_would_allow_nothing_is_refused():
    with pytest.raises(jm.ModelError, match="no action is allowed in all the states that can give"):
        tiger().replace(mask=np.array([[False, False, True], [False, True, False]]))


def test_the_input_is_copied():
    emissions = np.eye(2)
    pomdp = jm.POMDP(tiger().mdp, emissions)
    emissions[0, 0] = 5
    assert pomdp.emissions.max() == 1


def test_a_stack_pads_without_changing_any_value():
    models = [random_pomdp(0, kind="masked"), random_pomdp(1, states=4, actions=3, observations=3), tiger()]
    batch = jm.stack(models)
    assert repr(batch) == "POMDP(4 states, 3 actions, 3 observations, float64, batch (3,))"
    expected = [solve_exact(model, horizon=3).value for model in models]
    np.testing.assert_allclose(solve_exact(batch, horizon=3).value, expected, atol=1e-6)
    found = jm.pomdp.solve(batch, horizon=3)
    np.testing.assert_allclose(found.value, expected, atol=1e-3)
    assert jax.vmap(lambda pomdp: pomdp.emissions.sum())(batch).shape == (3,)


def test_a_stack_of_batches():
    batch = jm.stack([tiger(accuracy=[0.6, 0.7], discount=x) for x in (0.1, 0.2)])
    assert np.broadcast_to(batch.discount, (2, 2)).tolist() == [[0.1, 0.1], [0.2, 0.2]]
    assert batch.emissions[:, :, 0, 0, 0].tolist() == [[0.6, 0.7]] * 2


def test_rock_sample():
    assert rock_sample(7, 8).emissions.shape == (13, 12545, 3)
    pomdp = rock_sample(2, [(1, 1)], start=(0, 1), half_distance=1.0, discount=0.9)
    state = pomdp.mdp.state_labels.index((0, 1, "G"))
    assert pomdp.emissions[5, state].tolist() == [0, 0.75, 0.25]
    # Go east and look; then sample and leave, or just leave.
    best = 0.9**2 * (0.5 * (10 + 0.9 * 10) + 0.5 * 10)
    assert float(jm.pomdp.solve(pomdp).value) == pytest.approx(best, abs=1e-3)
    with pytest.raises(ValueError, match="not a cell"):
        rock_sample(2, [(2, 0)])
    with pytest.raises(ValueError, match="GiB"):
        rock_sample(30, 30)


@pytest.mark.slow
@pytest.mark.parametrize("make", [observation_env, belief_env])
def test_an_environment_pays_what_a_policy_tree_is_worth(make):
    pomdp = random_pomdp(0, kind="all")
    returns = np.asarray(jm.episode_returns(lambda _: 0, make(pomdp, time_limit=3), KEY, 20_000, 0.9), float)
    expected = -tree_values(pomdp, 3)[0] @ pomdp.initial
    assert returns.mean() == pytest.approx(expected, abs=4 * returns.std() / 20_000**0.5)


def test_the_belief_environment_hides_the_state_and_masks_by_belief():
    env = belief_env(tiger().replace(mask=np.array([[True, False, True], [True, True, True]])))
    step = jax.jit(env.step)(KEY, env.reset(KEY), 0)
    np.testing.assert_allclose(np.sort(step.state), [0.15, 0.85], rtol=1e-6)
    assert env.mask(step.state).tolist() == [True, False, True]
    assert env.mask(np.array([0.0, 1.0])).all()


@pytest.mark.slow
def test_a_belief_policy_and_a_learner_run_on_the_environments():
    pomdp = tiger(discount=0.75)
    policy = solve_exact(pomdp).policy
    returns = np.asarray(jm.episode_returns(policy.action, belief_env(pomdp), KEY, 2000, 0.75, 40), float)
    assert returns.mean() == pytest.approx(1.9334, abs=4 * returns.std() / 2000**0.5)
    for env in (belief_env(pomdp, 20), jm.envs.History(observation_env(pomdp, 20), 3, actions=True)):
        learner = jm.learners.PPO()
        learnt = learner.policy(jm.train(learner, env, steps=20_000).state)
        # Acting at random earns -121.
        assert jm.episode_returns(learnt, env, KEY, 200, 0.75).mean() > -30


@pytest.mark.slow
def test_a_model_given_as_an_operator():
    stored = random_pomdp(0)
    P = stored.mdp.to_dense()
    mdp = jm.MDP.from_operator(lambda v: jax.numpy.dot(P, v), stored.mdp.reward, 0.9, initial=stored.initial)
    found, expected = (solve_exact(x, horizon=3).value for x in (jm.POMDP(mdp, stored.emissions), stored))
    assert float(found) == pytest.approx(float(expected))
