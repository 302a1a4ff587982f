import numpy as np
import pytest
import scipy

import jaxmdp as jm
from jaxmdp.pomdp import solve_exact, tiger
from jaxmdp.pomdp.pruning import advantages, pruned
from jaxmdp.pomdp.tables import Tables
from tests.pomdp.cases import brute_force, random_pomdp, simulated, tree_values

KINDS = ["plain", "costs", "terminal", "masked", "all"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_a_finite_horizon_matches_every_policy_tree(seed, kind):
    sizes = [{}, {"states": 4, "actions": 3}, {"observations": 3}, {"states": 5}][seed]
    pomdp = random_pomdp(seed, [0.9, 1.0][seed % 2], kind, **sizes)
    solution, best = solve_exact(pomdp, horizon=3), brute_force(pomdp, 3)
    assert solution.lower_bound <= best <= solution.upper_bound
    assert solution.gap < 1e-6

    policy, sign = solution.policy, 1 if pomdp.sense == "max" else -1
    beliefs = np.random.default_rng(0).dirichlet(np.full(pomdp.num_states, 0.5), 200)
    for stage in range(3):
        found = (sign * policy.vectors[policy.candidates[stage]] @ beliefs.T).max(0)
        np.testing.assert_allclose(found, np.nanmax(tree_values(pomdp, 3 - stage) @ beliefs.T, 0), atol=1e-6)


def test_tiger_to_convergence():
    solution = solve_exact(tiger(discount=0.75))
    assert float(solution.value) == pytest.approx(1.933439, abs=2e-6)
    grid = np.linspace(0, 1, 1000)
    assert len(set((solution.policy.vectors @ [grid, 1 - grid]).argmax(0))) == 9
    assert solution.policy.action([[0.5, 0.5], [1, 0], [0, 1]]).tolist() == [0, 2, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_convergence_agrees_with_a_long_horizon(kind):
    pomdp = random_pomdp(1, 0.4, kind)
    endless, long = solve_exact(pomdp, tol=1e-5), solve_exact(pomdp, horizon=18, tol=1e-5)
    assert float(endless.value) == pytest.approx(float(long.value), abs=2e-5)


@pytest.mark.slow
def test_the_staged_policy_earns_its_value():
    pomdp = random_pomdp(3, 1.0, "all")
    solution = solve_exact(pomdp, horizon=4)
    mean, error = simulated(solution.policy, pomdp)
    assert mean == pytest.approx(float(solution.value), abs=error)


def test_advantages_match_a_linear_programme():
    rng, tables = np.random.default_rng(0), Tables(random_pomdp(0, states=6))
    vectors, rivals = rng.normal(size=(2, 20, 6)).round(1)
    gains, witnesses = advantages(tables, vectors, rivals)
    for vector, gain, witness in zip(vectors, gains, witnesses, strict=True):
        rows = np.column_stack([rivals - vector, np.ones(20)])
        limits = [(0, 1)] * 6 + [(None, None)]
        best = scipy.optimize.linprog([0] * 6 + [-1], rows, np.zeros(20), [[1] * 6 + [0]], [1], limits)
        assert gain == pytest.approx(-best.fun, abs=1e-9)
        assert ((vector - rivals) @ witness).min() == pytest.approx(gain, abs=1e-9)


def test_pruning_drops_what_only_a_mixture_covers():
    vectors = np.array([[1, -1], [1, 0], [0.45, 0.45], [0, 1], [0, 1], [0.8, 0.3]])
    kept, loss = pruned(Tables(tiger()), vectors, 1e-9)
    assert (kept.tolist(), loss) == ([1, 3, 5], 0)


def test_what_is_out_of_reach_is_refused():
    with pytest.raises(jm.ModelError, match="needs a horizon"):
        solve_exact(tiger(discount=1.0))
    with pytest.raises(jm.SolveError, match="too many vectors"):
        solve_exact(tiger(), horizon=10, max_vectors=50)
    with pytest.raises(jm.SolveError, match="time_limit was reached"):
        solve_exact(tiger(), time_limit=1e-9)
