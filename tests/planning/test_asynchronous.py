import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.planning import prioritised_sweeping, solve_acyclic
from tests.planning.cases import model, sweeps


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_one_backward_pass_is_exact(discount):
    for seed in range(5):
        mdp = model(seed, discount, "min", acyclic=True)
        found = solve_acyclic(mdp)
        assert abs(found.value - sweeps(mdp, 3000)).max() <= found.error_bound < 1e-10
        q = jm.bellman.q_values(mdp, found.value)
        np.testing.assert_allclose(q[np.arange(len(q)), found.policy], found.value, atol=1e-12)


def test_a_cycle_is_named():
    with pytest.raises(jm.ModelError, match="state 'cool': it is on a cycle"):
        solve_acyclic(jm.problems.racing_car())


@pytest.mark.slow
def test_a_decision_tree_in_any_order_with_absorbing_leaves():
    def tree(rest):
        rows = [("end", "rest", "end", 1, rest), ("root", "wait", "root", 1, -1), ("up", "sell", "end", 1, 8)]
        rows += [("root", "buy", "up", 0.5, -3), ("root", "buy", "end", 0.5, -3)]
        return jm.MDP.from_table(rows, 1.0)

    assert solve_acyclic(tree(0)).value.tolist() == [0, 1, 8]
    with pytest.raises(jm.SolveError, match="unbounded"):
        solve_acyclic(tree(1))


@pytest.mark.slow
@pytest.mark.parametrize("solver", [solve_acyclic, prioritised_sweeping])
def test_under_transformations(solver, x64):
    mdp = model(0, acyclic=True)
    rewards = np.stack([mdp.reward, -mdp.reward])

    def both(solver):
        return jax.jit(jax.vmap(jax.value_and_grad(lambda x: solver(mdp.replace(reward=x)).value[0])))(
            rewards
        )

    (values, slopes), (wanted, wanted_slopes) = both(solver), both(jm.solve)
    np.testing.assert_allclose(values, wanted, atol=2e-6)
    np.testing.assert_allclose(slopes, wanted_slopes, atol=1e-9)
    np.testing.assert_allclose(solver(mdp.replace(reward=rewards)).value[:, 0], wanted, atol=2e-6)


@pytest.mark.slow
def test_float32_and_a_cycle_under_jit():
    solver, mdp = jax.jit(solve_acyclic), model(0, acyclic=True)
    assert abs(np.asarray(solver(mdp).value) - sweeps(mdp)).max() <= float(solver(mdp).error_bound) < 1e-2
    assert solver(model(0)).status == jm.Status.INVALID


def test_sweeping_converges_by_itself_and_a_budget_keeps_a_bound():
    for seed in range(3):
        mdp = model(seed)
        found, best = prioritised_sweeping(mdp, max_backups=10**6), sweeps(mdp)
        assert (found.iterations, abs(found.value - best).max() <= found.error_bound <= 1e-6) == (0, True)
        early = prioritised_sweeping(mdp, max_backups=5, throw=False)
        assert (early.backups, early.status) == (5, jm.Status.MAX_ITERATIONS)
        assert abs(early.value - best).max() <= early.error_bound


@pytest.mark.slow
def test_sweeping_touches_only_what_a_change_reaches():
    mdp = jm.problems.corridor(states=5000, discount=0.5)
    before = jm.solve(mdp, tol=1e-9).value
    found = prioritised_sweeping(
        jm.problems.corridor(states=5000, discount=0.5, east_reward=3), initial_value=before
    )
    assert found.backups < 200
    assert found.value[-3] == pytest.approx(1.5, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["four_by_three", "forest"])
def test_sweeping_agrees_with_solve(problem):
    mdp = getattr(jm.problems, problem)()
    np.testing.assert_allclose(prioritised_sweeping(mdp).value, jm.solve(mdp).value, atol=2e-6)
    if problem == "four_by_three":
        with pytest.raises(jm.SolveError, match="unbounded"):
            prioritised_sweeping(jm.problems.four_by_three(living_reward=0.1))
