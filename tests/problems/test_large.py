"""The problems given by a rule or an operator, against published values and models written out by loops."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxmdp as jm
from jaxmdp import problems


@pytest.mark.parametrize(
    ("life", "value"), [(2, -1603.5974), pytest.param(4, -1512.8553, marks=pytest.mark.slow)]
)
def test_de_moor_has_the_known_value(life, value):
    assert jm.solve(problems.de_moor(life=life)).value[0] == pytest.approx(value, abs=5e-5)


@pytest.mark.slow
def test_de_moor_is_its_tabulated_twin():
    settings = {"life": 2, "lead_time": 2, "sell": "oldest", "max_order": 6}
    found, expected = (jm.solve(problems.de_moor(**settings, tabulate=flag)).value for flag in (False, True))
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("structured", [True, False])
@pytest.mark.parametrize(("sizes", "gain"), [((5, 5, 10, 10), 4.503), ((7, 3, 14, 6), 4.523)])
def test_hendrix_has_the_published_gain(sizes, gain, structured):
    settings = dict(zip(("mean_a", "mean_b", "max_order_a", "max_order_b"), sizes, strict=True))
    found = jm.solve_average(problems.hendrix(**settings, structured=structured)).gain
    np.testing.assert_allclose(found, gain, atol=5e-4)


def sold_oldest_first(stock, demand):
    units = [age for age, count in enumerate(stock) for _ in range(count)]
    left = units[: max(len(units) - demand, 0)]
    return [left.count(age) for age in range(len(stock) - 1)], len(units) - len(left)


@pytest.mark.parametrize("structured", [True, False])
@pytest.mark.parametrize("life", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_hendrix_by_enumeration(life, structured):
    settings = {"mean_a": 1.0, "mean_b": 1.5, "substitution": 0.3, "max_order_a": 2, "max_order_b": 1}
    mdp, shape = problems.hendrix(life=life, **settings, structured=structured), (3,) * life + (2,) * life
    value = np.random.default_rng(0).random(shape)
    q, stock = jm.bellman.q_values(mdp, value.ravel()), (1, 2, 1)[:life] + (1, 0, 1)[:life]
    own, other, switched = np.ogrid[:22, :22, :22]
    unmet = np.maximum(other - sum(stock[life:]), 0)
    chances = (
        stats.poisson.pmf(own, 1) * stats.poisson.pmf(other, 1.5) * stats.binom.pmf(switched, unmet, 0.3)
    )
    expected = 0.0
    for x, y, z in zip(*np.nonzero(chances), strict=True):
        (a, sold_a), (b, sold_b) = sold_oldest_first(stock[:life], x + z), sold_oldest_first(stock[life:], y)
        expected += chances[x, y, z] * (sold_a + sold_b - 1.5 + 0.99 * value[2, *a, 1, *b])
    state = np.ravel_multi_index(stock, shape)
    assert q[state, 5] == pytest.approx(expected, abs=1e-10)
    drawn, _ = mdp.sample(jax.random.split(jax.random.key(0), 4000), state, 5)
    assert value.ravel()[drawn].mean() == pytest.approx((q[state, 5] - mdp.reward[state, 5]) / 0.99, abs=0.02)


@pytest.mark.slow
def test_savings_agrees_with_quantecon():
    from quantecon.markov import DiscreteDP, tauchen

    wealth, chain = np.linspace(0.01, 5, 30), tauchen(6, 0.9, 0.1)
    spent = (1.01 * wealth[:, None] + np.exp(chain.state_values)).reshape(-1, 1) - wealth
    P = np.einsum("x,ay,zw->xzayw", np.ones(30), np.eye(30), chain.P).reshape(180, 30, 180)
    expected = DiscreteDP(np.where(spent > 0, -1 / spent, -np.inf), P, 0.98).solve("policy_iteration").v
    np.testing.assert_allclose(jm.solve(problems.savings(wealths=30, incomes=6)).value, expected, atol=1e-6)


def test_the_tandem_queue_by_loops():
    mdp, P, cost = problems.tandem_queue(capacity=2), np.zeros((3, 3, 2, 2, 3, 3)), np.zeros((3, 3, 2, 2))
    for x, y, a, b in itertools.product(range(3), range(3), range(2), range(2)):
        if a <= x and b <= y:
            row = P[x, y, a, b]
            row[min(x + 1, 2), y] += 1 / 5
            if x > 0 and y < 2:
                row[x - 1, y + 1] += (0.8, 2)[a] / 5
            if y > 0:
                row[x, y - 1] += (0.8, 2)[b] / 5
            row[x, y] += 1 - row.sum()
            cost[x, y, a, b] = x + 1.5 * y + 6 * (a + b) + 50 * (x == 2) / 5
    np.testing.assert_allclose(mdp.to_dense(), P.reshape(9, 4, 9), atol=1e-15)
    np.testing.assert_allclose(mdp.reward * mdp.mask, cost.reshape(9, 4))
