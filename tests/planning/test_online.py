import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.planning import rollout, simulator, tree_search
from tests.planning.cases import model

KEY = jax.random.key(0)
PLANNERS = [rollout, tree_search]


@pytest.mark.parametrize("planner", [rollout, pytest.param(tree_search, marks=pytest.mark.slow)])
def test_it_beats_its_base_by_exact_evaluation(planner):
    for seed in range(3):
        mdp = model(seed)
        base = mdp.mask / mdp.mask.sum(1, keepdims=True)
        table = np.asarray(planner(mdp, base=base).table(KEY, 4))
        improved = np.eye(3)[jm.bellman.greedy(mdp, jm.evaluate(mdp, base).value)]
        before, after, exact = (jm.evaluate(mdp, x).value.mean() for x in (base, table, improved))
        assert after - before > 0.7 * (exact - before) > 0


@pytest.mark.slow
def test_rollouts_estimate_the_base_policys_q_values():
    mdp, base = model(1, sense="min"), np.zeros(12, int)
    wanted = jm.bellman.q_values(mdp, jm.evaluate(mdp, base).value)[:10]
    found = rollout(mdp, base=base, rollouts=4000).action_values(KEY, np.arange(10))
    np.testing.assert_allclose(found, np.where(mdp.mask[:10], wanted, np.nan), atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("planner", PLANNERS)
def test_a_forbidden_action_is_never_tried_below_the_root(planner):
    # Going on looks best only to a search that takes the forbidden action two steps down.
    def step(state, action, event):
        reward = jnp.where(action == 1, jnp.where(state == 0, 1.0, 100.0), 0.0)
        return jnp.where(action == 1, 3, state + 1), reward

    spaces = {"states": 4, "actions": 2, "events": 1, "terminal": lambda state: state == 3}
    rule = jm.Rule.of(step, lambda *_: 1.0, **spaces, mask=lambda state, action: (state == 0) | (action == 0))
    policy = planner(rule, discount=1.0)
    assert policy.action_values(KEY, 0).tolist() == [0, 1]
    assert policy.sample(KEY, 0) == 1


@pytest.mark.slow
def test_the_tree_plans_for_each_outcome_and_beyond_one_step():
    # A coin decides which of two later actions pays. Guessing earns 5, the sure thing 7, and planning 10.
    rows = [("root", 0, side, 0.5, 0) for side in "HT"] + [("root", 1, "end", 1, 7)]
    rows += [(side, a, "end", 1, 10 * (a == i)) for i, side in enumerate("HT") for a in (0, 1)]
    mdp = jm.MDP.from_table(rows, 1.0)
    assert tree_search(mdp).table(KEY, 50)[0, 0] > 0.9
    assert rollout(mdp).table(KEY, 50)[0, 0] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("planner", PLANNERS)
def test_it_acts_in_a_billion_states(planner):
    task = jm.problems.drone()
    env = simulator(task, start=(990, 503, 500))
    returns = jm.episode_returns(planner(task, depth=0), env, KEY, 32, max_steps=200)
    assert float(returns.mean()) < 1.3 * 12 / 0.8


@pytest.mark.slow
def test_batches_jit_and_an_environment():
    mdp = jm.problems.investment(rise=[0.05, 0.95])
    for planner in PLANNERS:
        assert planner(mdp).table(KEY)[:, 0].argmax(-1).tolist() == [1, 0]
    choose = jax.jit(jax.vmap(lambda rise: rollout(jm.problems.investment(rise=rise)).sample(KEY, 0)))
    assert choose(jnp.array([0.05, 0.95])).tolist() == [1, 0]
    returns = jm.episode_returns(tree_search(mdp), simulator(mdp), KEY, 200, max_steps=5)
    np.testing.assert_allclose(returns.mean(1), [100, 109], atol=1)
    pole = jm.envs.CartPole()
    assert jm.episode_returns(rollout(pole, rollouts=16), pole, KEY, 4, max_steps=200).mean() > 150


def test_bad_input_is_named():
    mdp = model(0)
    for call, message in [
        (lambda: rollout(mdp, rollouts=0), "rollouts is 0"),
        (lambda: rollout(mdp, base=np.zeros((4, 12), int)), "no memory"),
        (lambda: rollout(jm.envs.from_mdp(mdp, 10)), "whole state"),
        (lambda: tree_search(mdp, exploration=-1), "exploration is -1"),
        (lambda: tree_search(mdp, simulations=10**12), "fewer simulations"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
